//! `get_messages`, `get_thread`, `get_feed` and `search_messages`.

use std::collections::BTreeSet;

use nostr::event::Event;
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::changes::Changes;
use super::directory::Reach;
use super::message::Message;
use super::pages::{Page, Pager, Position};
use super::profiles::Profiles;
use super::relay_client::RelayClient;
use super::state::Custody;
use super::tags::tags;
use crate::domain::{ChannelId, PublicKey, Refusal, kind};
use crate::relay::{Selection, Wanted};

pub(super) const USUAL_PAGE: usize = 50;
pub(super) const USUAL_PAGE_ACROSS_CHANNELS: usize = 20;

/// The page that a call asks for.
struct Paging {
    limit: usize,
    after: Option<Position>,
}

impl Paging {
    fn parse(given: &Arguments<'_>, usual: usize) -> Result<Self, Refusal> {
        let after = given.optional("cursor")?.map(Position::parse).transpose()?;
        Ok(Self { limit: given.limit(usual)?, after })
    }
}

impl Custody {
    pub(super) async fn get_messages(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let (Paging { limit, after }, channel) =
            (Paging::parse(given, USUAL_PAGE)?, [given.channel()?]);
        let page = Pager::new(relay, &channel, Selection::All, after).page(limit).await?;
        self.show(relay, page).await
    }

    pub(super) async fn get_thread(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let Paging { limit, after } = Paging::parse(given, USUAL_PAGE)?;
        let named = Message::named(relay, given).await?;
        let (root, channel) = (named.root(), named.channel);
        let first = match root == named.event.id {
            true => Some(named),
            false => {
                relay.look_up(Some(channel), Wanted::Event(root)).await?.pop().and_then(Message::of)
            }
        };
        let channel = [channel];
        let mut pager = Pager::new(relay, &channel, Selection::Under(root), after);
        first.into_iter().for_each(|first| pager.add(first));
        let mut page = pager.page(limit).await?;
        // The filter also matches a message that only refers to the root.
        page.messages.retain(|message| message.root() == root);
        self.show(relay, page).await
    }

    pub(super) async fn get_feed(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        self.read_across(relay, given, Selection::Mentioning(self.vault.public_key())).await
    }

    pub(super) async fn search_messages(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        self.read_across(relay, given, Selection::Matching(given.required("query")?.into())).await
    }

    async fn read_across(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
        selection: Selection,
    ) -> Result<Value, Refusal> {
        let Paging { limit, after } = Paging::parse(given, USUAL_PAGE_ACROSS_CHANNELS)?;
        let reach = match given.named_channel()? {
            Some(channel) => Reach::of([channel]),
            None => self.reach(relay).await?,
        };
        let mut page = Pager::new(relay, &reach.channels, selection, after).page(limit).await?;
        page.is_incomplete |= reach.is_incomplete;
        self.show(relay, page).await
    }

    async fn show(&self, relay: &RelayClient<'_>, mut page: Page) -> Result<Value, Refusal> {
        let changes = Changes::fetch(relay, &page.messages).await?;
        let authors: BTreeSet<PublicKey> = page.messages.iter().map(|m| m.event.pubkey).collect();
        let channel: Option<ChannelId> = page.messages.first().map(|message| message.channel);
        let profiles = relay.if_prompt(Profiles::fetch(relay, channel, authors)).await;
        let profiles = profiles.and_then(Result::ok).unwrap_or_default();
        page.messages.sort_by_key(|m| (m.event.created_at, m.ancestry().is_some(), m.event.id));
        let shown = page.messages.iter().filter_map(|message| {
            Some(self.describe(message, changes.current(message)?, &profiles))
        });
        Ok(json!({
            "messages": shown.collect::<Vec<_>>(),
            "next_cursor": page.next.map(|position| position.to_string()),
            "incomplete": (page.is_incomplete || changes.is_incomplete).then_some(true),
        }))
    }

    fn describe(&self, message: &Message, current: &Event, profiles: &Profiles) -> Value {
        let Message { event, channel } = message;
        let (root, parent) = message.ancestry().unzip();
        let mentions = tags(event, "p").filter_map(|p| PublicKey::from_hex(p.first()?).ok());
        let mentions: BTreeSet<PublicKey> = mentions.collect();
        json!({
            "event_id": event.id,
            "channel": channel,
            "author": event.pubkey,
            "author_name": profiles.name(&event.pubkey),
            "is_own": self.own(&event.pubkey),
            "created_at": event.created_at,
            "content": current.content,
            "edited_at": (current.id != event.id).then_some(current.created_at),
            "root": root,
            "reply_to": parent,
            "mentions": (!mentions.is_empty()).then_some(mentions),
            "kind": Some(event.kind.as_u16()).filter(|kind| *kind != kind::CHAT_MESSAGE),
        })
    }
}

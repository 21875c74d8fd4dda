//! `get_messages`, `get_thread`, `get_feed` and `search_messages`.

use std::collections::BTreeSet;

use nostr::event::Event;
use serde_json::{Value, json};

use super::arguments::{DEFAULT_PAGE, DEFAULT_PAGE_ACROSS_CHANNELS};
use super::call::Call;
use super::changes::Changes;
use super::message::Message;
use super::pages::{Page, Pager, Position};
use super::profiles::Profiles;
use super::tags::tags;
use crate::domain::{PublicKey, Refusal, kind};
use crate::relay::{Selection, Wanted};

impl Call<'_> {
    pub async fn get_messages(&self) -> Result<Value, Refusal> {
        let ((after, limit), channel) = (self.paging(DEFAULT_PAGE)?, [self.given.channel()?]);
        let page = Pager::new(self.relay, &channel, Selection::All, after).page(limit).await?;
        self.show(page).await
    }

    pub async fn get_thread(&self) -> Result<Value, Refusal> {
        let (after, limit) = self.paging(DEFAULT_PAGE)?;
        let named = self.named_message().await?;
        let (root, channel) = (named.root(), named.channel);
        let mut first = Some(named).filter(|named| named.event.id == root);
        if first.is_none() {
            let found = self.relay.look_up(Some(channel), Wanted::Event(root)).await?.pop();
            first = found.and_then(Message::of);
        }
        let channel = [channel];
        let mut pager = Pager::new(self.relay, &channel, Selection::Under(root), after);
        first.into_iter().for_each(|first| pager.add(first));
        let mut page = pager.page(limit).await?;
        // The filter also matches a message that only refers to the root.
        page.messages.retain(|message| message.root() == root);
        self.show(page).await
    }

    pub async fn get_feed(&self) -> Result<Value, Refusal> {
        self.read_across(Selection::Mentioning(self.custody.key)).await
    }

    pub async fn search_messages(&self) -> Result<Value, Refusal> {
        self.read_across(Selection::Matching(self.given.required("query")?.into())).await
    }

    async fn read_across(&self, selection: Selection) -> Result<Value, Refusal> {
        let (after, limit) = self.paging(DEFAULT_PAGE_ACROSS_CHANNELS)?;
        let (channels, is_incomplete) = match self.given.named_channel()? {
            Some(channel) => (vec![channel], false),
            None => self.relay.channels().await?,
        };
        let mut page = Pager::new(self.relay, &channels, selection, after).page(limit).await?;
        page.is_incomplete |= is_incomplete;
        self.show(page).await
    }

    /// Returns the call's cursor and limit.
    fn paging(&self, default: usize) -> Result<(Option<Position>, usize), Refusal> {
        let after = self.given.optional("cursor")?.map(Position::parse).transpose()?;
        Ok((after, self.given.limit(default)?))
    }

    async fn show(&self, mut page: Page) -> Result<Value, Refusal> {
        let changes = Changes::fetch(self.relay, &page.messages).await?;
        let authors: BTreeSet<_> = page.messages.iter().map(|m| m.event.pubkey).collect();
        let authors = Vec::from_iter(authors);
        let channel = page.messages.first().map(|message| message.channel);
        let events = self.relay.unless_slow(self.relay.profiles(channel, &authors)).await;
        let profiles = Profiles::of(events.and_then(Result::ok).unwrap_or_default());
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

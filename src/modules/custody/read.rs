//! `get_messages`, `get_thread`, `get_feed`, `search_messages` and `get_reactions`.

use std::collections::BTreeSet;

use nostr::event::Event;
use serde_json::{Value, json};

use super::arguments::{DEFAULT_PAGE, DEFAULT_PAGE_ACROSS_CHANNELS};
use super::call::Call;
use super::changes::Changes;
use super::files::attached::Attached;
use super::message::{Message, reacted_to};
use super::pages::{Page, Pager, Position, hit_row_limit};
use super::profiles::Profiles;
use super::tags::{first_value, tags};
use super::tools::DIFF_DETAILS;
use crate::domain::{ChannelId, PublicKey, Refusal, kind};
use crate::relay::{Selection, Wanted};

impl Call<'_> {
    pub async fn get_messages(&self) -> Result<Value, Refusal> {
        let ((after, limit), channel) = (self.paging(DEFAULT_PAGE)?, [self.given.channel()?]);
        let since = self.given.whole_number("since")?.map_or(0, u64::from);
        let page = Pager::new(self.relay, &channel, Selection::All, after)
            .since(since)
            .page(limit)
            .await?;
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
        let channel = page.messages.first().map(|message| message.channel);
        let profiles = self.authors_of(page.messages.iter().map(|it| &it.event), channel).await;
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

    pub async fn get_reactions(&self) -> Result<Value, Refusal> {
        let Message { event, channel } = self.named_message().await?;
        let mut found =
            self.relay.look_up(Some(channel), Wanted::Reactions(None, event.id)).await?;
        let incomplete = hit_row_limit(found.len()).then_some(true);
        found.retain(|reaction| reacted_to(reaction) == Some(event.id));
        found.sort_by_key(|reaction| reaction.created_at);
        let profiles = self.authors_of(found.iter(), Some(channel)).await;
        let describe = |it: &Event| json!({ "emoji": it.content, "author": it.pubkey, "author_name": profiles.name(&it.pubkey) });
        Ok(
            json!({ "reactions": Vec::from_iter(found.iter().map(describe)), "incomplete": incomplete }),
        )
    }

    async fn authors_of(
        &self,
        events: impl Iterator<Item = &Event>,
        channel: Option<ChannelId>,
    ) -> Profiles {
        let authors = Vec::from_iter(BTreeSet::from_iter(events.map(|event| event.pubkey)));
        let events = self.relay.unless_slow(self.relay.profiles(channel, &authors)).await;
        Profiles::of(events.and_then(Result::ok).unwrap_or_default())
    }

    fn describe(&self, message: &Message, current: &Event, profiles: &Profiles) -> Value {
        let Message { event, channel } = message;
        let (root, parent) = message.ancestry().unzip();
        let mentions = tags(event, "p").filter_map(|p| PublicKey::from_hex(p.first()?).ok());
        let mentions: BTreeSet<PublicKey> = mentions.collect();
        let attachments = Vec::from_iter(Attached::all_in(event).map(|it| it.describe()));
        let details =
            || Value::from_iter(DIFF_DETAILS.map(|name| (name, first_value(event, name))));
        json!({
            "attachments": (!attachments.is_empty()).then_some(attachments),
            "diff": (event.kind.as_u16() == kind::DIFF).then(details),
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

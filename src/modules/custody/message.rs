//! A verified message, with its channel and its thread.

use nostr::event::{Event, Tag};

use super::relay_client::RelayClient;
use super::tags::{first_value, tags};
use crate::domain::{ChannelId, Code, EventId, OwnerTag, PublicKey, Refusal, kind, parse_event_id};
use crate::relay::Wanted;
use crate::vault::Reply;

pub struct Message {
    pub event: Event,
    pub channel: ChannelId,
}

impl Message {
    pub fn of(event: Event) -> Option<Self> {
        let channel = channel_of(&event).filter(|_| kind::MESSAGES.contains(&event.kind.as_u16()));
        channel.map(|channel| Self { event, channel })
    }

    /// Returns its root and parent as the relay sees them: a `root` marker counts only beside a
    /// `reply`, and the last of each wins.
    pub fn ancestry(&self) -> Option<(EventId, EventId)> {
        let marked = |wanted: &str| {
            tags(&self.event, "e").rev().find_map(|tag| match tag {
                [id, _, marker, ..] if marker == wanted => parse_event_id(id),
                _ => None,
            })
        };
        marked("reply").map(|parent| (marked("root").unwrap_or(parent), parent))
    }

    pub fn may_be_changed_by(&self, key: &PublicKey) -> bool {
        let attests = |tag: &Tag| {
            tag.content() == Some(&key.to_hex())
                && OwnerTag::verify(tag.as_slice(), &self.event.pubkey).is_ok()
        };
        *key == self.event.pubkey
            || self.event.tags.iter().find(|tag| tag.kind() == "auth").is_some_and(attests)
    }

    pub fn root(&self) -> EventId {
        self.ancestry().map_or(self.event.id, |(root, _)| root)
    }

    pub fn place_reply(&self, channel: ChannelId, broadcast: bool) -> Result<Reply, Refusal> {
        if self.channel != channel {
            let message =
                format!("That message is in channel {}. Reply to it there.", self.channel);
            return Err(Refusal::new(Code::InvalidChannel, message));
        }
        let in_forum = [kind::FORUM_POST, kind::FORUM_COMMENT].contains(&self.event.kind.as_u16());
        Ok(Reply { root: self.root(), parent: self.event.id, in_forum, broadcast })
    }
}

impl RelayClient<'_> {
    /// `hint` is the channel that it is expected in. The id of an edit stands for its message.
    /// One outside the rules is not found.
    pub async fn message(&self, id: EventId, hint: Option<ChannelId>) -> Result<Message, Refusal> {
        let fetch = async |id| -> Result<Event, Refusal> {
            let event = self.look_up(hint, Wanted::Event(id)).await?.pop();
            let is_allowed = |event: &Event| channel_of(event).is_some_and(|c| self.may_use(c));
            event.filter(is_allowed).ok_or_else(not_found)
        };
        let mut event = fetch(id).await?;
        if event.kind.as_u16() == kind::EDIT {
            event = fetch(target_of(&event).ok_or_else(not_found)?).await?;
        }
        Message::of(event).ok_or_else(not_found)
    }
}

pub fn not_found() -> Refusal {
    let message = "No message with that id was found. It may have been deleted; check the id.";
    Refusal::new(Code::NotFound, message)
}

pub fn channel_of(event: &Event) -> Option<ChannelId> {
    tags(event, "h").find_map(|tag| tag.first()?.parse().ok())
}

/// Returns the channel that a description or a member list is about.
pub fn channel_described_by(event: &Event) -> Option<ChannelId> {
    first_value(event, "d")?.parse().ok()
}

/// Returns the event that an edit or a deletion is about.
pub fn target_of(event: &Event) -> Option<EventId> {
    first_value(event, "e").and_then(parse_event_id)
}

/// Of a reaction's several `e` tags, the last is the one that it is about.
pub fn reacted_to(reaction: &Event) -> Option<EventId> {
    parse_event_id(tags(reaction, "e").next_back()?.first()?)
}

//! What has become of messages since they were posted.

use std::collections::{BTreeMap, HashMap};

use nostr::event::Event;

use super::message::{Message, channel_of, target_of};
use super::pages::Position;
use super::relay_client::RelayClient;
use crate::domain::{ChannelId, EventId, Refusal, kind};
use crate::relay::Wanted;

/// It is low, since a message that was streamed has an edit for every few words.
const ROWS_PER_ROUND: usize = 100;
const MAX_ROUNDS: usize = 10;

#[derive(Default)]
pub struct Changes {
    /// For each message that has one, its deletion, or else its newest edit.
    latest: HashMap<EventId, Event>,
    pub is_incomplete: bool,
}

impl Changes {
    pub async fn fetch(relay: &RelayClient<'_>, messages: &[Message]) -> Result<Self, Refusal> {
        let mut changes = Self::default();
        let mut unsettled: Vec<&Message> = messages.iter().collect();
        for _ in 0..MAX_ROUNDS {
            let mut ids = BTreeMap::<ChannelId, Vec<EventId>>::new();
            for message in &unsettled {
                ids.entry(message.channel).or_default().push(message.event.id);
            }
            let wanted = ids.into_iter().map(|(c, ids)| (c, Wanted::Changes(ids, ROWS_PER_ROUND)));
            let found = relay.look_up_each(wanted).await?;
            let rows_in = |channel| found.iter().filter(|e| channel_of(e) == Some(channel)).count();
            found.iter().for_each(|change| changes.consider(change, &unsettled));
            // Where the rows ran out, one message's edits may have crowded out another's.
            unsettled.retain(|message| {
                !changes.latest.contains_key(&message.event.id)
                    && rows_in(message.channel) >= ROWS_PER_ROUND
            });
        }
        Ok(Self { is_incomplete: !unsettled.is_empty(), ..changes })
    }

    /// Only its author's changes count, and those of an agent's owner. What a moderator deletes, Buzz itself hides.
    fn consider(&mut self, change: &Event, messages: &[&Message]) {
        let about = (target_of(change), channel_of(change));
        let is_its = |m: &&&Message| {
            about == (Some(m.event.id), Some(m.channel)) && m.may_be_changed_by(&change.pubkey)
        };
        let Some(message) = messages.iter().find(is_its) else { return };
        let rank = |event: &Event| (!is_deletion(event), Position::of(event));
        if self.latest.get(&message.event.id).is_none_or(|known| rank(change) < rank(known)) {
            self.latest.insert(message.event.id, change.clone());
        }
    }

    /// Returns the event that holds its text now, or `None` if it was deleted.
    pub fn current<'a>(&'a self, message: &'a Message) -> Option<&'a Event> {
        let latest = self.latest.get(&message.event.id).unwrap_or(&message.event);
        (!is_deletion(latest)).then_some(latest)
    }
}

fn is_deletion(event: &Event) -> bool {
    event.kind.as_u16() == kind::DELETE_MESSAGE
}

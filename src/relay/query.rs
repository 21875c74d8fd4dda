//! One subscription. The relay is trusted with nothing: an event must be asked for, and genuine.

use std::collections::BTreeMap;

use nostr::event::{Event, EventId};
use nostr::filter::{Filter, MatchEventOptions};
use tokio::sync::mpsc;

use crate::relay::{Failure, Rejection};

const MAX_STORED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Query {
    pub name: String,
    /// The `limit` of each counts down.
    filters: Vec<Filter>,
    /// Where events go as they come, if it is to stay open after the stored ones.
    live: Option<mpsc::Sender<Event>>,
    stored: BTreeMap<EventId, Event>,
    stored_bytes: usize,
    has_given_stored: bool,
}

impl Query {
    pub fn new(name: String, filters: Vec<Filter>, live: Option<mpsc::Sender<Event>>) -> Self {
        Self { name, filters, live, ..Self::default() }
    }

    pub fn stays_open(&self) -> bool {
        self.live.as_ref().is_some_and(|reader| !reader.is_closed())
    }

    pub fn handle_event(&mut self, text: &str) {
        if self.has_given_stored {
            // A reader that falls behind must not hold up the socket, nor miss events unawares.
            let event = self.verify(text);
            self.live.take_if(|reader| event.is_some_and(|event| reader.try_send(event).is_err()));
            return;
        }
        self.stored_bytes = self.stored_bytes.saturating_add(text.len());
        if self.stored_bytes <= MAX_STORED_BYTES
            && let Some(event) = self.verify(text)
        {
            self.stored.insert(event.id, event);
        }
    }

    fn verify(&mut self, text: &str) -> Option<Event> {
        let event = Event::from_json(text).ok().filter(|new| !self.stored.contains_key(&new.id))?;
        // What a search matches is the relay's to say.
        let options = MatchEventOptions::new().nip50(false);
        let mut open = self.filters.iter_mut().filter(|filter| filter.limit != Some(0));
        let filter = open.find(|filter| filter.match_event(&event, options))?;
        event.verify().ok()?;
        filter.limit = filter.limit.map(|left| left - 1);
        Some(event)
    }

    pub fn take_stored(&mut self) -> Result<Vec<Event>, Failure> {
        self.has_given_stored = true;
        self.filters.iter_mut().for_each(|filter| filter.limit = None);
        match self.stored_bytes <= MAX_STORED_BYTES {
            true => Ok(std::mem::take(&mut self.stored).into_values().collect()),
            false => Err(Failure::Rejected(Rejection::TOO_MUCH)),
        }
    }
}

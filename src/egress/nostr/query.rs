//! One subscription. The relay is trusted with nothing: an event must be asked for, and genuine.

use nostr::event::Event;
use nostr::filter::{Filter, MatchEventOptions};
use tokio::sync::mpsc;

use crate::modules::relay::{Failure, Rejection};

const MOST_STORED_BYTES: usize = 4 << 20;

pub(super) struct Query {
    pub name: String,
    filter: Filter,
    /// Where events go as they come, if it is to stay open after the stored ones.
    live: Option<mpsc::Sender<Event>>,
    stored: Vec<Event>,
    stored_bytes: usize,
}

impl Query {
    pub fn new(name: String, filter: Filter, live: Option<mpsc::Sender<Event>>) -> Self {
        Self { name, filter, live, stored: Vec::new(), stored_bytes: 0 }
    }

    pub fn stays_open(&self) -> bool {
        self.live.as_ref().is_some_and(|reader| !reader.is_closed())
    }

    pub fn offer(&mut self, text: &str) {
        if let Some(reader) = &self.live {
            // A reader that falls behind misses events; it must not hold up the socket.
            self.believe(text).map(|event| reader.try_send(event).is_ok());
            return;
        }
        self.stored_bytes = self.stored_bytes.saturating_add(text.len());
        if self.stored_bytes <= MOST_STORED_BYTES && Some(self.stored.len()) != self.filter.limit {
            self.stored.extend(self.believe(text));
        }
    }

    fn believe(&self, text: &str) -> Option<Event> {
        Event::from_json(text).ok().filter(|event| {
            self.filter.match_event(event, MatchEventOptions::new())
                && !self.stored.contains(event)
                && event.verify().is_ok()
        })
    }

    pub fn take_stored(&mut self) -> Result<Vec<Event>, Failure> {
        match self.stored_bytes <= MOST_STORED_BYTES {
            true => Ok(std::mem::take(&mut self.stored)),
            false => Err(Failure::Rejected(Rejection::Final("its answer was too large to read"))),
        }
    }
}

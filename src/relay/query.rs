//! One subscription. The relay is trusted with nothing: an event must be asked for, and genuine.

use std::collections::BTreeMap;

use nostr::event::{Event, EventId};
use nostr::filter::{Filter, MatchEventOptions};
use tokio::sync::mpsc;

use crate::protocol::budget::SharedReservation;
use crate::relay::{Failure, Rejection};

const MAX_STORED_BYTES: usize = 8 << 20;
/// What all of a request's queries may be charged. It is twice their text, or more.
const MAX_CHARGED: usize = 40 << 20;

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
    held: SharedReservation,
    /// Why the stored events will not be given.
    failure: Option<Failure>,
}

impl Query {
    pub fn new(
        name: String,
        filters: Vec<Filter>,
        live: Option<mpsc::Sender<Event>>,
        held: SharedReservation,
    ) -> Self {
        Self { name, filters, live, held, ..Self::default() }
    }

    pub fn stays_open(&self) -> bool {
        self.live.as_ref().is_some_and(|reader| !reader.is_closed())
    }

    pub fn handle_event(&mut self, text: &str) {
        if self.has_given_stored {
            // A reader that falls behind must not hold up the socket, nor miss events unawares.
            let (event, has_room) = (self.verify(text), self.held.try_grow(cost(text)).is_some());
            self.live.take_if(|reader| {
                event.is_some_and(|it| !has_room || reader.try_send(it).is_err())
            });
            return;
        }
        self.stored_bytes = self.stored_bytes.saturating_add(text.len());
        self.failure = self.failure.or_else(|| match self.held.try_grow(cost(text)) {
            Some(size) if self.stored_bytes <= MAX_STORED_BYTES && size <= MAX_CHARGED => None,
            Some(_) => Some(Failure::Rejected(Rejection::TOO_MUCH)),
            None => Some(Failure::NoRoom),
        });
        if self.failure.is_some() {
            self.stored.clear();
        } else if let Some(event) = self.verify(text) {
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
        self.failure
            .map_or_else(|| Ok(std::mem::take(&mut self.stored).into_values().collect()), Err)
    }
}

/// An event is copied into a result, which MCP repeats as text. Each tag takes room of its own.
fn cost(event: &str) -> usize {
    2 * event.len() + 16 * memchr::memchr_iter(b'"', event.as_bytes()).count()
}

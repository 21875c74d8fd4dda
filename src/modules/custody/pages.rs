//! Paging through messages, so that none is lost or repeated however many share a second.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use nostr::event::Event;

use super::message::Message;
use super::relay_client::RelayClient;
use crate::domain::{ChannelId, EventId, Refusal, parse_event_id};
use crate::relay::{MAX_ROWS, Selection, Wanted, Window};

/// A search gives the best matches, not the newest, so it is fetched whole and paged here.
const MAX_MATCHES: usize = 200;
/// Later relays stop at this many rows, and do not say so.
pub const SILENT_ROW_LIMIT: usize = 500;

/// An event's place in the relay's order: newest first, then by id. As text, it is a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(Reverse<u64>, EventId);

impl Position {
    pub fn of(event: &Event) -> Self {
        Self(Reverse(event.created_at.as_secs()), event.id)
    }

    pub fn at(second: u64, id: EventId) -> Self {
        Self(Reverse(second), id)
    }

    pub fn parse(cursor: &str) -> Result<Self, Refusal> {
        let read = || {
            let (second, id) = cursor.trim().split_once(':')?;
            Some(Self(Reverse(second.parse::<u32>().ok()?.into()), parse_event_id(id)?))
        };
        let message = "`cursor` must be the next_cursor of an earlier result, unchanged.";
        read().ok_or_else(|| Refusal::invalid(message))
    }

    pub fn second(self) -> u64 {
        self.0.0
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.second(), self.1)
    }
}

pub struct Page {
    /// The newest is first.
    pub messages: Vec<Message>,
    pub next: Option<Position>,
    /// The relay may have held some back.
    pub is_incomplete: bool,
}

pub struct Pager<'a> {
    relay: &'a RelayClient<'a>,
    channels: &'a [ChannelId],
    selection: Selection,
    after: Option<Position>,
    since: u64,
    found: BTreeMap<Position, Message>,
    is_incomplete: bool,
}

impl<'a> Pager<'a> {
    pub fn new(
        relay: &'a RelayClient<'a>,
        channels: &'a [ChannelId],
        selection: Selection,
        after: Option<Position>,
    ) -> Self {
        Self {
            relay,
            channels,
            selection,
            after,
            since: 0,
            found: BTreeMap::new(),
            is_incomplete: false,
        }
    }

    /// Leaves out what is dated before this second.
    pub fn since(self, since: u64) -> Self {
        Self { since, ..self }
    }

    pub fn add(&mut self, message: Message) {
        let position = Position::of(&message.event);
        if self.after < Some(position)
            && position.second() >= self.since
            && self.channels.contains(&message.channel)
        {
            self.found.insert(position, message);
        }
    }

    pub async fn page(mut self, limit: usize) -> Result<Page, Refusal> {
        if let Selection::Matching(_) = self.selection {
            self.is_incomplete =
                self.fetch(Window::Newest(MAX_MATCHES, None)).await? >= MAX_MATCHES;
        } else {
            self.fetch_newest(limit).await?;
        }
        let has_more = self.found.len() > limit;
        let messages: Vec<Message> = self.found.into_values().take(limit).collect();
        let next = messages.last().filter(|_| has_more).map(|last| Position::of(&last.event));
        Ok(Page { messages, next, is_incomplete: self.is_incomplete })
    }

    /// A filter cannot start or stop inside a second, so those at a page's ends are fetched whole.
    async fn fetch_newest(&mut self, limit: usize) -> Result<(), Refusal> {
        let first_second = self.after.map(Position::second);
        if let Some(second) = first_second {
            self.fetch_second(second).await?;
        }
        if self.found.len() > limit || first_second == Some(0) {
            return Ok(());
        }
        let rows = self.fetch(Window::Newest(limit + 1, first_second.map(|s| s - 1))).await?;
        let seconds = self.found.keys().map(|position| position.second());
        match seconds.skip(limit - 1).take(2).collect::<Vec<_>>()[..] {
            [last, beyond] if last == beyond && rows > limit => self.fetch_second(last).await,
            _ => Ok(()),
        }
    }

    async fn fetch_second(&mut self, second: u64) -> Result<(), Refusal> {
        let rows = self.fetch(Window::Second(second)).await?;
        self.is_incomplete |= hit_row_limit(rows);
        Ok(())
    }

    /// Returns the most rows that any one channel had.
    async fn fetch(&mut self, window: Window) -> Result<usize, Refusal> {
        let wanted = Wanted::Messages(self.selection.clone(), window);
        let events = self.relay.look_up_in(self.channels, wanted).await?;
        let mut rows = HashMap::<ChannelId, usize>::new();
        for message in events.into_iter().filter_map(Message::of) {
            *rows.entry(message.channel).or_default() += 1;
            self.add(message);
        }
        Ok(rows.into_values().max().unwrap_or_default())
    }
}

pub fn hit_row_limit(rows: usize) -> bool {
    rows == SILENT_ROW_LIMIT || rows >= MAX_ROWS
}

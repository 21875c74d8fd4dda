//! What the owner has been told about one turn, and what is still owed.

use std::time::{Duration, Instant};

use crate::domain::Moment;
use crate::domain::activity::{Alias, Outcome, ToolEnd, ToolName};
use crate::vault::Stamp;

/// A queued frame, whose content is worked out when it is sent. A `Beat` is the turn's start, or
/// liveness if the badge is known to be on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    Beat,
    Session { is_new: bool },
    OpenRow(Alias),
    CloseRow(Alias),
    Terminal,
}

pub struct Entry<T> {
    pub turn: T,
    pub alias: Alias,
    pub session: Option<Alias>,
    /// When the last start or liveness that this connection confirmed was sent.
    pub shown_at: Option<Instant>,
    pub was_announced: bool,
    /// Tool rows that are, or are about to be, open at the owner.
    pub rows: Vec<Row>,
    pub terminal: Option<Terminal>,
    /// When the next beat, or the terminal's retry, joins the queue.
    pub due: Option<Instant>,
}

pub struct Row {
    pub call: Alias,
    pub name: ToolName,
    pub end: Option<ToolEnd>,
    pub was_opened: bool,
    /// Its closing frame is in the queue or on the wire.
    pub is_closing: bool,
    pub close_was_retried: bool,
}

pub struct Terminal {
    pub outcome: Outcome,
    pub stamp: Option<Stamp>,
    /// A copy with that stamp may have been delivered.
    pub in_doubt: bool,
    /// It went with a stamp that later frames had passed, so the badge will ignore it.
    pub was_overtaken: bool,
    /// How often it was sent on this connection.
    pub tries: u8,
}

impl Row {
    pub fn new(call: Alias, name: ToolName) -> Self {
        let (was_opened, is_closing, close_was_retried) = (false, false, false);
        Self { call, name, end: None, was_opened, is_closing, close_was_retried }
    }

    /// Notes that its closing frame failed. Returns whether to send it again now.
    pub fn retry_close(&mut self) -> bool {
        self.is_closing = !std::mem::replace(&mut self.close_was_retried, true);
        self.is_closing
    }
}

impl Terminal {
    pub fn new(outcome: Outcome) -> Self {
        Self { outcome, stamp: None, in_doubt: false, was_overtaken: false, tries: 0 }
    }

    /// A stamp from a clock that was far ahead would make clients skip every later frame. One from
    /// a clock that was far behind would be skipped itself, unless it only repeats a delivered copy.
    pub fn drop_wrong_stamp(&mut self, now: Moment, max_step: Duration) {
        let Some(Stamp { time, .. }) = self.stamp else { return };
        let by_that_clock = time.wall + now.steady.saturating_duration_since(time.steady);
        let was_ahead = time.wall > now.wall + max_step;
        let was_behind = by_that_clock + max_step < now.wall;
        if was_ahead || (was_behind && !self.in_doubt) {
            (self.stamp, self.in_doubt, self.was_overtaken) = (None, false, false);
        }
    }

    /// The old stamp makes a repeat a duplicate, but the badge skips it once `latest_seq` is newer.
    /// A new one is always seen, but would show an error that was delivered a second time.
    pub fn stamp_to_keep(&mut self, latest_seq: u64) -> Option<Stamp> {
        let is_overtaken = self.stamp?.seq < latest_seq;
        self.was_overtaken = is_overtaken && self.in_doubt && self.outcome != Outcome::Success;
        self.stamp.filter(|_| !is_overtaken || self.was_overtaken)
    }
}

impl<T> Entry<T> {
    pub fn new(turn: T, alias: Alias) -> Self {
        let (session, shown_at, rows, terminal, due) = Default::default();
        Self { turn, alias, session, shown_at, was_announced: false, rows, terminal, due }
    }

    pub fn row(&mut self, call: Alias) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.call == call)
    }

    /// Returns an open turn's beat, the closing frames that are not under way yet, and an ended
    /// turn's terminal. The closing frames count as under way from here on.
    pub fn owed(&mut self) -> impl Iterator<Item = (Alias, Item)> {
        let (alias, has_ended) = (self.alias, self.terminal.is_some());
        let unclosed = self.rows.iter_mut().filter(|row| row.end.is_some() && !row.is_closing);
        let closes = unclosed.map(|row| {
            row.is_closing = true;
            Item::CloseRow(row.call)
        });
        let (beat, terminal) =
            ((!has_ended).then_some(Item::Beat), has_ended.then_some(Item::Terminal));
        beat.into_iter().chain(closes).chain(terminal).map(move |item| (alias, item))
    }

    /// Forgets what belonged to the connection that died.
    pub fn disconnect(&mut self) {
        (self.shown_at, self.due) = (None, None);
        self.rows.retain(|row| row.was_opened);
        for row in &mut self.rows {
            (row.is_closing, row.close_was_retried) = (false, false);
        }
        if let Some(terminal) = &mut self.terminal {
            terminal.tries = 0;
        }
    }
}

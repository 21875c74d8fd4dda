//! Getting turns' changes to the owner. No socket, no clock.
//!
//! The relay reorders events that are sent back to back, and the badge skips a frame that was
//! overtaken. So one frame is on the wire at a time, and it is stamped only as it leaves.

mod entry;
mod pace;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::turns::Change;
use crate::domain::activity::{Alias, Outcome, ToolName, Update};
use crate::domain::{Moment, Rate};
use crate::vault::{Frame, Stamp};
use entry::{Entry, Item, Row, Terminal};
use pace::Pacer;

pub const OK_TIMEOUT: Duration = Duration::from_secs(5);
pub const RETRY_DELAY: Duration = Duration::from_secs(1);
pub const MAX_RETAINED: usize = 256;
/// Buzz takes no frame from a clock that is over 5 minutes off. So if ours is right now, no client
/// has seen a stamp that is further ahead than this.
const MAX_CLOCK_STEP: Duration = Duration::from_secs(10 * 60);
const NO_TURN: Alias = Alias([0; 16]);
const TRIES_PER_CONNECTION: u8 = 2;
/// Tool frames are shed when this many frames, or this many of one turn's rows, are waiting.
const BACKLOG: usize = 256;
/// A badge goes out after 25 s of silence, and in older clients only a new start brings it back.
const BADGE_IN_DOUBT_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Accepted,
    Refused,
    OverQuota(Duration),
    /// It may or may not have been delivered.
    None,
}

/// Frames that met no reply, since the counts were last taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// They were over the budget.
    pub shed: u64,
    /// There was no connection for them, or too many terminals were retained.
    pub dropped: u64,
    pub unanswered: u64,
}

struct InFlight {
    alias: Alias,
    item: Item,
    sent: Instant,
}

pub struct Outbox<T> {
    liveness: Duration,
    pacer: Pacer,
    is_connected: bool,
    /// They are in order of their starts, and once ended, of their ends.
    entries: Vec<Entry<T>>,
    /// It holds frames for the current connection only.
    queue: VecDeque<(Alias, Item)>,
    liveness_led: bool,
    in_flight: Option<InFlight>,
    latest: Option<Stamp>,
    losses: Losses,
    /// The turns that are owed nothing more, since these were last taken.
    closed: Vec<Alias>,
}

impl<T: Clone> Outbox<T> {
    pub fn new(liveness: Duration, budget: Rate) -> Self {
        Self {
            liveness,
            pacer: Pacer::new(budget),
            is_connected: false,
            entries: Vec::new(),
            queue: VecDeque::new(),
            liveness_led: false,
            in_flight: None,
            latest: None,
            losses: Losses::default(),
            closed: Vec::new(),
        }
    }

    pub fn handle_change(&mut self, change: Change<T>, now: Instant) {
        let Change { turn, alias, session, update } = change;
        if update == Update::Started {
            self.entries.push(Entry::new(turn, alias));
        }
        let Some(entry) = find(&mut self.entries, alias) else { return };
        entry.session = session;
        match update {
            Update::Started | Update::Alive => self.enqueue(alias, Item::Beat),
            Update::SessionResolved { is_new } => self.enqueue(alias, Item::Session { is_new }),
            Update::Tool { call, name, end: None } => self.open_row(alias, call, name, now),
            Update::Tool { call, end, .. } => match entry.row(call) {
                Some(row) => {
                    (row.end, row.is_closing) = (end, self.is_connected);
                    self.queue.extend(self.is_connected.then_some((alias, Item::CloseRow(call))));
                }
                None => self.lose_tool_frame(),
            },
            Update::Ended(outcome) => self.end(alias, outcome),
        }
    }

    /// Takes on the end of a turn that an earlier process showed.
    pub fn resume_end(&mut self, turn: T, alias: Alias, session: Option<Alias>, outcome: Outcome) {
        self.entries.push(Entry { session, was_announced: true, ..Entry::new(turn, alias) });
        self.end(alias, outcome);
    }

    fn enqueue(&mut self, alias: Alias, item: Item) {
        match self.is_connected {
            true => self.queue.push_back((alias, item)),
            false => self.losses.dropped += 1,
        }
    }

    /// A row is opened only if the budget can also close it, so none is left running.
    fn open_row(&mut self, alias: Alias, call: Alias, name: ToolName, now: Instant) {
        let rows = self.entries.iter().flat_map(|entry| &entry.rows);
        let promised = self.queue.len() + rows.filter(|row| row.end.is_none()).count();
        let has_room = promised + 2 <= self.pacer.room(now) && self.queue.len() < BACKLOG;
        match find(&mut self.entries, alias).filter(|entry| entry.rows.len() < BACKLOG) {
            Some(entry) if self.is_connected && has_room && !self.pacer.is_paused(now) => {
                entry.rows.push(Row::new(call, name));
                self.queue.push_back((alias, Item::OpenRow(call)));
            }
            _ => self.lose_tool_frame(),
        }
    }

    fn lose_tool_frame(&mut self) {
        *(if self.is_connected { &mut self.losses.shed } else { &mut self.losses.dropped }) += 1;
    }

    fn end(&mut self, alias: Alias, outcome: Outcome) {
        let Some(mut entry) = self.forget(alias) else { return };
        (entry.terminal, entry.due) = (Some(Terminal::new(outcome)), None);
        if entry.was_announced {
            self.queue.retain(|queued| *queued != (alias, Item::Beat));
        }
        if self.is_connected {
            self.queue.extend(entry.owed());
        }
        self.entries.push(entry);
        if self.retained() > MAX_RETAINED {
            let oldest = self.entries.iter().find(|e| e.terminal.is_some()).map(|e| e.alias);
            self.entries.retain(|entry| Some(entry.alias) != oldest);
            self.queue.retain(|(alias, _)| Some(*alias) != oldest);
            self.closed.extend(oldest);
            self.losses.dropped += 1;
        }
    }

    fn forget(&mut self, alias: Alias) -> Option<Entry<T>> {
        self.entries.extract_if(.., |entry| entry.alias == alias).next()
    }

    /// Handles a newly authenticated connection.
    pub fn handle_connected(&mut self, now: Instant) {
        self.handle_disconnected(now);
        self.is_connected = true;
        // Ends go first: a client shows only so many turns, and pushes out the oldest.
        let (ended, open): (Vec<_>, Vec<_>) =
            self.entries.iter_mut().partition(|e| e.terminal.is_some());
        self.queue.extend(ended.into_iter().chain(open).flat_map(Entry::owed));
    }

    pub fn handle_disconnected(&mut self, now: Instant) {
        self.handle_reply(Reply::None, now);
        self.is_connected = false;
        let stale = self.queue.drain(..).filter(|(_, item)| *item != Item::Terminal);
        self.losses.dropped += stale.count() as u64;
        self.entries.iter_mut().for_each(Entry::disconnect);
    }

    /// Handles the reply to the frame that is on the wire.
    pub fn handle_reply(&mut self, reply: Reply, now: Instant) {
        let Some(InFlight { alias, item, sent }) = self.in_flight.take() else { return };
        match reply {
            Reply::Accepted => self.pacer.note_accepted(),
            Reply::OverQuota(hint) => self.pacer.note_quota(hint, now),
            Reply::None => self.losses.unanswered += 1,
            Reply::Refused => {}
        }
        let Some(entry) = find(&mut self.entries, alias) else { return };
        match (item, reply, &mut entry.terminal) {
            (Item::Beat, Reply::Accepted, _) => entry.shown_at = Some(sent),
            // It goes again when the pause is over, and not a whole interval later.
            (Item::Beat, Reply::OverQuota(_), None) => entry.due = Some(now),
            (Item::CloseRow(call), Reply::Accepted, _) => entry.rows.retain(|row| row.call != call),
            (Item::CloseRow(_), Reply::OverQuota(_), _) => self.queue.push_front((alias, item)),
            (Item::CloseRow(call), ..) => {
                let is_retried = entry.row(call).is_some_and(Row::retry_close);
                is_retried.then(|| self.queue.push_front((alias, item)));
            }
            // A newly stamped success clears the badge, and adds nothing to the transcript.
            (Item::Terminal, Reply::Accepted, Some(terminal)) if terminal.was_overtaken => {
                *terminal = Terminal::new(Outcome::Success);
                self.queue.push_front((alias, Item::Terminal));
            }
            (Item::Terminal, Reply::Accepted, _) => {
                self.forget(alias);
                self.closed.push(alias);
            }
            (Item::Terminal, _, Some(terminal)) => {
                terminal.in_doubt |= reply == Reply::None;
                let may_retry = terminal.tries < TRIES_PER_CONNECTION;
                entry.due = may_retry.then_some(now + RETRY_DELAY);
            }
            _ => {}
        }
    }

    /// Returns the next frame to send, if its time has come.
    pub fn poll_transmit(&mut self, now: Moment) -> Option<(T, Frame)> {
        self.handle_timeout(now.steady);
        if self.in_flight.is_some() || self.pacer.not_before().is_some_and(|at| now.steady < at) {
            return None;
        }
        loop {
            let (alias, item) = self.dequeue()?;
            if let Some(transmit) = self.compose(alias, item, now) {
                self.in_flight = Some(InFlight { alias, item, sent: now.steady });
                self.pacer.note_sent(now.steady);
                return Some(transmit);
            }
        }
    }

    /// Stamps a frame that belongs to no turn. It must not overtake one that does, either.
    pub fn claim_wire(&mut self, now: Moment) -> Option<Stamp> {
        self.handle_timeout(now.steady);
        (self.is_connected && self.in_flight.is_none()).then_some(())?;
        self.in_flight = Some(InFlight { alias: NO_TURN, item: Item::Beat, sent: now.steady });
        self.pacer.note_sent(now.steady);
        Some(*self.latest.insert(self.next_stamp(now)))
    }

    fn next_stamp(&self, now: Moment) -> Stamp {
        // If the clock is set back, later frames must still sort after those that clients have seen.
        let seen = self.latest.map(|it| it.time.wall).filter(|it| *it <= now.wall + MAX_CLOCK_STEP);
        let wall = seen.map_or(now.wall, |seen| seen.max(now.wall));
        Stamp { seq: self.latest.map_or(0, |latest| latest.seq) + 1, time: Moment { wall, ..now } }
    }

    /// Liveness may take every other place, so a backlog does not put out a badge, nor it a backlog.
    fn dequeue(&mut self) -> Option<(Alias, Item)> {
        let is_shown =
            |alias| self.entries.iter().any(|e| e.alias == alias && e.shown_at.is_some());
        let is_liveness = |&(alias, item): &(Alias, Item)| item == Item::Beat && is_shown(alias);
        let ahead = self.queue.iter().position(is_liveness).filter(|_| !self.liveness_led);
        self.liveness_led = ahead.is_some();
        self.queue.remove(ahead.unwrap_or(0))
    }

    fn handle_timeout(&mut self, now: Instant) {
        if self.in_flight.as_ref().is_some_and(|frame| frame.sent + OK_TIMEOUT <= now) {
            self.handle_reply(Reply::None, now);
        }
        for entry in &mut self.entries {
            if entry.due.take_if(|due| *due <= now).is_some() {
                let item = if entry.terminal.is_some() { Item::Terminal } else { Item::Beat };
                let queued = (entry.alias, item);
                if !self.queue.contains(&queued) {
                    self.queue.push_back(queued);
                }
            }
        }
    }

    fn compose(&mut self, alias: Alias, item: Item, now: Moment) -> Option<(T, Frame)> {
        let mut stamp = self.next_stamp(now);
        let (entry, latest_seq) = (find(&mut self.entries, alias)?, stamp.seq - 1);
        let update = match item {
            Item::Beat => {
                let in_doubt_after = BADGE_IN_DOUBT_AFTER.max(self.liveness * 3 / 2);
                let is_shown = entry.shown_at.is_some_and(|at| now.steady < at + in_doubt_after);
                entry.was_announced = true;
                entry.due = entry.terminal.is_none().then_some(now.steady + self.liveness);
                if is_shown { Update::Alive } else { Update::Started }
            }
            Item::Session { is_new } => Update::SessionResolved { is_new },
            Item::OpenRow(call) | Item::CloseRow(call) => {
                let row = entry.row(call)?;
                row.was_opened = true;
                let end = row.end.filter(|_| item == Item::CloseRow(call));
                Update::Tool { call, name: row.name.clone(), end }
            }
            Item::Terminal => {
                // In newer clients, a tool frame after the terminal would bring the badge back.
                entry.rows.clear();
                let terminal = entry.terminal.as_mut()?;
                terminal.drop_wrong_stamp(now, MAX_CLOCK_STEP);
                stamp = terminal.stamp_to_keep(latest_seq).unwrap_or(stamp);
                terminal.stamp = Some(stamp);
                terminal.tries += 1;
                Update::Ended(terminal.outcome)
            }
        };
        if stamp.seq > latest_seq {
            self.latest = Some(stamp);
        }
        Some((entry.turn.clone(), Frame { stamp, session: entry.session, update }))
    }

    /// Returns when to call [`Self::poll_transmit`] next, after it has returned `None`.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let next_send = match &self.in_flight {
            Some(frame) => Some(frame.sent + OK_TIMEOUT),
            None => self.pacer.not_before().filter(|_| !self.queue.is_empty()),
        };
        self.entries.iter().filter_map(|entry| entry.due).chain(next_send).min()
    }

    pub fn awaits_reply(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Counts the terminals that the relay has not confirmed.
    pub fn retained(&self) -> usize {
        self.entries.iter().filter(|entry| entry.terminal.is_some()).count()
    }

    /// Lifts the spacing above the budget, since nothing but last frames will follow.
    pub fn begin_drain(&mut self) {
        self.pacer.is_draining = true;
    }

    /// Returns whether waiting would send nothing more, short of a new connection.
    pub fn is_settled(&self) -> bool {
        self.retained() == 0
            || (self.is_connected && self.queue.is_empty() && self.poll_timeout().is_none())
    }

    pub fn take_closed(&mut self) -> Vec<Alias> {
        std::mem::take(&mut self.closed)
    }

    pub fn take_losses(&mut self) -> Losses {
        std::mem::take(&mut self.losses)
    }
}

fn find<T>(entries: &mut [Entry<T>], alias: Alias) -> Option<&mut Entry<T>> {
    entries.iter_mut().find(|entry| entry.alias == alias)
}

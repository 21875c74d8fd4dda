//! Which turns are open, and how each one ends. The first outcome is final. No I/O, no clock.

use std::time::{Duration, Instant};

use super::aliases::{Aliases, Recent};
use super::report::{Id, Start, Step, Which};
use crate::domain::SessionId;
use crate::domain::activity::{Alias, Outcome, ToolEnd, ToolName, Update};

const MAX_TURNS: usize = 256;
const MAX_TURNS_PER_REPORTER: usize = 32;
const MAX_OPEN_CALLS: usize = 256;

/// Something that the owner should be told. `T` is whatever the caller keeps with a turn.
#[derive(Clone, Debug)]
pub struct Change<T> {
    pub turn: T,
    pub alias: Alias,
    pub session: Option<Alias>,
    pub update: Update,
}

struct Turn<T> {
    handle: T,
    alias: Alias,
    reporter: SessionId,
    /// How reports name it.
    key: Alias,
    session: Option<Alias>,
    is_resolved: bool,
    /// The last thing heard of it was an error.
    has_faltered: bool,
    calls: Vec<Call>,
    last_heard: Instant,
}

struct Call {
    key: Alias,
    alias: Alias,
    name: ToolName,
}

impl<T: Clone> Turn<T> {
    fn change(&self, update: Update) -> Change<T> {
        Change { turn: self.handle.clone(), alias: self.alias, session: self.session, update }
    }
}

pub struct Turns<T> {
    aliases: Aliases,
    idle_limit: Duration,
    /// The oldest is first.
    open: Vec<Turn<T>>,
    ended: Recent,
    new_sessions: Recent,
    changes: Vec<Change<T>>,
}

impl<T: Clone> Turns<T> {
    pub fn new(salt: [u8; 32], idle_limit: Duration) -> Self {
        let (open, ended, new_sessions, changes) = Default::default();
        Self { aliases: Aliases::new(salt), idle_limit, open, ended, new_sessions, changes }
    }

    pub fn fresh_alias(&mut self) -> Alias {
        self.aliases.fresh()
    }

    pub fn has_room_for(&self, reporter: &SessionId) -> bool {
        self.open.len() < MAX_TURNS || self.of(reporter).next().is_some()
    }

    pub fn has_seen(&self, reporter: &SessionId, start: &Start) -> bool {
        let key = start.turn.as_ref().map(|id| self.aliases.of(reporter, id));
        key.is_some_and(|key| self.ended.contains(&key) || self.open.iter().any(|it| it.key == key))
    }

    /// A turn that is open, or has ended, does not start again.
    pub fn start(
        &mut self,
        reporter: &SessionId,
        start: &Start,
        alias: Alias,
        handle: T,
        now: Instant,
    ) {
        if self.has_seen(reporter, start) {
            return;
        }
        let key = start.turn.as_ref().map_or(alias, |id| self.aliases.of(reporter, id));
        let session = start.session.as_ref().map(|id| self.aliases.of(reporter, id));
        self.cancel(|turn| session.is_some() && turn.session == session);
        if self.open.len() >= MAX_TURNS || self.of(reporter).count() >= MAX_TURNS_PER_REPORTER {
            let oldest = self.of(reporter).next().map(|turn| turn.key);
            self.cancel(|turn| Some(turn.key) == oldest);
        }

        let turn = Turn {
            handle,
            alias,
            reporter: reporter.clone(),
            key,
            session,
            is_resolved: false,
            has_faltered: false,
            calls: Vec::new(),
            last_heard: now,
        };
        self.changes.push(turn.change(Update::Started));
        self.open.push(turn);
    }

    pub fn find(&self, reporter: &SessionId, which: &Which) -> Option<&T> {
        self.open.get(self.position(reporter, which)?).map(|turn| &turn.handle)
    }

    pub fn advance(&mut self, reporter: &SessionId, which: &Which, step: Step, now: Instant) {
        let index = self.position(reporter, which);
        let Some(turn) = index.and_then(|index| self.open.get_mut(index)) else {
            // An end that overtook its start still counts.
            if let (Which::Named(id), Step::Finished(_)) = (which, step) {
                self.ended.insert(self.aliases.of(reporter, id));
            }
            return;
        };
        (turn.last_heard, turn.has_faltered) = (now, step == Step::Faltered);
        let key = turn.key;
        match step {
            Step::SessionResolved { session, is_new } if !turn.is_resolved => {
                let session = self.aliases.of(reporter, &session);
                (turn.session, turn.is_resolved) = (Some(session), true);
                let was_opened = self.new_sessions.remove(&session);
                let is_new = is_new.unwrap_or(was_opened);
                let resolved = turn.change(Update::SessionResolved { is_new });
                self.cancel(|other| other.session == Some(session) && other.key != key);
                self.changes.push(resolved);
            }
            Step::SessionResolved { .. } | Step::Progress | Step::Faltered => {}
            Step::ToolStarted { call, tool } => {
                let key = self.aliases.of(reporter, &call);
                if turn.calls.len() < MAX_OPEN_CALLS && turn.calls.iter().all(|it| it.key != key) {
                    let name = ToolName::parse(&tool).unwrap_or_else(ToolName::generic);
                    let call = Call { key, alias: self.aliases.fresh(), name };
                    self.changes.push(turn.change(call.update(None)));
                    turn.calls.push(call);
                }
            }
            Step::ToolFinished { call, end } => {
                let key = self.aliases.of(reporter, &call);
                let finished = turn.calls.extract_if(.., |open| open.key == key).next();
                self.changes.extend(finished.map(|call| turn.change(call.update(Some(end)))));
            }
            Step::Finished(outcome) => self.end(|turn| (turn.key == key).then_some(outcome)),
        }
    }

    pub fn open_session(&mut self, reporter: &SessionId, session: &Id) {
        self.new_sessions.insert(self.aliases.of(reporter, session));
    }

    pub fn end_session(&mut self, reporter: &SessionId, session: &Id) {
        let session = self.aliases.of(reporter, session);
        self.cancel(|turn| turn.session == Some(session));
    }

    /// Ends the turns that have been silent too long, and those that `forced` gives an outcome.
    pub fn sweep(&mut self, now: Instant, forced: impl Fn(&T) -> Option<Outcome>) {
        let limit = self.idle_limit;
        self.end(|turn| {
            (turn.last_heard + limit <= now).then_some(Outcome::TimedOut).or(forced(&turn.handle))
        });
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.open.iter().map(|turn| turn.last_heard + self.idle_limit).min()
    }

    pub fn take_changes(&mut self) -> Vec<Change<T>> {
        std::mem::take(&mut self.changes)
    }

    fn of(&self, reporter: &SessionId) -> impl Iterator<Item = &Turn<T>> {
        self.open.iter().filter(move |turn| turn.reporter == *reporter)
    }

    fn position(&self, reporter: &SessionId, which: &Which) -> Option<usize> {
        let (Which::Named(id) | Which::OpenIn(id)) = which;
        let wanted = self.aliases.of(reporter, id);
        self.open.iter().position(|turn| match which {
            Which::Named(_) => turn.key == wanted,
            Which::OpenIn(_) => turn.session == Some(wanted),
        })
    }

    fn cancel(&mut self, is_over: impl Fn(&Turn<T>) -> bool) {
        self.end(|turn| is_over(turn).then_some(Outcome::Cancelled));
    }

    fn end(&mut self, outcome_of: impl Fn(&Turn<T>) -> Option<Outcome>) {
        self.open.retain(|turn| {
            let Some(outcome) = outcome_of(turn) else { return true };
            let gave_up = turn.has_faltered && outcome == Outcome::Cancelled;
            let outcome = if gave_up { Outcome::Failed } else { outcome };
            // Nobody said that these completed.
            let unfinished = turn.calls.iter().map(|call| call.update(Some(ToolEnd::Failed)));
            let updates = unfinished.chain([Update::Ended(outcome)]);
            self.changes.extend(updates.map(|update| turn.change(update)));
            self.ended.insert(turn.key);
            false
        });
    }
}

impl Call {
    fn update(&self, end: Option<ToolEnd>) -> Update {
        Update::Tool { call: self.alias, name: self.name.clone(), end }
    }
}

//! One authenticated request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Channels, Session, channel_rules, memory_rules, sessions, turns};
use crate::domain::{Code, Moment, Refusal, lock};
use crate::policy::Fingerprint;

/// Only the engine makes one. While it lives, it counts as a call in flight.
#[derive(Debug)]
pub struct Caller {
    session: Arc<Session>,
    expires: Moment,
    /// The turn in which it came, if it may act only in that.
    turn: Option<u64>,
    /// How many calls of its session were in flight when it came.
    ahead: usize,
    /// A request may be authorised in several steps, but pays each rule's rate once.
    paid_rules: Mutex<Vec<Fingerprint>>,
    allowed: AtomicBool,
    concluded: AtomicBool,
}

impl Caller {
    pub(super) fn new(session: Arc<Session>, expires: Moment, turn: Option<u64>) -> Self {
        let ahead = session.calls.fetch_add(1, Ordering::Relaxed);
        let (paid_rules, allowed, concluded) = Default::default();
        Self { session, expires, turn, ahead, paid_rules, allowed, concluded }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// When the token that was presented stops working.
    pub fn expires(&self) -> Moment {
        self.expires
    }

    pub fn check_live(&self, now: Moment) -> Result<(), Refusal> {
        let has_run_out = !self.session.takes_turns && now.has_reached(self.expires);
        match self.session.has_ended() || has_run_out {
            true => Err(sessions::expired()),
            false => Ok(()),
        }
    }

    /// For anything more than a list.
    pub fn check_may_act(&self, now: Moment) -> Result<(), Refusal> {
        self.check_live(now)?;
        let running = self.session.turn.load(Ordering::Acquire);
        match self.turn {
            Some(turn) if turn == turns::NO_TURN || turn != running => Err(turns::out_of_turn()),
            Some(_) if now.has_reached(self.expires) => Err(sessions::expired()),
            _ => Ok(()),
        }
    }

    /// For an answer. A token that has been replaced since still gets what it asked for.
    pub fn check_session(&self, now: Moment) -> Result<(), Refusal> {
        self.session.is_live(now).then_some(()).ok_or_else(sessions::expired)
    }

    pub(super) fn check_calls(&self, limit: usize, spare: usize) -> Result<(), Refusal> {
        if self.ahead < limit + spare {
            return Ok(());
        }
        let message =
            format!("A session may have {limit} calls in flight (max_calls). Wait for one to end.");
        Err(Refusal::new(Code::Overloaded, message))
    }

    /// Whether lists show the tool. An unset variable counts as one that may yet match.
    pub fn can_see(&self, target: &str, tool: &str) -> bool {
        let holder = self.session.authority();
        channel_rules::may_yet_allow(&holder, target, tool)
            || memory_rules::may_yet_allow(&holder, target, tool)
    }

    /// The channels in which the tool is allowed now.
    pub fn channels(&self, target: &str, tool: &str) -> Channels {
        self.session.authority().channels(target, tool)
    }

    /// The same, and a denial if there are none.
    pub fn some_channels(&self, target: &str, tool: &str) -> Result<Channels, Refusal> {
        let allowed = Some(self.channels(target, tool)).filter(|allowed| !allowed.is_empty());
        allowed.ok_or_else(|| channel_rules::nowhere(&self.session.authority()))
    }

    pub(super) fn paid_rules(&self) -> MutexGuard<'_, Vec<Fingerprint>> {
        lock(&self.paid_rules)
    }

    pub(super) fn note_allowed(&self) {
        self.allowed.store(true, Ordering::Relaxed);
    }

    pub(super) fn was_allowed(&self) -> bool {
        self.allowed.load(Ordering::Relaxed)
    }

    pub(super) fn conclude(&self) {
        self.concluded.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_concluded(&self) -> bool {
        self.concluded.load(Ordering::Relaxed)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.session.calls.fetch_sub(1, Ordering::Relaxed);
    }
}

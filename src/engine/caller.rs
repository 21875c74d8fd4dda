//! One authenticated request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Channels, Session, rules, sessions};
use crate::domain::{Code, Moment, Refusal, lock};

/// Only [`super::Engine::authenticate`] makes one. While it lives, it counts as a call in flight.
#[derive(Debug)]
pub struct Caller {
    session: Arc<Session>,
    expires: Moment,
    /// A request may be authorised in several steps, but pays each rule's rate once.
    paid_rules: Mutex<Vec<usize>>,
    concluded: AtomicBool,
}

impl Caller {
    pub(super) fn new(session: Arc<Session>, expires: Moment) -> Self {
        session.calls.fetch_add(1, Ordering::Relaxed);
        Self { session, expires, paid_rules: Mutex::default(), concluded: AtomicBool::new(false) }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// When the token that was presented stops working.
    pub fn expires(&self) -> Moment {
        self.expires
    }

    pub fn check_live(&self, now: Moment) -> Result<(), Refusal> {
        match self.session.has_ended() || now.has_reached(self.expires) {
            true => Err(sessions::expired()),
            false => Ok(()),
        }
    }

    pub(super) fn check_calls(&self, limit: usize) -> Result<(), Refusal> {
        if self.session.calls.load(Ordering::Relaxed) <= limit {
            return Ok(());
        }
        let message = format!("A session may have {limit} calls in flight. Wait for one to end.");
        Err(Refusal::new(Code::Overloaded, message))
    }

    /// Whether lists show the tool. An unset variable counts as one that may yet match.
    pub fn can_see(&self, target: &str, tool: &str) -> bool {
        rules::may_yet_allow(&self.session, target, tool)
    }

    /// The channels in which the tool is allowed now.
    pub fn channels(&self, target: &str, tool: &str) -> Channels {
        rules::channels(&self.session, target, tool)
    }

    pub(super) fn paid_rules(&self) -> MutexGuard<'_, Vec<usize>> {
        lock(&self.paid_rules)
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

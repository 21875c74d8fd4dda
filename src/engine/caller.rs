//! One authenticated request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::lease::LeaseError;
use super::session::{NO_TURN, Session};
use crate::domain::{HostPort, Moment, SessionId};
use crate::policy::Fingerprint;

/// Only the engine makes one. While it lives, it counts as a call in flight.
#[derive(Debug)]
pub struct Caller {
    session: Arc<Session>,
    /// The token's own session, if the token stands in for another's turn.
    pub(super) token_session: Option<Arc<Session>>,
    expires: Moment,
    /// The turn in which it came, if it may act only in that.
    pub(super) turn: Option<u64>,
    /// How many calls of its session were in flight when it came.
    pub(super) ahead: usize,
    pub(super) progress: Progress,
}

/// What has become of the request so far.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// A request may be authorised in several steps, but pays each rule's rate once.
    pub paid_rules: Mutex<Vec<Fingerprint>>,
    pub host: OnceLock<Box<HostPort>>,
    pub was_allowed: AtomicBool,
    /// It was allowed more than an overview.
    pub has_acted: AtomicBool,
    /// Its end is in the audit trail.
    pub is_concluded: AtomicBool,
}

impl Caller {
    pub(super) fn new(session: Arc<Session>, expires: Moment, turn: Option<u64>) -> Self {
        let ahead = session.state.calls.fetch_add(1, Ordering::Relaxed);
        Self { session, token_session: None, expires, turn, ahead, progress: Progress::default() }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// Returns the id of the token's own session, even if it stands in for another's turn.
    pub fn own_session_id(&self) -> &SessionId {
        &self.own_session().id
    }

    pub(super) fn own_session(&self) -> &Arc<Session> {
        self.token_session.as_ref().unwrap_or(&self.session)
    }

    /// Names, in this request's audit lines, the host that it asks for.
    pub fn note_host(&self, host: &HostPort) {
        self.progress.host.get_or_init(|| host.clone().into());
    }

    /// Returns when the token that was presented stops working.
    pub fn expires(&self) -> Moment {
        self.expires
    }

    /// Checks that its token still works, which is enough for a list.
    pub fn check_live(&self, now: Moment) -> Result<(), LeaseError> {
        let has_run_out = !self.session.takes_turns() && now.has_reached(self.expires);
        if self.session.has_ended() || has_run_out { Err(LeaseError::SessionEnded) } else { Ok(()) }
    }

    /// Also checks that its turn is running, which anything more than a list needs.
    pub fn check_may_act(&self, now: Moment) -> Result<(), LeaseError> {
        self.check_live(now)?;
        match self.turn {
            Some(turn) if turn == NO_TURN || turn != self.session.turn() => {
                Err(LeaseError::OutOfTurn)
            }
            Some(_) if now.has_reached(self.expires) => Err(LeaseError::SessionEnded),
            _ => Ok(()),
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.session.state.calls.fetch_sub(1, Ordering::Relaxed);
    }
}

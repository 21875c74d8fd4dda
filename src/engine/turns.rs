//! The sessions of a wrapped agent take turns: a token acts only while a prompt is running.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Caller, Engine, Minted, NewSession, Session};
use crate::domain::{Code, Moment, Refusal, lock};

/// A session's turn when none is running.
pub(super) const NO_TURN: u64 = 0;

#[derive(Debug, Default)]
pub(super) struct ActiveTurns {
    latest_turn: u64,
    held_by: Vec<Arc<Session>>,
}

impl ActiveTurns {
    /// Some agents share one session's MCP server, and so its token, with all their sessions.
    pub fn acting_for(&self, own: Arc<Session>) -> Arc<Session> {
        match self.held_by.as_slice() {
            [only] if !own.has_ended() => Arc::clone(only),
            _ => own,
        }
    }
}

impl Engine {
    /// Its token may list at any time, and lasts until it is revoked.
    pub fn mint_for_turns(&self, new: NewSession, now: Moment) -> Result<Minted, Refusal> {
        self.admit(Session::start(new, true, now)?, now)
    }

    /// Renews the session's `ttl`. What an earlier turn left in flight gets nothing from it.
    pub fn begin_turn(&self, session: &Arc<Session>, now: Moment) {
        self.end_turn(session);
        let floor = &mut *lock(&self.floor);
        floor.latest_turn += 1;
        floor.held_by.push(Arc::clone(session));
        session.renew(now);
        session.has_spoken.store(false, Ordering::Release);
        session.turn.store(floor.latest_turn, Ordering::Release);
    }

    pub fn end_turn(&self, session: &Session) {
        session.turn.store(NO_TURN, Ordering::Release);
        lock(&self.floor).held_by.retain(|holder| holder.id != session.id);
    }

    /// For what the wrapper itself reports or posts. The rules apply, but turns do not.
    pub fn on_behalf_of(&self, minted: &Minted) -> Caller {
        Caller::new(Arc::clone(&minted.session), minted.session.expires(), None)
    }
}

pub(super) fn out_of_turn() -> Refusal {
    let message = "Tools work only while you are answering a prompt, and this call's turn is \
        over or has not begun. Nothing was done.";
    Refusal::new(Code::Denied, message)
}

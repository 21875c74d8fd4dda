//! The sessions of a wrapped agent take turns: a token acts only while a prompt is running.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::session::{NO_TURN, Session};

#[derive(Debug, Default)]
pub(super) struct ActiveTurns {
    latest: u64,
    running: Vec<Arc<Session>>,
}

impl ActiveTurns {
    /// Returns the session as which a token of `own` acts. Some agents share one session's MCP
    /// server, and so its token, with all their sessions. Such a token stands in only for a turn
    /// that began after its own last one ended, or a cancelled turn could go on in another's name.
    /// A process's token cannot tell whose work it does once two turns have run side by side.
    pub fn acting_session(&self, own: &Arc<Session>) -> Arc<Session> {
        let ended_during = own.state.ended_during.load(Ordering::Acquire);
        match self.running.as_slice() {
            [only] if own.is_process() && only.state.has_overlapped.load(Ordering::Acquire) => {
                Arc::clone(own)
            }
            [only] if !own.has_ended() && only.turn() > ended_during => Arc::clone(only),
            _ => Arc::clone(own),
        }
    }

    pub fn begin(&mut self, session: &Arc<Session>) {
        self.end(session);
        self.latest += 1;
        self.running.push(Arc::clone(session));
        for running in &self.running {
            running.state.has_overlapped.store(self.running.len() > 1, Ordering::Release);
        }
        session.state.has_spoken.store(false, Ordering::Release);
        session.state.turn.store(self.latest, Ordering::Release);
    }

    pub fn end(&mut self, session: &Session) {
        if session.state.turn.swap(NO_TURN, Ordering::AcqRel) != NO_TURN {
            session.state.ended_during.store(self.latest, Ordering::Release);
        }
        self.running.retain(|running| running.id != session.id);
    }
}

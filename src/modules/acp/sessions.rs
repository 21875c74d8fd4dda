//! One session of ours for each of the agent's.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use crate::domain::Refusal;
use crate::engine::{Minted, NewSession};
use crate::os;
use crate::server::AppState;

/// The harness drops sessions without saying so.
const MAX_SEATS: usize = 1_024;

#[derive(PartialEq)]
enum Holder {
    /// The request that is creating the agent's session.
    Request(Value),
    Conversation(String),
    /// Its token stays good, since the agent may have shared it with its other sessions.
    Nobody,
}

struct AcpSession {
    holder: Holder,
    minted: Rc<Minted>,
    is_fresh: bool,
}

pub(super) struct AcpSessions {
    inside: Arc<AppState>,
    model: NewSession,
    least_recent_first: VecDeque<AcpSession>,
}

impl AcpSessions {
    pub fn new(inside: Arc<AppState>, model: NewSession) -> Self {
        Self { inside, model, least_recent_first: VecDeque::new() }
    }

    pub fn reserve(&mut self, request: &Value) -> Result<Rc<Minted>, Refusal> {
        let minted = self.mint()?;
        let holder = Holder::Request(request.clone());
        self.least_recent_first.push_back(AcpSession {
            holder,
            minted: Rc::clone(&minted),
            is_fresh: true,
        });
        Ok(minted)
    }

    /// Takes the agent's answer to any request.
    pub fn confirm(&mut self, request: &Value, conversation: Option<String>) {
        let Some(index) = self.position(&Holder::Request(request.clone())) else { return };
        let holder = conversation.map_or(Holder::Nobody, Holder::Conversation);
        for seat in self.least_recent_first.iter_mut().filter(|seat| seat.holder == holder) {
            seat.holder = Holder::Nobody;
        }
        if let Some(seat) = self.least_recent_first.get_mut(index) {
            seat.holder = holder;
        }
    }

    /// The conversation's session, and whether this is its first use since it was created.
    pub fn take(&mut self, conversation: &str) -> Result<(Rc<Minted>, bool), Refusal> {
        let holder = Holder::Conversation(conversation.to_owned());
        let (minted, is_fresh) =
            match self.position(&holder).and_then(|i| self.least_recent_first.remove(i)) {
                Some(seat) => (seat.minted, seat.is_fresh),
                None => (self.mint()?, false),
            };
        self.least_recent_first.push_back(AcpSession {
            holder,
            minted: Rc::clone(&minted),
            is_fresh: false,
        });
        Ok((minted, is_fresh))
    }

    fn position(&self, holder: &Holder) -> Option<usize> {
        self.least_recent_first.iter().position(|seat| seat.holder == *holder)
    }

    fn mint(&mut self) -> Result<Rc<Minted>, Refusal> {
        let AppState { engine, limits, .. } = &*self.inside;
        if self.least_recent_first.len() >= MAX_SEATS.min(limits.max_sessions.get())
            && let Some(oldest) = self.least_recent_first.pop_front()
        {
            engine.revoke(&oldest.minted.session.id, os::now());
        }
        engine.mint_for_turns(self.model.clone(), os::now()).map(Rc::new)
    }
}

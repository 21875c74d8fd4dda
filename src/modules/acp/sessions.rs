//! One engine session for each of the agent's ACP sessions.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use crate::domain::Refusal;
use crate::engine::{Minted, NewSession};
use crate::os;
use crate::server::AppState;

/// The harness drops sessions without saying so.
const MAX_SESSIONS: usize = 1_024;

struct AcpSession {
    /// The id of the request that is creating it, until the agent responds.
    request: Option<Value>,
    /// The agent's `sessionId`. The token outlives it, since other sessions may share the token.
    acp_id: Option<String>,
    minted: Rc<Minted>,
    is_new: bool,
}

pub struct AcpSessions {
    app: Arc<AppState>,
    template: NewSession,
    least_recent_first: VecDeque<AcpSession>,
}

impl AcpSessions {
    pub fn new(app: Arc<AppState>, template: NewSession) -> Self {
        Self { app, template, least_recent_first: VecDeque::new() }
    }

    /// Mints the session for a request that creates one.
    pub fn reserve(&mut self, request: Value) -> Result<Rc<Minted>, Refusal> {
        let (request, minted) = (Some(request), self.mint()?);
        let session = AcpSession { request, acp_id: None, minted: minted.clone(), is_new: true };
        self.least_recent_first.push_back(session);
        Ok(minted)
    }

    /// Gives the session that this request reserved, if any, the id from the agent's response.
    pub fn confirm(&mut self, request: &Value, acp_id: Option<String>) {
        let all = &mut self.least_recent_first;
        let Some(index) = all.iter().position(|s| s.request.as_ref() == Some(request)) else {
            return;
        };
        all.iter_mut().filter(|s| s.acp_id == acp_id).for_each(|older| older.acp_id = None);
        if let Some(session) = all.get_mut(index) {
            (session.request, session.acp_id) = (None, acp_id);
        }
    }

    /// Returns the session, and whether this is its first use since the agent created it.
    pub fn get_or_mint(&mut self, acp_id: &str) -> Result<(Rc<Minted>, bool), Refusal> {
        let acp_id = Some(acp_id.to_owned());
        let index = self.least_recent_first.iter().position(|session| session.acp_id == acp_id);
        let (minted, is_new) = match index.and_then(|index| self.least_recent_first.remove(index)) {
            Some(session) => (session.minted, session.is_new),
            None => (self.mint()?, false),
        };
        let session = AcpSession { request: None, acp_id, minted: minted.clone(), is_new: false };
        self.least_recent_first.push_back(session);
        Ok((minted, is_new))
    }

    fn mint(&mut self) -> Result<Rc<Minted>, Refusal> {
        let AppState { engine, limits, .. } = &*self.app;
        if self.least_recent_first.len() >= MAX_SESSIONS.min(limits.max_sessions.get())
            && let Some(oldest) = self.least_recent_first.pop_front()
        {
            engine.revoke(&oldest.minted.session.id, os::now());
        }
        engine.mint_for_turns(self.template.clone(), os::now()).map(Rc::new)
    }
}

//! One engine session for each of the agent's ACP sessions.

use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;

use super::services::Services;
use crate::domain::Refusal;
use crate::engine::{Minted, NewSession, SessionKind};
use crate::os;

/// The harness drops sessions without saying so.
const MAX_SESSIONS: usize = 1_024;

const NO_CHANNEL: &str = "This turn has no channel: a heartbeat names none, nor does a prompt \
    that can be read in two ways. To use this tool then, your operator must give it a rule in the \
    policy that lists channels by UUID, and not as a variable.";

struct AcpSession {
    /// The id of the request that is creating it, until the agent responds.
    request: Option<Value>,
    /// The agent's `sessionId`. The token outlives it, since other sessions may share the token.
    acp_id: Option<String>,
    minted: Rc<Minted>,
    is_new: bool,
}

pub struct AcpSessions {
    services: Rc<Services>,
    template: NewSession,
    least_recent_first: VecDeque<AcpSession>,
}

impl AcpSessions {
    pub fn new(services: Rc<Services>, template: NewSession) -> Self {
        Self { services, template, least_recent_first: VecDeque::new() }
    }

    pub fn reserve(&mut self, request: Value) -> Result<Rc<Minted>, Refusal> {
        let (request, minted) = (Some(request), self.mint()?);
        let session = AcpSession { request, acp_id: None, minted: minted.clone(), is_new: true };
        self.least_recent_first.push_back(session);
        Ok(minted)
    }

    /// Gives the session that this request reserved, if any, the id from the agent's response.
    pub fn confirm(&mut self, request: &Value, acp_id: Option<String>) {
        let all = &mut self.least_recent_first;
        let index = all.iter().position(|it| it.request.as_ref() == Some(request));
        let Some(index) = index else { return };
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
        let Services { sessions, max_sessions, .. } = &*self.services;
        if self.least_recent_first.len() >= MAX_SESSIONS.min(*max_sessions)
            && let Some(oldest) = self.least_recent_first.pop_front()
        {
            sessions.revoke(&oldest.minted.session.id, os::now());
        }
        let kind = SessionKind::TakesTurns { when_unset: NO_CHANNEL };
        sessions.mint(NewSession { kind, ..self.template.clone() }, os::now()).map(Rc::new)
    }
}

//! The table of sessions, and of their tokens' hashes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::lease::LeaseError;
use super::session::Session;
use crate::domain::{Code, Moment, Refusal, SessionId, Token, TokenHash};

/// So many dead tokens still answer `session_expired`; older ones are merely unknown.
const REMEMBERED_TOKENS: usize = 10_000;

#[derive(Clone, Debug)]
pub(super) struct Credential {
    pub session: Arc<Session>,
    pub expires: Moment,
}

#[derive(Debug)]
pub(super) struct SessionTable {
    limit: usize,
    /// Each session that was live when last seen, with its tokens from oldest to newest.
    open: BTreeMap<SessionId, (Arc<Session>, VecDeque<TokenHash>)>,
    tokens: HashMap<TokenHash, Credential>,
    dead_tokens: VecDeque<TokenHash>,
}

impl SessionTable {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: BTreeMap::new(), tokens: HashMap::new(), dead_tokens: VecDeque::new() }
    }

    pub fn find(&self, token: &Token) -> Option<Credential> {
        self.tokens.get(&token.hash()).cloned()
    }

    pub fn make_room(&mut self, now: Moment) -> Result<(), Refusal> {
        if self.open.len() < self.limit || self.live(now).len() < self.limit {
            return Ok(());
        }
        let message = format!("there are {} sessions already; revoke one", self.limit);
        Err(Refusal::new(Code::Overloaded, message))
    }

    pub fn add(&mut self, session: &Arc<Session>, token: TokenHash, now: Moment) {
        session.renew(now);
        let expires = session.expires();
        self.tokens.insert(token, Credential { session: Arc::clone(session), expires });
        let entry = self.open.entry(session.id.clone());
        entry.or_insert_with(|| (Arc::clone(session), VecDeque::new())).1.push_back(token);
    }

    pub fn rotate(
        &mut self,
        session: &Arc<Session>,
        token: TokenHash,
        now: Moment,
    ) -> Result<(), Refusal> {
        let entry = self.open.get_mut(&session.id).filter(|_| session.is_live(now));
        let (_, tokens) = entry.ok_or(LeaseError::SessionEnded)?;
        let is_dead = |token: &&TokenHash| {
            self.tokens.get(token).is_none_or(|credential| now.has_reached(credential.expires))
        };
        let dead: Vec<_> = tokens.drain(..tokens.iter().take_while(is_dead).count()).collect();
        self.retire(session, dead);
        self.add(session, token, now);
        Ok(())
    }

    /// Ends a session, and returns it if it was still live.
    pub fn end(&mut self, id: &SessionId, now: Moment) -> Option<Arc<Session>> {
        let (session, tokens) = self.open.remove(id)?;
        let was_live = session.is_live(now);
        session.state.has_ended.store(true, Ordering::Release);
        self.retire(&session, tokens);
        was_live.then_some(session)
    }

    /// Returns the live sessions. Those that have run out are ended on the way.
    pub fn live(&mut self, now: Moment) -> Vec<Arc<Session>> {
        let all = self.open.values().map(|(session, _)| Arc::clone(session));
        let (live, over): (Vec<_>, Vec<_>) = all.partition(|session| session.is_live(now));
        for session in over {
            self.end(&session.id, now);
        }
        live
    }

    /// Dead tokens outlast many reloads, so they must not keep the rules of their time alive.
    fn retire(&mut self, session: &Session, tokens: impl IntoIterator<Item = TokenHash>) {
        let ended = session.ended_copy();
        for token in tokens {
            if let Some(credential) = self.tokens.get_mut(&token) {
                credential.session = Arc::clone(&ended);
            }
            self.dead_tokens.push_back(token);
        }
        let excess = self.dead_tokens.len().saturating_sub(REMEMBERED_TOKENS);
        for token in self.dead_tokens.drain(..excess) {
            self.tokens.remove(&token);
        }
    }
}

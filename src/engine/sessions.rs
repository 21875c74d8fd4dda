//! The table of sessions, and of their tokens' hashes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::Authority;
use super::turns::NO_TURN;
use crate::domain::{Code, Moment, Period, Refusal, SessionId, Token, TokenHash, lock};
use crate::policy::{Role, Vars};

/// So many dead tokens still answer `session_expired`; older ones are merely unknown.
const REMEMBERED_TOKENS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct NewSession {
    pub role: Arc<Role>,
    pub vars: Vars,
    /// At most the role's, which is the default.
    pub ttl: Option<Period>,
    /// The name of a `[sessions.*]` entry. Such a session outlives each of its tokens.
    pub standing: Option<String>,
}

#[derive(Debug)]
pub struct Minted {
    pub session: Arc<Session>,
    pub token: Token,
}

#[derive(Debug)]
pub struct Session {
    pub id: SessionId,
    role: Mutex<Arc<Role>>,
    vars: Vars,
    /// The same with one more, which was not known at the start.
    settled_vars: OnceLock<Vars>,
    /// If it asked for less than its role gives.
    own_ttl: Option<Period>,
    pub standing: Option<String>,
    expires: Mutex<Moment>,
    ended: AtomicBool,
    agent_died: AtomicBool,
    /// It belongs to a wrapped agent. Its `ttl` then bounds each turn, and not its life.
    pub(super) takes_turns: bool,
    pub(super) turn: AtomicU64,
    pub(super) has_spoken: AtomicBool,
    pub(super) calls: AtomicUsize,
    pub(super) dead_token_seen: AtomicBool,
}

impl Session {
    pub(super) fn start(
        new: NewSession,
        takes_turns: bool,
        now: Moment,
    ) -> Result<Arc<Self>, Refusal> {
        let NewSession { role, vars, ttl: own_ttl, standing } = new;
        let ttl = own_ttl.unwrap_or(role.ttl);
        if ttl > role.ttl {
            let message = format!("role `{}` allows a ttl of at most {}", role.name, role.ttl);
            return Err(Refusal::invalid(message));
        }
        let (id, expires) = (SessionId::generate()?, Mutex::new(now + ttl.0));
        let (settled_vars, ended, agent_died, has_spoken, calls, dead_token_seen) =
            Default::default();
        Ok(Arc::new(Self {
            id,
            role: Mutex::new(role),
            vars,
            settled_vars,
            takes_turns,
            turn: NO_TURN.into(),
            has_spoken,
            own_ttl,
            standing,
            expires,
            ended,
            agent_died,
            calls,
            dead_token_seen,
        }))
    }

    pub fn role(&self) -> Arc<Role> {
        Arc::clone(&lock(&self.role))
    }

    pub(super) fn set_role(&self, role: Arc<Role>) {
        *lock(&self.role) = role;
    }

    pub fn authority(&self) -> Authority<'_> {
        Authority { role: self.role(), vars: self.vars(), takes_turns: self.takes_turns }
    }

    /// How long a new token lasts.
    pub fn ttl(&self) -> Period {
        let most = self.role().ttl;
        self.own_ttl.map_or(most, |own| own.min(most))
    }

    pub fn vars(&self) -> &Vars {
        self.settled_vars.get().unwrap_or(&self.vars)
    }

    /// Sets a variable that is unset, if the role takes the value. A session gets this once.
    pub fn settle(&self, name: &str, value: &str) {
        let mut vars = self.vars.clone();
        if self.role().bind(&mut vars, name, value).is_ok() {
            self.settled_vars.get_or_init(|| vars);
        }
    }

    pub fn has_turn(&self) -> bool {
        self.turn.load(Ordering::Acquire) != NO_TURN
    }

    /// A message of this turn is, or may be, posted.
    pub fn note_spoken(&self) {
        self.has_spoken.store(true, Ordering::Release);
    }

    pub fn has_spoken(&self) -> bool {
        self.has_spoken.load(Ordering::Acquire)
    }

    pub(super) fn renew(&self, now: Moment) {
        *lock(&self.expires) = now + self.ttl().0;
    }

    /// When its newest token stops working.
    pub fn expires(&self) -> Moment {
        *lock(&self.expires)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    /// For whoever started the agent to say, before ending its session.
    pub fn note_agent_died(&self) {
        self.agent_died.store(true, Ordering::Release);
    }

    pub fn agent_died(&self) -> bool {
        self.agent_died.load(Ordering::Acquire)
    }

    pub fn is_live(&self, now: Moment) -> bool {
        let outlives_ttl = self.standing.is_some() || self.takes_turns;
        !self.has_ended() && (outlives_ttl || !now.has_reached(self.expires()))
    }
}

pub(super) fn expired() -> Refusal {
    let message = "This token has expired or was revoked. Read the token file again if you have \
        one, or ask your operator for a new session.";
    Refusal::new(Code::SessionExpired, message)
}

#[derive(Clone, Debug)]
pub(super) struct Credential {
    pub session: Arc<Session>,
    pub expires: Moment,
}

#[derive(Debug)]
pub(super) struct Sessions {
    limit: usize,
    /// Each session that was live when last seen, with its tokens from oldest to newest.
    open: BTreeMap<SessionId, (Arc<Session>, VecDeque<TokenHash>)>,
    tokens: HashMap<TokenHash, Credential>,
    dead_tokens: VecDeque<TokenHash>,
}

impl Sessions {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: BTreeMap::new(), tokens: HashMap::new(), dead_tokens: VecDeque::new() }
    }

    pub fn find(&self, token: &TokenHash) -> Option<Credential> {
        self.tokens.get(token).cloned()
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
        let (_, tokens) = entry.ok_or_else(expired)?;
        let is_dead = |token: &&TokenHash| {
            self.tokens.get(token).is_none_or(|credential| now.has_reached(credential.expires))
        };
        let dead: Vec<_> = tokens.drain(..tokens.iter().take_while(is_dead).count()).collect();
        self.bury(dead);
        self.add(session, token, now);
        Ok(())
    }

    /// Ends a session, and returns it if it was still live.
    pub fn end(&mut self, id: &SessionId, now: Moment) -> Option<Arc<Session>> {
        let (session, tokens) = self.open.remove(id)?;
        let was_live = session.is_live(now);
        session.ended.store(true, Ordering::Release);
        self.bury(tokens);
        was_live.then_some(session)
    }

    /// The live sessions. Those that have run out are ended on the way.
    pub fn live(&mut self, now: Moment) -> Vec<Arc<Session>> {
        let all = self.open.values().map(|(session, _)| Arc::clone(session));
        let (live, over): (Vec<_>, Vec<_>) = all.partition(|session| session.is_live(now));
        for session in over {
            self.end(&session.id, now);
        }
        live
    }

    fn bury(&mut self, tokens: impl IntoIterator<Item = TokenHash>) {
        self.dead_tokens.extend(tokens);
        let excess = self.dead_tokens.len().saturating_sub(REMEMBERED_TOKENS);
        for token in self.dead_tokens.drain(..excess) {
            self.tokens.remove(&token);
        }
    }
}

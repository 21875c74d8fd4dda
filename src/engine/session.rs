//! One session: a role, values for its variables, and an expiry.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::evaluator::Authority;
use super::verdict::Denial;
use crate::domain::{Moment, Period, Refusal, SessionId, lock};
use crate::policy::{Role, Vars};

/// A session's `turn` while none is running. Turns are numbered from 1.
pub(super) const NO_TURN: u64 = 0;

#[derive(Clone, Debug)]
pub struct NewSession {
    pub role: Arc<Role>,
    pub vars: Vars,
    /// At most the role's, which is the default.
    pub ttl: Option<Period>,
    pub kind: SessionKind,
}

#[derive(Clone, Debug, Default)]
pub enum SessionKind {
    /// It ends with its `ttl`.
    #[default]
    Expiring,
    /// The same, for the one session of `run` or `stdio`.
    Private,
    /// It belongs to the `[sessions.*]` entry of this name, and outlives each of its tokens.
    Configured(String),
    /// Its token may list at any time, and act only in a turn. Its `ttl` bounds each turn.
    /// `when_unset` is what its agent is told when a denial is due to an unset variable.
    TakesTurns { when_unset: &'static str },
    /// It belongs to the process whose sessions take turns. Its token acts as the running turn.
    /// At other times it may only do what needs no turn.
    Process,
}

impl SessionKind {
    fn ends_with_process(&self) -> bool {
        !matches!(self, Self::Expiring | Self::Configured(_))
    }
}

impl NewSession {
    pub fn new(role: Arc<Role>, vars: Vars) -> Self {
        Self { role, vars, ttl: None, kind: SessionKind::Expiring }
    }
}

#[derive(Debug)]
pub struct Session {
    pub id: SessionId,
    kind: SessionKind,
    role: Mutex<Arc<Role>>,
    vars: Vars,
    /// The same with one more, which was not known at the start.
    settled_vars: OnceLock<Vars>,
    /// Set if it asked for less than its role gives.
    own_ttl: Option<Period>,
    expires: Mutex<Moment>,
    pub(super) state: State,
}

/// What changes in a session's life.
#[derive(Debug, Default)]
pub(super) struct State {
    pub has_ended: AtomicBool,
    agent_died: AtomicBool,
    /// Counts the reloads that have replaced its role.
    pub role_version: AtomicU64,
    pub turn: AtomicU64,
    /// The newest turn of any session that had begun when its own last one ended.
    pub ended_during: AtomicU64,
    /// Another turn has run beside its own.
    pub has_overlapped: AtomicBool,
    pub has_spoken: AtomicBool,
    pub calls: AtomicUsize,
    pub dead_token_seen: AtomicBool,
}

impl Session {
    pub(super) fn start(new: NewSession, now: Moment) -> Result<Arc<Self>, Refusal> {
        let NewSession { role, vars, ttl: own_ttl, kind } = new;
        let longest = role.ttl(kind.ends_with_process());
        let ttl = own_ttl.unwrap_or(longest);
        if ttl > longest {
            let message = format!("role `{}` allows a ttl of at most {longest}", role.name);
            return Err(Refusal::invalid(message));
        }
        let (id, expires, role) = (SessionId::generate()?, (now + ttl.0).into(), role.into());
        let (settled_vars, state) = Default::default();
        Ok(Arc::new(Self { id, kind, role, vars, settled_vars, own_ttl, expires, state }))
    }

    /// Returns what a dead token needs of it: an ended session with the same id and role name.
    /// Calls in flight keep the original, so its rules are freed when the last of them ends.
    pub(super) fn ended_copy(&self) -> Arc<Self> {
        let dead_token_seen = self.state.dead_token_seen.load(Ordering::Relaxed).into();
        Arc::new(Self {
            id: self.id.clone(),
            kind: self.kind.clone(),
            role: Arc::new(self.role().without_rules()).into(),
            vars: Vars::new(),
            settled_vars: OnceLock::new(),
            own_ttl: self.own_ttl,
            expires: self.expires().into(),
            state: State { has_ended: true.into(), dead_token_seen, ..State::default() },
        })
    }

    /// Returns the name of its `[sessions.*]` entry, if it has one.
    pub fn name(&self) -> Option<&str> {
        if let SessionKind::Configured(name) = &self.kind { Some(name) } else { None }
    }

    pub(super) fn takes_turns(&self) -> bool {
        matches!(self.kind, SessionKind::TakesTurns { .. } | SessionKind::Process)
    }

    /// Whether only a restart of Keystile would give its agent a new token.
    pub(super) fn is_private(&self) -> bool {
        matches!(self.kind, SessionKind::Private)
    }

    pub(super) fn is_process(&self) -> bool {
        matches!(self.kind, SessionKind::Process)
    }

    pub fn role(&self) -> Arc<Role> {
        Arc::clone(&lock(&self.role))
    }

    pub(super) fn set_role(&self, role: Arc<Role>) {
        *lock(&self.role) = role;
        self.state.role_version.fetch_add(1, Ordering::AcqRel);
    }

    /// Returns what it may do at this moment. A reload replaces its role, but not in this copy.
    pub fn authority(&self) -> Authority<'_> {
        Authority { role: self.role(), vars: self.vars() }
    }

    /// Puts a denial in the words that this session's agent gets.
    pub fn refusal_for(&self, denial: Denial<'_>) -> Refusal {
        denial.to_refusal(match self.kind {
            SessionKind::TakesTurns { when_unset } => Some(when_unset),
            _ => None,
        })
    }

    /// Returns how long a new token lasts.
    pub fn ttl(&self) -> Period {
        let longest = self.role().ttl(self.kind.ends_with_process());
        self.own_ttl.map_or(longest, |own| own.min(longest))
    }

    pub fn vars(&self) -> &Vars {
        self.settled_vars.get().unwrap_or(&self.vars)
    }

    /// Sets a variable that is unset, if the role takes the value. A session gets this once.
    pub(super) fn settle(&self, name: &str, value: &str) {
        let mut vars = self.vars.clone();
        if self.role().bind(&mut vars, name, value).is_ok() {
            self.settled_vars.get_or_init(|| vars);
        }
    }

    pub(super) fn turn(&self) -> u64 {
        self.state.turn.load(Ordering::Acquire)
    }

    pub(super) fn is_in_turn(&self, turn: u64) -> bool {
        turn != NO_TURN && turn == self.turn()
    }

    pub fn has_turn(&self) -> bool {
        self.turn() != NO_TURN
    }

    /// Notes that a message of this turn is, or may be, posted.
    pub fn note_spoken(&self) {
        self.state.has_spoken.store(true, Ordering::Release);
    }

    pub fn has_spoken(&self) -> bool {
        self.state.has_spoken.load(Ordering::Acquire)
    }

    pub(super) fn renew(&self, now: Moment) {
        *lock(&self.expires) = now + self.ttl().0;
    }

    /// Returns when its newest token stops working.
    pub fn expires(&self) -> Moment {
        *lock(&self.expires)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.has_ended.load(Ordering::Acquire)
    }

    /// Whoever started the agent calls this before ending its session.
    pub fn note_agent_died(&self) {
        self.state.agent_died.store(true, Ordering::Release);
    }

    pub fn agent_died(&self) -> bool {
        self.state.agent_died.load(Ordering::Acquire)
    }

    pub fn is_live(&self, now: Moment) -> bool {
        let expires = matches!(self.kind, SessionKind::Expiring | SessionKind::Private);
        !(self.has_ended() || expires && now.has_reached(self.expires()))
    }
}

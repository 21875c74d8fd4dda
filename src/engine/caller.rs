//! One authenticated request.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::lease::LeaseError;
use super::session::Session;
use crate::domain::{ApprovalId, HostPort, Moment, SessionId, TraceParent, lock, random};
use crate::policy::Fingerprint;
use crate::protocol::JsonBuf;

/// It starts anywhere, so that processes which share an audit file do not share numbers.
static NEXT_NUMBER: LazyLock<AtomicU64> =
    LazyLock::new(|| random().map_or(0, u64::from_be_bytes).into());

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
    /// It names the request in the audit trail.
    pub(super) number: u64,
    pub(super) progress: Progress,
}

/// What has become of the request so far.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// A request may be authorised in several steps, but pays each rule's rate once.
    pub paid_rules: Mutex<Vec<Fingerprint>>,
    pub host: OnceLock<Box<HostPort>>,
    pub trace: OnceLock<TraceParent>,
    pub arguments: OnceLock<Box<JsonBuf>>,
    /// What it must have approved before it can go on.
    pub asked: Mutex<Option<Box<Asked>>>,
    pub approved: Mutex<Option<ApprovalId>>,
    pub was_allowed: AtomicBool,
    /// It was allowed more than an overview.
    pub has_acted: AtomicBool,
    /// Its end is in the audit trail.
    pub is_concluded: AtomicBool,
}

/// An action that an `ask` has stopped.
#[derive(Clone, Debug)]
pub struct Asked {
    pub target: String,
    pub action: String,
    pub rule: String,
}

impl Caller {
    pub(super) fn new(session: Arc<Session>, expires: Moment, turn: Option<u64>) -> Self {
        let ahead = session.state.calls.fetch_add(1, Ordering::Relaxed);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        Self {
            session,
            token_session: None,
            expires,
            turn,
            ahead,
            number,
            progress: Progress::default(),
        }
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

    /// Names there the trace of a W3C `traceparent`, if it is well formed.
    pub fn note_trace(&self, parent: Option<&str>) {
        parent
            .and_then(TraceParent::parse)
            .into_iter()
            .for_each(|it| _ = self.progress.trace.set(it));
    }

    pub fn trace(&self) -> Option<TraceParent> {
        self.progress.trace.get().copied()
    }

    /// Shows there these arguments, which must have been redacted.
    pub fn note_arguments(&self, shown: JsonBuf) {
        self.progress.arguments.get_or_init(|| shown.into());
    }

    /// Whether an `ask` has stopped it.
    pub fn needs_approval(&self) -> bool {
        lock(&self.progress.asked).is_some()
    }

    /// Returns when the token that was presented stops working.
    pub fn expires(&self) -> Moment {
        self.expires
    }

    /// Checks that its token still works, which is enough for a list.
    pub fn check_live(&self, now: Moment) -> Result<(), LeaseError> {
        let has_run_out = !self.session.takes_turns() && now.has_reached(self.expires);
        match has_run_out {
            true if self.session.is_private() => Err(LeaseError::TtlReached),
            false if !self.session.has_ended() => Ok(()),
            _ => Err(LeaseError::SessionEnded),
        }
    }

    /// Also checks that its turn is running, which anything more than a list needs.
    pub fn check_may_act(&self, now: Moment) -> Result<(), LeaseError> {
        self.check_live(now)?;
        match self.turn {
            Some(turn) if !self.session.is_in_turn(turn) => Err(LeaseError::OutOfTurn),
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

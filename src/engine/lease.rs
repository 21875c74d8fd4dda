//! How long a permit stays good.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::session::Session;
use crate::domain::{Code, Moment, Refusal};
use crate::policy::Request;

/// It ends with its session or turn, or with a reload that would refuse its request or ask about it.
#[derive(Debug)]
pub(super) struct Lease {
    session: Arc<Session>,
    turn: Option<u64>,
    /// The latest version of the role that was seen to allow the request.
    role_version: AtomicU64,
    /// If this session allows the request too, the lease outlasts the turn.
    process: Option<Arc<Session>>,
    /// It was approved, or no `ask` can stop it.
    pub(super) is_past_asks: bool,
}

/// Tells a request that waits in a queue whether its permit is still good. It grants nothing.
pub struct LeaseCopy(Lease, Request<'static>);

/// Why a permit, or a caller, has no authority now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseError {
    SessionEnded,
    /// The one session of `run` or `stdio` has reached its `ttl`.
    TtlReached,
    OutOfTurn,
    PolicyChanged,
    /// The permit is not from this process's engine, which is a fault of ours.
    WrongEngine,
}

impl Lease {
    /// Take it before the request is evaluated, so that a reload in between counts as later.
    pub fn new(session: &Arc<Session>, turn: Option<u64>, process: Option<Arc<Session>>) -> Self {
        let role_version = session.state.role_version.load(Ordering::Acquire).into();
        Self { session: Arc::clone(session), turn, role_version, process, is_past_asks: false }
    }

    pub fn copy(&self, request: Request<'_>) -> LeaseCopy {
        let lease = Self {
            session: Arc::clone(&self.session),
            role_version: self.role_version.load(Ordering::Relaxed).into(),
            process: self.process.clone(),
            ..*self
        };
        LeaseCopy(lease, request.into_owned())
    }

    pub fn is_stale(&self) -> bool {
        self.session.state.role_version.load(Ordering::Acquire)
            != self.role_version.load(Ordering::Relaxed)
    }

    /// `request` is called only if the policy has been reloaded since the last check, or the turn is over.
    pub fn check<'r>(
        &self,
        request: impl Fn() -> Request<'r>,
        now: Moment,
    ) -> Result<(), LeaseError> {
        let own = self.check_own(&request, now);
        match &self.process {
            Some(process) if !process.is_live(now) => Err(LeaseError::SessionEnded),
            Some(process) if own.is_err() && self.is_open_to(process, &request()) => Ok(()),
            _ => own,
        }
    }

    fn is_open_to(&self, session: &Session, request: &Request<'_>) -> bool {
        let authority = session.authority();
        authority.allows(request) && (self.is_past_asks || authority.asking(request).is_none())
    }

    fn check_own<'r>(
        &self,
        request: impl Fn() -> Request<'r>,
        now: Moment,
    ) -> Result<(), LeaseError> {
        let session = &self.session;
        let version = session.state.role_version.load(Ordering::Acquire);
        let is_reloaded = version != self.role_version.load(Ordering::Relaxed);
        match self.turn {
            _ if !session.is_live(now) => Err(LeaseError::SessionEnded),
            Some(turn) if !session.is_in_turn(turn) => Err(LeaseError::OutOfTurn),
            Some(_) if now.has_reached(session.expires()) => Err(LeaseError::SessionEnded),
            _ if is_reloaded && !self.is_open_to(session, &request()) => {
                Err(LeaseError::PolicyChanged)
            }
            _ => {
                self.role_version.store(version, Ordering::Relaxed);
                Ok(())
            }
        }
    }
}

impl LeaseCopy {
    pub fn check(&self, now: Moment) -> Result<(), LeaseError> {
        self.0.check(|| self.1.clone(), now)
    }
}

impl From<LeaseError> for Refusal {
    fn from(error: LeaseError) -> Self {
        let (code, message) = match error {
            LeaseError::SessionEnded => (
                Code::SessionExpired,
                "This token has expired or was revoked. Read the token file again if you have \
                 one, or ask your operator for a new session.",
            ),
            LeaseError::TtlReached => (
                Code::SessionExpired,
                "This session has reached its role's `ttl`. Ask your operator to restart Keystile. \
                 With ttl = \"process\" in the role, a session lasts as long as Keystile runs.",
            ),
            LeaseError::OutOfTurn => (
                Code::Denied,
                "Tools work only while you are answering a prompt, and this call's turn is over \
                 or has not begun. Nothing was done.",
            ),
            LeaseError::PolicyChanged => {
                (Code::Denied, "The policy has changed, and no longer allows this.")
            }
            LeaseError::WrongEngine => {
                (Code::Internal, "The permit is not valid. Tell your operator.")
            }
        };
        Self::new(code, message)
    }
}

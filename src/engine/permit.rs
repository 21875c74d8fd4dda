//! Proof that the engine allowed an action, and the means of checking it.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use super::lease::{Lease, LeaseCopy, LeaseError};
use crate::domain::Moment;
use crate::policy::Request;

/// Something that a session asks for.
pub trait Action {
    /// Returns what the rules are matched against.
    fn request(&self) -> Request<'_>;

    /// Returns its name in the audit trail, if that is not the operation's. Never a caller's text.
    fn audit_name(&self) -> Option<&str> {
        None
    }

    /// Whether it only prepares for the operation. Its denial is then recorded as the operation's.
    fn is_preliminary(&self) -> bool {
        false
    }

    /// Returns its name in a question, if that is not the operation's. Never a caller's text.
    fn asked_name(&self) -> Option<&str> {
        None
    }

    /// Whether an `ask` can stop it. Only a step on the way to another action should say no.
    fn may_ask(&self) -> bool {
        true
    }

    /// Whether `--learn` records it as soon as it is allowed, and not after further checks.
    fn is_learned_at_once(&self) -> bool {
        true
    }

    /// Whether it is charged to the rates of the rules that allow it.
    fn is_metered(&self) -> bool {
        true
    }

    /// Whether a process whose sessions take turns may ask for it only in a turn.
    fn needs_turn(&self) -> bool {
        true
    }
}

impl Action for Request<'_> {
    fn request(&self) -> Request<'_> {
        self.clone()
    }
}

/// Owns the action, so what was checked is what is carried out. Only the engine can make one,
/// and it cannot be copied or changed.
#[must_use]
#[derive(Debug)]
pub struct Permit<A> {
    action: A,
    lease: Lease,
    issuer: Verifier,
}

impl<A: Action> Permit<A> {
    pub(super) fn new(action: A, lease: Lease, issuer: Verifier) -> Self {
        Self { action, lease, issuer }
    }

    pub fn action(&self) -> &A {
        &self.action
    }

    /// Whether checking its lease would ask the rules again, which is slow for a large request.
    pub fn is_stale(&self) -> bool {
        self.lease.is_stale()
    }

    pub fn check_lease(&self, now: Moment) -> Result<(), LeaseError> {
        self.lease.check(|| self.action.request(), now)
    }

    pub fn copy_lease(&self) -> LeaseCopy {
        self.lease.copy(self.action.request())
    }
}

/// A permit for work on Keystile's own account, such as signing in. No rule is asked. It is not a
/// [`Permit`], so nothing that a session may ask for can be done with one.
#[must_use]
#[derive(Debug)]
pub struct SystemPermit<A> {
    action: A,
    issuer: Verifier,
}

/// The handle that grants one kind of system action. `app` gives it to the code that does that work.
pub struct SystemPermits<A>(Verifier, PhantomData<fn(A)>);

impl<A> SystemPermits<A> {
    pub(super) fn new(issuer: Verifier) -> Self {
        Self(issuer, PhantomData)
    }

    pub fn grant(&self, action: A) -> SystemPermit<A> {
        SystemPermit { action, issuer: self.0 }
    }
}

impl<A> Clone for SystemPermits<A> {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

/// Accepts the permits of one engine. The vault and each upstream hold one, and act on nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verifier(u64);

impl Verifier {
    pub(super) fn unique() -> Self {
        static ENGINES: AtomicU64 = AtomicU64::new(0);
        Self(ENGINES.fetch_add(1, Ordering::Relaxed))
    }

    /// Call it for each send, since a lease can end at any time.
    pub fn check<A: Action>(self, permit: &Permit<A>, now: Moment) -> Result<&A, LeaseError> {
        permit.check_lease(now).and_then(|()| self.check_issuer(permit))
    }

    /// Ignores the lease. It is for telling of the end of what the permit began.
    pub fn check_issuer<A>(self, permit: &Permit<A>) -> Result<&A, LeaseError> {
        (permit.issuer == self).then_some(&permit.action).ok_or(LeaseError::WrongEngine)
    }

    pub fn check_system<A>(self, permit: &SystemPermit<A>) -> Result<&A, LeaseError> {
        (permit.issuer == self).then_some(&permit.action).ok_or(LeaseError::WrongEngine)
    }

    /// Uses a permit up. Its lease goes on in the second, which covers sending what is made of it.
    pub fn spend<A: Action>(
        self,
        permit: Permit<A>,
        now: Moment,
    ) -> Result<(A, Permit<Request<'static>>), LeaseError> {
        let request = self.check(&permit, now)?.request().into_owned();
        Ok((permit.action, Permit::new(request, permit.lease, self)))
    }
}

//! The one place where requests are decided. No I/O, no clock, no runtime.

#[cfg(test)]
mod approval_tests;
mod approvals;
mod authorizer;
mod caller;
mod evaluator;
mod explain;
mod lease;
mod permit;
mod questions;
mod rate;
mod record;
mod session;
mod session_table;
mod sessions;
mod state;
#[cfg(test)]
pub mod tests;
mod turns;
mod verdict;

use std::sync::Arc;

pub use approvals::{Answer, Approvals};
pub use authorizer::Authorizer;
pub use caller::Caller;
pub use evaluator::Authority;
pub use explain::Explanation;
pub use lease::{LeaseCopy, LeaseError};
pub use permit::{Action, Permit, SystemPermit, SystemPermits, Verifier};
pub use questions::{Call, Question};
pub use record::{Cause, Record, SESSION_TARGET, Sink, Unrecorded};
pub use session::{NewSession, Session, SessionKind};
pub use sessions::{Minted, Sessions};
pub use verdict::{Denial, UuidSet};

use crate::policy::{Limits, Roles};
use session_table::SessionTable;
use state::State;

/// `app` makes the only one, and hands out its narrow handles.
pub struct Engine(Arc<State>);

impl Engine {
    pub fn new(limits: &Limits, roles: Roles, sink: Arc<dyn Sink>) -> Self {
        let (verifier, max_calls, roles) =
            (Verifier::unique(), limits.max_calls.get(), roles.into());
        let sessions = SessionTable::new(limits.max_sessions.get()).into();
        let (buckets, questions, turns, stand_ins) = Default::default();
        Self(
            State {
                verifier,
                max_calls,
                sink,
                roles,
                sessions,
                buckets,
                questions,
                turns,
                stand_ins,
            }
            .into(),
        )
    }

    pub fn authorizer(&self) -> Authorizer {
        Authorizer(Arc::clone(&self.0))
    }

    pub fn sessions(&self) -> Sessions {
        Sessions(Arc::clone(&self.0))
    }

    pub fn approvals(&self) -> Approvals {
        Approvals(Arc::clone(&self.0))
    }

    pub fn system_permits<A>(&self) -> SystemPermits<A> {
        SystemPermits::new(self.0.verifier)
    }

    pub fn verifier(&self) -> Verifier {
        self.0.verifier
    }
}

//! What the engine reports. No member can hold a caller's text.

use super::Session;
use crate::domain::{Code, EventId, Moment, Refusal};
use crate::policy::Effect;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub time: Moment,
    pub session: &'a Session,
    pub target: &'a str,
    pub action: &'a str,
    pub decision: Effect,
    pub rule: Option<&'a str>,
    pub code: Option<Code>,
    pub event_id: Option<EventId>,
}

impl<'a> Record<'a> {
    pub(super) fn new(
        session: &'a Session,
        target: &'a str,
        action: &'a str,
        time: Moment,
    ) -> Self {
        let decision = Effect::Allow;
        Self { time, session, target, action, decision, rule: None, code: None, event_id: None }
    }
}

pub trait Sink: Send + Sync {
    fn decided(&self, record: &Record<'_>) -> Result<(), Unrecorded>;

    /// What came of an allowed request. It is too late to refuse anything.
    fn ended(&self, record: &Record<'_>);
}

#[derive(Clone, Copy, Debug)]
pub struct Unrecorded;

impl From<Unrecorded> for Refusal {
    fn from(_: Unrecorded) -> Self {
        let message = "The audit trail cannot be written, so nothing was done. Tell your operator.";
        Self::new(Code::Internal, message).retryable(true)
    }
}

//! What the engine reports. No member can hold a caller's text, but for a host's name.

use super::caller::Caller;
use super::session::Session;
use crate::domain::{Code, EventId, HostPort, Moment, Refusal, SessionId};
use crate::policy::Effect;

/// The audit target of a session's own life: its start, its end, and use after its end.
pub const SESSION_TARGET: &str = "session";

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub time: Moment,
    pub session: &'a Session,
    /// The token's own session, if the token stood in for a turn of `session`.
    pub token_session: Option<&'a SessionId>,
    pub target: &'a str,
    pub action: &'a str,
    pub host: Option<&'a HostPort>,
    pub decision: Effect,
    pub rule: Option<&'a str>,
    pub code: Option<Code>,
    pub event_id: Option<EventId>,
    /// It is a denial, or of a request that only looks at what there is. A flood of these is summed.
    pub is_routine: bool,
}

impl<'a> Record<'a> {
    pub(super) fn new(
        session: &'a Session,
        target: &'a str,
        action: &'a str,
        time: Moment,
    ) -> Self {
        let (decision, (token_session, rule, code, event_id)) = (Effect::Allow, Default::default());
        Self {
            time,
            session,
            token_session,
            target,
            action,
            host: None,
            decision,
            rule,
            code,
            event_id,
            is_routine: false,
        }
    }

    pub(super) fn of(caller: &'a Caller, target: &'a str, action: &'a str, time: Moment) -> Self {
        let token_session = caller.token_session.as_ref().map(|own| &own.id);
        let host = caller.progress.host.get().map(Box::as_ref);
        Self { token_session, host, ..Self::new(caller.session(), target, action, time) }
    }
}

pub trait Sink: Send + Sync {
    fn decided(&self, record: &Record<'_>) -> Result<(), Unrecorded>;

    /// Records what came of an allowed request. It is too late to refuse anything.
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

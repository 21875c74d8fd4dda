//! What the engine reports. No member can hold a caller's text, but for a host's name, a trace's id,
//! and the arguments that the policy asks to have recorded.

use super::caller::Caller;
use super::evaluator::Authority;
use super::session::Session;
use super::verdict::Denial;
use crate::domain::{ApprovalId, Code, EventId, HostPort, Moment, Refusal, SessionId, lock};
use crate::policy::{Decision, Mismatch, Request};
use crate::protocol::JsonBuf;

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
    pub decision: Decision,
    pub rule: Option<&'a str>,
    pub code: Option<Code>,
    /// A denial has one.
    pub cause: Option<Cause<'a>>,
    pub event_id: Option<EventId>,
    /// It is the same on each record of one request.
    pub request: Option<u64>,
    pub trace: Option<&'a [u8; 16]>,
    pub arguments: Option<&'a JsonBuf>,
    pub approval: Option<ApprovalId>,
    /// Who or what answered a question, or ended it.
    pub by: Option<&'static str>,
    /// It is a denial, or of a request that only looks at what there is. A flood of these is summed.
    pub is_routine: bool,
}

/// Why a request was denied, in our own words and the policy's.
#[derive(Clone, Copy, Debug)]
pub struct Cause<'a> {
    pub reason: &'static str,
    pub argument: Option<&'a str>,
    pub nearest_rule: Option<&'a str>,
}

impl<'a> Cause<'a> {
    pub(super) fn plain(reason: &'static str) -> Self {
        Self { reason, argument: None, nearest_rule: None }
    }

    pub(super) fn of(
        denial: Denial<'a>,
        authority: &'a Authority<'_>,
        request: &Request<'_>,
    ) -> Self {
        let (reason, argument, nearest) = match denial {
            Denial::Forbidden(_) => ("deny_rule", None, None),
            Denial::Arguments(first, why) => {
                match authority.nearest_mismatch(request).unwrap_or((first, why)) {
                    (rule, Mismatch::Missing(name)) => ("missing_argument", Some(name), Some(rule)),
                    (rule, Mismatch::Outside(name)) => ("wrong_argument", Some(name), Some(rule)),
                    (rule, Mismatch::Unlisted(_)) => ("unlisted_argument", None, Some(rule)),
                }
            }
            Denial::UnsetVariable(_) => ("unset_variable", None, authority.nearest(request)),
            Denial::NoRule => ("no_rule", None, authority.nearest(request)),
        };
        Self { reason, argument, nearest_rule: nearest.map(|rule| rule.label.as_str()) }
    }
}

impl<'a> Record<'a> {
    pub(super) fn new(
        session: &'a Session,
        target: &'a str,
        action: &'a str,
        time: Moment,
    ) -> Self {
        Self {
            time,
            session,
            token_session: None,
            target,
            action,
            host: None,
            decision: Decision::Allow,
            rule: None,
            code: None,
            cause: None,
            event_id: None,
            request: None,
            trace: None,
            arguments: None,
            approval: None,
            by: None,
            is_routine: false,
        }
    }

    pub(super) fn of(caller: &'a Caller, target: &'a str, action: &'a str, time: Moment) -> Self {
        let progress = &caller.progress;
        Self {
            token_session: caller.token_session.as_ref().map(|own| &own.id),
            host: progress.host.get().map(Box::as_ref),
            request: Some(caller.number),
            trace: progress.trace.get().map(|it| &it.trace_id),
            arguments: progress.arguments.get().map(Box::as_ref),
            approval: *lock(&progress.approved),
            ..Self::new(caller.session(), target, action, time)
        }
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

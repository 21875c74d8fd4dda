//! The calls that a person has been asked about. An approval leaves the table when it is used.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::caller::{Asked, Caller};
use super::record::{Record, Sink};
use super::session::Session;
use crate::domain::{ApprovalId, Code, Moment, Refusal, random};
use crate::policy::{Decision, Fingerprint};
use crate::protocol::JsonBuf;

const MAX_WAITING_FOR_ONE: usize = 8;
/// Rejected ones count until they expire, so an agent cannot answer each rejection with a new question.
const MAX_FOR_ONE: usize = 32;
const MAX_BYTES_FOR_ONE: usize = 4 << 20;
const MAX_IN_ALL: usize = 1_024;
const MAX_BYTES_IN_ALL: usize = 16 << 20;

/// A call as it would be sent.
pub struct Call {
    /// It covers the call's secrets too.
    pub digest: [u8; 32],
    /// What the person is shown.
    pub shown: JsonBuf,
}

impl Call {
    pub fn too_large() -> Refusal {
        Refusal::new(
            Code::TooLarge,
            "A person must approve this call, and it is too large to show.",
        )
    }
}

#[derive(Debug)]
pub struct Question {
    pub id: ApprovalId,
    pub session: Arc<Session>,
    pub asked: Asked,
    pub arguments: JsonBuf,
    pub expires: Moment,
    /// Two calls are the same if they have the same one.
    digest: [u8; 32],
    rules: Fingerprint,
    /// The request that first asked it.
    request: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    Approved,
    Rejected,
}

#[derive(Default)]
pub(super) struct Questions(Vec<(Arc<Question>, Stage)>);

impl Question {
    pub(super) fn new(
        caller: &Caller,
        asked: Asked,
        call: Call,
        expires: Moment,
    ) -> Result<Self, Refusal> {
        let session = Arc::clone(caller.session());
        let named = format!("{:?}", (session.id.as_str(), &asked.target, &asked.action));
        let digest = Sha256::new_with_prefix(named).chain_update(call.digest).finalize().into();
        let (id, rules) = (ApprovalId(random()?), session.role().fingerprint);
        Ok(Self {
            id,
            session,
            asked,
            arguments: call.shown,
            expires,
            digest,
            rules,
            request: caller.number,
        })
    }

    /// Returns the record of an answer to it, or of its end.
    pub(super) fn record(&self, action: &'static str, by: &'static str, now: Moment) -> Record<'_> {
        Record {
            decision: if action == "approve" { Decision::Allow } else { Decision::Deny },
            rule: Some(&self.asked.rule),
            request: Some(self.request),
            approval: Some(self.id),
            by: Some(by),
            ..Record::new(&self.session, &self.asked.target, action, now)
        }
    }

    fn why_void(&self, now: Moment) -> Option<&'static str> {
        match self {
            _ if !self.session.is_live(now) => Some("session_end"),
            _ if self.session.role().fingerprint != self.rules => Some("reload"),
            _ => now.has_reached(self.expires).then_some("expiry"),
        }
    }
}

impl Questions {
    /// Removes those that have lapsed, and those for which `why` gives a cause.
    pub fn void(
        &mut self,
        sink: &dyn Sink,
        now: Moment,
        why: impl Fn(&Question) -> Option<&'static str>,
    ) {
        self.0.retain(|(question, stage)| {
            let by = question.why_void(now).or_else(|| why(question));
            if let Some(by) = by.filter(|_| *stage != Stage::Rejected) {
                sink.ended(&question.record("void", by, now));
            }
            by.is_none()
        });
    }

    pub fn same_as(&self, new: &Question) -> Option<ApprovalId> {
        self.0.iter().find(|(it, _)| it.digest == new.digest).map(|(it, _)| it.id)
    }

    pub fn check_room(&self, new: &Question) -> Result<(), Refusal> {
        let own = || self.0.iter().filter(|(it, _)| it.session.id == new.session.id);
        let bytes = |(it, _): &(Arc<Question>, Stage)| it.arguments.size();
        let size = new.arguments.size();
        if size > MAX_BYTES_FOR_ONE {
            return Err(Call::too_large());
        }
        let has_room = own().filter(|(_, stage)| *stage == Stage::Waiting).count()
            < MAX_WAITING_FOR_ONE
            && own().count() < MAX_FOR_ONE
            && own().map(bytes).sum::<usize>() + size <= MAX_BYTES_FOR_ONE
            && self.0.len() < MAX_IN_ALL
            && self.0.iter().map(bytes).sum::<usize>() + size <= MAX_BYTES_IN_ALL;
        let message = "A person must approve this call, and has been asked too much already. Wait for the answers.";
        has_room.then_some(()).ok_or(Refusal::new(Code::Overloaded, message))
    }

    pub fn add(&mut self, question: Arc<Question>) {
        self.0.push((question, Stage::Waiting));
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Arc<Question>> {
        self.0.iter().filter(|(_, stage)| *stage == Stage::Waiting).map(|(question, _)| question)
    }

    pub fn settle(&mut self, id: ApprovalId, answer: Stage) {
        self.0.iter_mut().filter(|(it, _)| it.id == id).for_each(|(_, stage)| *stage = answer);
    }

    /// Returns how far the question has come, and uses it up if it is approved.
    pub fn claim(&mut self, id: ApprovalId, now: Moment) -> Option<Stage> {
        let at = self.0.iter().position(|(it, _)| it.id == id && it.why_void(now).is_none())?;
        let stage = self.0.get(at)?.1;
        if stage == Stage::Approved {
            self.0.remove(at);
        }
        Some(stage)
    }
}

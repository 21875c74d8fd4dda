//! The handle that lists and answers questions. Whoever holds it speaks for the owner.

use std::sync::Arc;

use super::questions::{Question, Stage};
use super::state::State;
use crate::domain::{ApprovalId, Code, Moment, Refusal, lock};

#[derive(Clone)]
pub struct Approvals(pub(super) Arc<State>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Approve,
    Reject,
}

impl Answer {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Reject => "reject",
        }
    }
}

impl Approvals {
    /// Returns those that have no answer yet, oldest first.
    pub fn waiting(&self, now: Moment) -> Vec<Arc<Question>> {
        let mut all = lock(&self.0.questions);
        all.void(&*self.0.sink, now, |_| None);
        all.waiting().cloned().collect()
    }

    /// The first answer is final. `by` names the way in which it came.
    pub fn answer(
        &self,
        id: ApprovalId,
        answer: Answer,
        by: &'static str,
        now: Moment,
    ) -> Result<Arc<Question>, Refusal> {
        let mut all = lock(&self.0.questions);
        all.void(&*self.0.sink, now, |_| None);
        let question = all.waiting().find(|it| it.id == id).cloned();
        let question = question
            .ok_or(Refusal::new(Code::NotFound, "no call with that id waits for an answer"))?;
        let recorded = self.0.sink.decided(&question.record(answer.as_str(), by, now));
        // A rejection must work even when the audit trail does not.
        all.settle(
            id,
            if answer == Answer::Approve {
                recorded.map(|()| Stage::Approved)?
            } else {
                Stage::Rejected
            },
        );
        Ok(question)
    }

    /// Ends the questions that `is_meant` picks, and their approvals that have not been used.
    pub fn void(&self, by: &'static str, now: Moment, is_meant: impl Fn(&Question) -> bool) {
        lock(&self.0.questions).void(&*self.0.sink, now, |it| is_meant(it).then_some(by));
    }
}

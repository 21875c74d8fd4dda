//! The handle that authenticates and decides requests. Only the request pipeline holds it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::caller::{Asked, Caller};
use super::evaluator::Authority;
use super::lease::Lease;
use super::permit::{Action, Permit};
use super::questions::{Call, Question, Stage};
use super::record::{Cause, Record, SESSION_TARGET};
use super::session_table::Credential;
use super::state::State;
use crate::domain::{ApprovalId, Code, EventId, Moment, PublicKey, Refusal, Token, lock};
use crate::policy::{Decision, OVERVIEW, Request, Rule};

/// The rule that refused a request, why, and what its caller is told.
type Denied<'r> = (Option<&'r Rule>, Cause<'r>, Refusal);

pub struct Authorizer(pub(super) Arc<State>);

impl Authorizer {
    /// Turns a token into the caller of one request. It admits `spare` more than `max_calls`, so
    /// that a session at its limit can still cancel; all else must then pass [`Self::check_room`].
    pub fn authenticate(
        &self,
        token: &Token,
        spare: usize,
        now: Moment,
    ) -> Result<Caller, Refusal> {
        let Some(Credential { session, expires }) = lock(&self.0.sessions).find(token) else {
            let message = "This sidecar does not know the token. Ask your operator for a new one.";
            return Err(Refusal::new(Code::Unauthenticated, message));
        };
        if !session.takes_turns() {
            return self.admit(Caller::new(session, expires, None), spare, now);
        }
        let acting = lock(&self.0.turns).acting_session(&session);
        let mut caller = Caller::new(Arc::clone(&acting), acting.expires(), Some(acting.turn()));
        caller.token_session = (acting.id != session.id).then_some(session);
        self.admit(caller, spare, now)
    }

    /// The route must have seen a fresh signature by this key.
    pub fn authenticate_stand_in(&self, key: &PublicKey, now: Moment) -> Result<Caller, Refusal> {
        let Some(session) = lock(&self.0.stand_ins).get(key).cloned() else {
            let message = "This sidecar does not know the key. Read its stand_in_key_file again.";
            return Err(Refusal::new(Code::Unauthenticated, message));
        };
        let expires = now + session.ttl().0;
        self.admit(Caller::new(session, expires, None), 0, now)
    }

    pub fn has_stand_ins(&self) -> bool {
        !lock(&self.0.stand_ins).is_empty()
    }

    pub fn is_live_token(&self, token: &Token, now: Moment) -> bool {
        lock(&self.0.sessions).find(token).is_some_and(|Credential { session, expires }| {
            !session.has_ended() && (session.takes_turns() || !now.has_reached(expires))
        })
    }

    fn admit(&self, caller: Caller, spare: usize, now: Moment) -> Result<Caller, Refusal> {
        match caller.check_live(now).map_err(Refusal::from) {
            Ok(()) => self.check_room(&caller, spare, now).map(|()| caller),
            // It is recorded once, or whoever holds a revoked token could still fill the disk.
            Err(expired) if caller.session().state.dead_token_seen.swap(true, Relaxed) => {
                Err(expired)
            }
            Err(expired) => Err(self.refuse(&caller, SESSION_TARGET, "authenticate", expired, now)),
        }
    }

    pub fn check_room(&self, caller: &Caller, spare: usize, now: Moment) -> Result<(), Refusal> {
        let limit = self.0.max_calls;
        if caller.ahead < limit + spare {
            return Ok(());
        }
        let message =
            format!("A session may have {limit} calls in flight (max_calls). Wait for one to end.");
        let refusal = Refusal::new(Code::Overloaded, message);
        Err(self.refuse(caller, SESSION_TARGET, "authenticate", refusal, now))
    }

    /// Every [`Permit`] comes from here. A decision that cannot be recorded is a denial.
    pub fn authorize<A: Action>(
        &self,
        caller: &Caller,
        action: A,
        now: Moment,
    ) -> Result<Permit<A>, Refusal> {
        let request = action.request();
        let process =
            Some(caller.own_session()).filter(|it| it.is_process() && !action.needs_turn());
        let needs_turn = needs_turn(caller, &action, &request);
        let mut lease =
            Lease::new(caller.session(), caller.turn.filter(|_| needs_turn), process.cloned());
        lease.is_past_asks = !action.may_ask() || lock(&caller.progress.approved).is_some();
        let authority = caller.session().authority();
        let outcome = match check_live(caller, needs_turn, now) {
            Err(error) => Err((None, Cause::plain("not_live"), error)),
            Ok(()) => match authority.evaluate(&request) {
                Ok(_)
                    if !lease.is_past_asks && is_stopped(caller, &authority, &action, &request) =>
                {
                    let message = "A person must approve this, and cannot be asked by this route. Use the tool itself.";
                    return Err(Refusal::new(Code::Unsupported, message));
                }
                Ok(allowed) if action.is_metered() && request.operation != OVERVIEW => {
                    self.charge(caller, &allowed.rules, now)
                }
                Ok(allowed) => Ok(allowed.rules.first().copied()),
                Err(it) => Err((
                    it.rule(),
                    Cause::of(it, &authority, &request),
                    caller.session().refusal_for(it),
                )),
            },
        };

        let name = action.audit_name().filter(|_| outcome.is_ok() || !action.is_preliminary());
        let is_routine = request.operation == OVERVIEW;
        let record = Record {
            is_routine,
            ..Record::of(caller, &request.target, name.unwrap_or(request.operation), now)
        };
        let rule = outcome.map_err(|(rule, cause, refusal)| {
            self.deny(
                caller,
                Record { rule: rule.map(|it| &*it.label), cause: Some(cause), ..record },
                refusal,
            )
        })?;
        self.0.sink.decided(&Record { rule: rule.map(|it| &*it.label), ..record })?;
        caller.progress.was_allowed.store(true, Relaxed);
        caller.progress.has_acted.fetch_or(!is_routine, Relaxed);
        Ok(Permit::new(action, lease, self.0.verifier))
    }

    /// Returns the rule that decided.
    fn charge<'r>(
        &self,
        caller: &Caller,
        rules: &[&'r Rule],
        now: Moment,
    ) -> Result<Option<&'r Rule>, Denied<'r>> {
        let paid = &mut lock(&caller.progress.paid_rules);
        lock(&self.0.buckets).charge(rules, paid, now.steady).map_err(|(rule, wait)| {
            let message = "This role's rate is used up. Try again after retry_after_ms.";
            (
                Some(rule),
                Cause::plain("rate"),
                Refusal::new(Code::RateLimited, message).retry_after(wait),
            )
        })?;
        Ok(rules.first().copied())
    }

    /// Whether the action lacks only a person's approval. An earlier one of this request does not cover it.
    pub fn must_ask(&self, caller: &Caller, action: &impl Action, now: Moment) -> bool {
        let authority = caller.session().authority();
        if authority.role.asks.is_empty() || !action.may_ask() {
            return false;
        }
        let request = action.request();
        *lock(&caller.progress.approved) = None;
        check_live(caller, needs_turn(caller, action, &request), now).is_ok()
            && authority.allows(&request)
            && is_stopped(caller, &authority, action, &request)
    }

    /// Asks about the call that an `ask` has stopped. Returns its question, and that too if it is a new one.
    pub fn ask(
        &self,
        caller: &Caller,
        call: Call,
        expires: Moment,
        now: Moment,
    ) -> Result<(ApprovalId, Option<Arc<Question>>), Refusal> {
        let asked = lock(&caller.progress.asked).as_deref().cloned();
        let asked = asked
            .ok_or(Refusal::new(Code::Internal, "Nothing needs approval. Tell your operator."))?;
        let (new, mut all) =
            (Arc::new(Question::new(caller, asked, call, expires)?), lock(&self.0.questions));
        all.void(&*self.0.sink, now, |_| None);
        if let Some(id) = all.same_as(&new) {
            return Ok((id, None));
        }
        all.check_room(&new)?;
        let Asked { target, action, rule } = &new.asked;
        let record = Record::of(caller, target, action, now);
        self.0.sink.decided(&Record {
            decision: Decision::Ask,
            rule: Some(rule),
            approval: Some(new.id),
            ..record
        })?;
        all.add(Arc::clone(&new));
        Ok((new.id, Some(new)))
    }

    /// Uses the approval up for this request. Returns false while there is no answer.
    pub fn claim(&self, caller: &Caller, id: ApprovalId, now: Moment) -> Result<bool, Refusal> {
        caller.check_live(now)?;
        // An approval that comes after the turn is left for the next one.
        check_live(caller, !caller.session().is_process(), now)?;
        let refusal = match lock(&self.0.questions).claim(id, now) {
            Some(Stage::Waiting) => return Ok(false),
            Some(Stage::Approved) => {
                (*lock(&caller.progress.approved), *lock(&caller.progress.asked)) =
                    (Some(id), None);
                return Ok(true);
            }
            Some(Stage::Rejected) => Refusal::new(
                Code::ApprovalRejected,
                "A person rejected this call, and nothing was done. Do not ask for it again.",
            ),
            None => {
                let message = "The question is void, or an identical call used its approval. Nothing was done by this one. Repeating it asks again.";
                Refusal::new(Code::Denied, message).retryable(true)
            }
        };
        Err(Refusal { approval: Some(id), ..refusal })
    }

    /// Records that the call which an `ask` has stopped goes no further.
    pub fn refuse_unapproved(&self, caller: &Caller, refusal: Refusal, now: Moment) -> Refusal {
        let Some(asked) = lock(&caller.progress.asked).take() else { return refusal };
        let (rule, cause, approval) =
            (Some(&*asked.rule), Some(Cause::plain("not_approved")), refusal.approval);
        let record = Record::of(caller, &asked.target, &asked.action, now);
        self.deny(caller, Record { rule, cause, approval, ..record }, refusal)
    }

    /// Records an error as a denial, unless this request's end is on record already.
    pub fn refuse(
        &self,
        caller: &Caller,
        target: &str,
        action: &str,
        refusal: Refusal,
        now: Moment,
    ) -> Refusal {
        self.refuse_for(caller, (target, action), None, refusal, now)
    }

    /// The same. If the rules deny `request`, the record says why.
    pub fn refuse_for(
        &self,
        caller: &Caller,
        (target, action): (&str, &str),
        request: Option<&Request<'_>>,
        refusal: Refusal,
        now: Moment,
    ) -> Refusal {
        if caller.needs_approval() {
            return self.refuse_unapproved(caller, refusal, now);
        }
        if caller.progress.is_concluded.load(Relaxed) {
            return refusal;
        }
        let authority = caller.session().authority();
        let cause =
            request.and_then(|it| Some(Cause::of(authority.evaluate(it).err()?, &authority, it)));
        let cause = Some(cause.unwrap_or(Cause::plain("other")));
        self.deny(caller, Record { cause, ..Record::of(caller, target, action, now) }, refusal)
    }

    /// Like [`Self::refuse`], but the failure of a request that was allowed is no denial.
    pub fn conclude(&self, caller: &Caller, target: &str, refusal: Refusal, now: Moment) {
        if caller.needs_approval() || !caller.progress.was_allowed.load(Relaxed) {
            self.refuse(caller, target, "request", refusal, now);
        } else if !caller.progress.is_concluded.swap(true, Relaxed) {
            let record = Record::of(caller, target, "answer", now);
            let is_routine = !caller.progress.has_acted.load(Relaxed);
            self.0.sink.ended(&Record { code: Some(refusal.code), is_routine, ..record });
        }
    }

    fn deny(&self, caller: &Caller, record: Record<'_>, refusal: Refusal) -> Refusal {
        caller.progress.is_concluded.store(true, Relaxed);
        let record = Record {
            decision: Decision::Deny,
            code: Some(refusal.code),
            is_routine: true,
            ..record
        };
        // The request is refused either way, and the sink reports its own failure.
        let _ = self.0.sink.decided(&record);
        refusal
    }

    /// Records what came of an allowed event.
    pub fn published(
        &self,
        caller: &Caller,
        target: &str,
        event_id: EventId,
        failure: Option<Code>,
        now: Moment,
    ) {
        caller.progress.is_concluded.store(true, Relaxed);
        let record = Record::of(caller, target, "publish", now);
        self.0.sink.ended(&Record { event_id: Some(event_id), code: failure, ..record });
    }
}

fn needs_turn(caller: &Caller, action: &impl Action, request: &Request<'_>) -> bool {
    request.operation != OVERVIEW && (action.needs_turn() || !caller.session().is_process())
}

fn check_live(caller: &Caller, needs_turn: bool, now: Moment) -> Result<(), Refusal> {
    Ok(if needs_turn { caller.check_may_act(now) } else { caller.check_live(now) }?)
}

/// Notes what is to be asked, if an `ask` matches.
fn is_stopped(
    caller: &Caller,
    authority: &Authority<'_>,
    action: &impl Action,
    request: &Request<'_>,
) -> bool {
    let Some(ask) = authority.asking(request) else { return false };
    let action = action.asked_name().unwrap_or(request.operation).into();
    let asked = Asked { target: request.target.to_string(), action, rule: ask.label.clone() };
    *lock(&caller.progress.asked) = Some(asked.into());
    true
}

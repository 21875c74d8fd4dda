//! The handle that authenticates and decides requests. Only the request pipeline holds it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::caller::Caller;
use super::evaluator::Authority;
use super::lease::Lease;
use super::permit::{Action, Permit};
use super::record::{Record, SESSION_TARGET};
use super::session_table::Credential;
use super::state::State;
use crate::domain::{Code, EventId, Moment, PublicKey, Refusal, Token, lock};
use crate::policy::{Effect, OVERVIEW, Request, Rule};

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
        let needs_turn =
            request.operation != OVERVIEW && (process.is_none() || !caller.session().is_process());
        let lease =
            Lease::new(caller.session(), caller.turn.filter(|_| needs_turn), process.cloned());
        let authority = caller.session().authority();
        let (rule, result) =
            match if needs_turn { caller.check_may_act(now) } else { caller.check_live(now) } {
                Ok(()) => self.decide(caller, &authority, &request, action.is_metered(), now),
                Err(error) => (None, Err(error.into())),
            };

        let name = action.audit_name().filter(|_| result.is_ok() || !action.is_preliminary());
        let name = name.unwrap_or(request.operation);
        let rule = rule.map(|rule| rule.label.as_str());
        let is_routine = request.operation == OVERVIEW;
        let record = Record { rule, is_routine, ..Record::of(caller, &request.target, name, now) };
        result.map_err(|refusal| self.deny(caller, record, refusal))?;
        self.0.sink.decided(&record)?;
        caller.progress.was_allowed.store(true, Relaxed);
        caller.progress.has_acted.fetch_or(!is_routine, Relaxed);
        Ok(Permit::new(action, lease, self.0.verifier))
    }

    /// Returns the rule that decided, and the outcome.
    fn decide<'r>(
        &self,
        caller: &Caller,
        authority: &'r Authority<'_>,
        request: &Request<'_>,
        is_metered: bool,
        now: Moment,
    ) -> (Option<&'r Rule>, Result<(), Refusal>) {
        let is_overview = request.operation == OVERVIEW;
        let rules = match authority.evaluate(request) {
            Ok(allowed) => allowed.rules,
            Err(denial) => return (denial.rule(), Err(caller.session().refusal_for(denial))),
        };
        let paid = &mut lock(&caller.progress.paid_rules);
        if is_metered
            && !is_overview
            && let Err((rule, wait)) = lock(&self.0.buckets).charge(&rules, paid, now.steady)
        {
            let message = "This role's rate is used up. Try again after retry_after_ms.";
            return (Some(rule), Err(Refusal::new(Code::RateLimited, message).retry_after(wait)));
        }
        (rules.first().copied(), Ok(()))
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
        match caller.progress.is_concluded.load(Relaxed) {
            true => refusal,
            false => self.deny(caller, Record::of(caller, target, action, now), refusal),
        }
    }

    /// Like [`Self::refuse`], but the failure of a request that was allowed is no denial.
    pub fn conclude(&self, caller: &Caller, target: &str, refusal: Refusal, now: Moment) {
        if !caller.progress.was_allowed.load(Relaxed) {
            self.refuse(caller, target, "request", refusal, now);
        } else if !caller.progress.is_concluded.swap(true, Relaxed) {
            let record = Record::of(caller, target, "answer", now);
            let is_routine = !caller.progress.has_acted.load(Relaxed);
            self.0.sink.ended(&Record { code: Some(refusal.code), is_routine, ..record });
        }
    }

    fn deny(&self, caller: &Caller, record: Record<'_>, refusal: Refusal) -> Refusal {
        caller.progress.is_concluded.store(true, Relaxed);
        let record =
            Record { decision: Effect::Deny, code: Some(refusal.code), is_routine: true, ..record };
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

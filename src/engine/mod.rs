//! The one place where requests are decided. No I/O, no clock, no runtime.

mod action;
mod authority;
mod caller;
mod channel_rules;
mod memory_rules;
mod permit;
mod rate;
mod record;
mod rehearsal;
mod server_rules;
mod sessions;
#[cfg(test)]
mod tests;
mod turns;
mod verdict;

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

pub use action::{Action, OwnWork, Scope, Subject};
pub use authority::Authority;
pub use caller::Caller;
pub use channel_rules::Channels;
pub use permit::Permit;
pub use record::{Record, Sink, Unrecorded};
pub use rehearsal::Rehearsed;
pub use sessions::{Minted, NewSession, Session};

use crate::domain::{Code, EventId, Moment, PublicKey, Refusal, SessionId, Token, lock};
use crate::policy::{Ask, Effect, Limits, Roles};
use rate::Buckets;
use sessions::{Credential, Sessions};
use turns::ActiveTurns;
use verdict::Verdict;

/// The audit target of a session's own life: its start, its end, and use after its end.
pub const SESSION_TARGET: &str = "session";

pub struct Engine {
    sessions: Mutex<Sessions>,
    buckets: Mutex<Buckets>,
    floor: Mutex<ActiveTurns>,
    stand_ins: Mutex<HashMap<PublicKey, Arc<Session>>>,
    max_calls: usize,
    sink: Arc<dyn Sink>,
}

impl Engine {
    pub fn new(limits: &Limits, sink: Arc<dyn Sink>) -> Self {
        Self {
            sessions: Mutex::new(Sessions::new(limits.max_sessions.get())),
            buckets: Mutex::default(),
            floor: Mutex::default(),
            stand_ins: Mutex::default(),
            max_calls: limits.max_calls.get(),
            sink,
        }
    }

    /// Turns a token into the caller of one request.
    pub fn authenticate(&self, token: &Token, now: Moment) -> Result<Caller, Refusal> {
        self.authenticate_with_spare(token, 0, now)
    }

    /// Admits a few more than `max_calls`, so that a session at its limit can still cancel.
    /// Anything else must then pass [`Self::check_room`].
    pub fn authenticate_with_spare(
        &self,
        token: &Token,
        spare: usize,
        now: Moment,
    ) -> Result<Caller, Refusal> {
        let Some(Credential { session, expires }) = lock(&self.sessions).find(&token.hash()) else {
            let message = "This sidecar does not know the token. Ask your operator for a new one.";
            return Err(Refusal::new(Code::Unauthenticated, message));
        };
        let caller = match session.takes_turns {
            true => {
                let acting = lock(&self.floor).acting_for(session);
                let (expires, turn) = (acting.expires(), acting.turn.load(Ordering::Acquire));
                Caller::new(acting, expires, Some(turn))
            }
            false => Caller::new(session, expires, None),
        };
        self.let_in(caller, spare, now)
    }

    /// Makes a throwaway key a further credential of the session, for as long as that lasts.
    pub fn add_stand_in(&self, key: PublicKey, session: &Arc<Session>) {
        let mut all = lock(&self.stand_ins);
        all.retain(|_, earlier| earlier.standing != session.standing);
        all.insert(key, Arc::clone(session));
    }

    pub fn has_stand_ins(&self) -> bool {
        !lock(&self.stand_ins).is_empty()
    }

    /// For a door that has seen a fresh signature by this key.
    pub fn authenticate_stand_in(&self, key: &PublicKey, now: Moment) -> Result<Caller, Refusal> {
        let Some(session) = lock(&self.stand_ins).get(key).cloned() else {
            let message = "This sidecar does not know the key. Read its stand_in_key_file again.";
            return Err(Refusal::new(Code::Unauthenticated, message));
        };
        let expires = now + session.ttl().0;
        self.let_in(Caller::new(session, expires, None), 0, now)
    }

    fn let_in(&self, caller: Caller, spare: usize, now: Moment) -> Result<Caller, Refusal> {
        let refuse = |refusal| self.refuse(&caller, SESSION_TARGET, "authenticate", refusal, now);
        if let Err(expired) = caller.check_live(now) {
            // Recorded once, or whoever holds a revoked token could still fill the disk.
            let seen = caller.session().dead_token_seen.swap(true, Ordering::Relaxed);
            return Err(if seen { expired } else { refuse(expired) });
        }
        caller.check_calls(self.max_calls, spare).map_err(refuse)?;
        Ok(caller)
    }

    pub fn check_room(&self, caller: &Caller, now: Moment) -> Result<(), Refusal> {
        let refuse = |refusal| self.refuse(caller, SESSION_TARGET, "authenticate", refusal, now);
        caller.check_calls(self.max_calls, 0).map_err(refuse)
    }

    /// No match is a denial, `deny` beats `allow`, and a decision that cannot be recorded is one.
    pub fn authorize<A: Action>(
        &self,
        caller: &Caller,
        action: A,
        now: Moment,
    ) -> Result<Permit<A>, Refusal> {
        let (scope, holder) = (action.scope(), caller.session().authority());
        let (rule, result) = self.decide(caller, &holder, &scope, now);
        let mut record = Record::new(caller.session(), scope.target, scope.action, now);
        record.rule = rule;
        if let Err(refusal) = result {
            return Err(self.deny(caller, record, refusal));
        }
        self.sink.decided(&record)?;
        caller.note_allowed();
        Ok(Permit::new(action))
    }

    /// A permit for work that we do on our own account, which no caller can ask for.
    pub fn grant<A: OwnWork>(&self, action: A) -> Permit<A> {
        Permit::new(action)
    }

    fn decide<'c>(
        &self,
        caller: &Caller,
        holder: &'c Authority<'_>,
        scope: &Scope<'_>,
        now: Moment,
    ) -> (Option<&'c str>, Result<(), Refusal>) {
        let standing = match scope.subject {
            Subject::Server(Ask::Overview) => caller.check_live(now),
            _ => caller.check_may_act(now),
        };
        if let Err(refusal) = standing {
            return (None, Err(refusal));
        }
        let verdict = match scope.subject {
            Subject::Builtin { tool, channel } => {
                channel_rules::evaluate(holder, scope.target, tool, channel)
            }
            Subject::Memory { tool, slug } => {
                memory_rules::evaluate(holder, scope.target, tool, slug)
            }
            Subject::Server(ask) => server_rules::evaluate(holder, scope.target, ask),
        };
        let allowing = match verdict {
            Verdict::Allowed(rules) => rules,
            Verdict::Forbidden(rule, refusal) => return (Some(&rule.label), Err(refusal)),
            Verdict::NoMatch(refusal) => return (None, Err(refusal)),
        };
        if scope.metered {
            let mut paid = caller.paid_rules();
            let charge = lock(&self.buckets).charge(&allowing, &mut paid, now.steady);
            if let Err((rule, wait)) = charge {
                let message = "This role's rate is used up. Try again after retry_after_ms.";
                let refusal = Refusal::new(Code::RateLimited, message).retry_after(wait);
                return (Some(&rule.label), Err(refusal));
            }
        }
        (allowing.first().map(|rule| rule.label.as_str()), Ok(()))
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
        match caller.is_concluded() {
            true => refusal,
            false => self.deny(caller, Record::new(caller.session(), target, action, now), refusal),
        }
    }

    /// Like [`Self::refuse`], but the failure of a request that was allowed is no denial.
    pub fn conclude(
        &self,
        caller: &Caller,
        target: &str,
        refusal: Refusal,
        now: Moment,
    ) -> Refusal {
        if !caller.was_allowed() || caller.is_concluded() {
            return self.refuse(caller, target, "request", refusal, now);
        }
        caller.conclude();
        let record = Record::new(caller.session(), target, "answer", now);
        self.sink.ended(&Record { code: Some(refusal.code), ..record });
        refusal
    }

    fn deny(&self, caller: &Caller, record: Record<'_>, refusal: Refusal) -> Refusal {
        caller.conclude();
        // The request is refused either way, and the sink reports its own failure.
        let _ = self.sink.decided(&Record {
            decision: Effect::Deny,
            code: Some(refusal.code),
            ..record
        });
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
        caller.conclude();
        let record = Record::new(caller.session(), target, "publish", now);
        self.sink.ended(&Record { event_id: Some(event_id), code: failure, ..record });
    }

    pub fn mint(&self, new: NewSession, now: Moment) -> Result<Minted, Refusal> {
        self.admit(Session::start(new, false, now)?, now)
    }

    fn admit(&self, session: Arc<Session>, now: Moment) -> Result<Minted, Refusal> {
        let token = Token::generate()?;
        let mut sessions = lock(&self.sessions);
        sessions.make_room(now)?;
        self.sink.decided(&Record::new(&session, SESSION_TARGET, "mint", now))?;
        sessions.add(&session, token.hash(), now);
        Ok(Minted { session, token })
    }

    /// A further token, good for the session's whole `ttl`. Earlier ones keep their expiry.
    pub fn rotate(&self, session: &Arc<Session>, now: Moment) -> Result<Token, Refusal> {
        let token = Token::generate()?;
        lock(&self.sessions).rotate(session, token.hash(), now)?;
        Ok(token)
    }

    /// Ends a session at once. False if it was not live.
    pub fn revoke(&self, id: &SessionId, now: Moment) -> bool {
        let Some(session) = lock(&self.sessions).end(id, now) else { return false };
        // Revocation must work even when the audit trail does not.
        let _ = self.sink.decided(&Record::new(&session, SESSION_TARGET, "revoke", now));
        true
    }

    /// Gives each live session the new role of the same name. Ends those that it no longer fits.
    pub fn rebind(&self, roles: &Roles, now: Moment) {
        for session in self.live_sessions(now) {
            match roles.get(&session.role().name).filter(|role| role.admits(session.vars())) {
                Some(role) => session.set_role(Arc::clone(role)),
                None => _ = self.revoke(&session.id, now),
            }
        }
        lock(&self.buckets).keep_only(roles);
    }

    pub fn live_sessions(&self, now: Moment) -> Vec<Arc<Session>> {
        lock(&self.sessions).live(now)
    }
}

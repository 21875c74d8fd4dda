//! The handle that starts and ends sessions and their turns.

use std::sync::Arc;

use super::caller::Caller;
use super::questions::Question;
use super::record::{Record, SESSION_TARGET};
use super::session::{NewSession, Session};
use super::state::State;
use crate::domain::{Moment, PublicKey, Refusal, SessionId, Token, lock};
use crate::policy::Roles;

#[derive(Clone)]
pub struct Sessions(pub(super) Arc<State>);

#[derive(Debug)]
pub struct Minted {
    pub session: Arc<Session>,
    pub token: Token,
}

impl Sessions {
    /// Returns the roles that are in force.
    pub fn roles(&self) -> Roles {
        lock(&self.0.roles).clone()
    }

    pub fn mint(&self, new: NewSession, now: Moment) -> Result<Minted, Refusal> {
        let (session, token) = (Session::start(new, now)?, Token::generate()?);
        let mut table = lock(&self.0.sessions);
        table.make_room(now)?;
        self.0.sink.decided(&Record::new(&session, SESSION_TARGET, "mint", now))?;
        table.add(&session, token.hash(), now);
        Ok(Minted { session, token })
    }

    /// Returns a further token, good for the session's whole `ttl`. Earlier ones keep their expiry.
    pub fn rotate(&self, session: &Arc<Session>, now: Moment) -> Result<Token, Refusal> {
        let token = Token::generate()?;
        lock(&self.0.sessions).rotate(session, token.hash(), now)?;
        Ok(token)
    }

    /// Makes a throwaway key a further credential of the session, for as long as that lasts.
    pub fn add_stand_in(&self, key: PublicKey, session: &Arc<Session>) {
        let mut all = lock(&self.0.stand_ins);
        all.retain(|_, earlier| earlier.name() != session.name());
        all.insert(key, Arc::clone(session));
    }

    /// Ends a session at once. Returns false if it was not live.
    pub fn revoke(&self, id: &SessionId, now: Moment) -> bool {
        let Some(session) = lock(&self.0.sessions).end(id, now) else { return false };
        // Revocation must work even when the audit trail does not.
        let _ = self.0.sink.decided(&Record::new(&session, SESSION_TARGET, "revoke", now));
        true
    }

    /// Gives each live session the new role of the same name. Ends those that it no longer fits.
    pub fn rebind(&self, roles: Roles, now: Moment) {
        for session in self.live(now) {
            match roles.get(&session.role().name).filter(|role| role.admits(session.vars())) {
                Some(role) => session.set_role(Arc::clone(role)),
                None => _ = self.revoke(&session.id, now),
            }
        }
        lock(&self.0.buckets).keep_only(&roles);
        *lock(&self.0.roles) = roles;
        // A second reload could bring the old rules back.
        lock(&self.0.questions).void(&*self.0.sink, now, |_| None);
    }

    pub fn live(&self, now: Moment) -> Vec<Arc<Session>> {
        lock(&self.0.sessions).live(now)
    }

    /// Sets a variable that is unset, if the role takes the value. A session gets this once.
    pub fn settle(&self, session: &Session, name: &str, value: &str) {
        session.settle(name, value);
    }

    /// Renews the session's `ttl`. What an earlier turn left in flight gets nothing from it.
    pub fn begin_turn(&self, session: &Arc<Session>, now: Moment) {
        session.renew(now);
        lock(&self.0.turns).begin(session);
    }

    pub fn end_turn(&self, session: &Session) {
        lock(&self.0.turns).end(session);
    }

    /// Ends a turn that a person has stopped. What the session has asked for is then void.
    pub fn stop_turn(&self, session: &Session, now: Moment) {
        self.end_turn(session);
        let is_its = |it: &Question| (it.session.id == session.id).then_some("stop");
        lock(&self.0.questions).void(&*self.0.sink, now, is_its);
    }

    /// Returns a caller for what a wrapper itself reports or posts. Rules apply, but turns do not.
    pub fn on_behalf_of(&self, session: &Arc<Session>) -> Caller {
        Caller::new(Arc::clone(session), session.expires(), None)
    }
}

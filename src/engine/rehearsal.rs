//! Asking a throwaway engine what it would decide.

use std::sync::{Arc, Mutex};

use super::{Action, Engine, NewSession, Record, Scope, Sink, Subject, Unrecorded, server_rules};
use crate::domain::{Moment, Refusal, lock};
use crate::policy::{About, Ask, Effect, Limits, Question};

#[derive(Debug)]
pub struct Rehearsed {
    /// The rule that decided, if one did.
    pub rule: Option<String>,
    is_allowed: bool,
    /// Why each `allow` that nearly matched did not.
    pub near_misses: Vec<String>,
}

impl Rehearsed {
    pub fn decision(&self) -> Effect {
        if self.is_allowed { Effect::Allow } else { Effect::Deny }
    }
}

#[derive(Default)]
struct LastRule(Mutex<Option<String>>);

impl Sink for LastRule {
    fn decided(&self, record: &Record<'_>) -> Result<(), Unrecorded> {
        *lock(&self.0) = record.rule.map(str::to_owned);
        Ok(())
    }

    fn ended(&self, _: &Record<'_>) {}
}

/// No port takes a permit for this.
struct Pretend<'a>(Scope<'a>);

impl Action for Pretend<'_> {
    fn scope(&self) -> Scope<'_> {
        self.0
    }
}

impl Engine {
    /// One that records nothing, for commands that serve nobody.
    pub fn unattended() -> Self {
        Self::new(&Limits::default(), Arc::new(LastRule::default()))
    }

    pub fn dry_run(question: &Question, now: Moment) -> Result<Rehearsed, Refusal> {
        let Question { role, vars, target, about } = question;
        let last = Arc::new(LastRule::default());
        let engine = Self::new(&Limits::default(), Arc::clone(&last) as _);
        let new =
            NewSession { role: Arc::clone(role), vars: vars.clone(), ttl: None, standing: None };
        let caller = engine.authenticate(&engine.mint(new, now)?.token, now)?;
        let subject = match about {
            About::Builtin(tool, channel) => {
                let channel = channel.or_else(|| caller.channels(target, tool).sole());
                Subject::Builtin { tool, channel }
            }
            About::Memory(tool, slug) => Subject::Memory { tool, slug: slug.as_ref() },
            About::Call(kind, name, arguments) => {
                Subject::Server(Ask::Call(*kind, name, arguments))
            }
            About::Resource(uri) => Subject::Server(Ask::Resource(uri)),
        };
        let scope = Scope { target, action: "rehearsal", subject, metered: false };
        let is_allowed = engine.authorize(&caller, Pretend(scope), now).is_ok();
        let near_misses = match subject {
            Subject::Server(ask) => {
                server_rules::near_misses(&caller.session().authority(), target, ask)
            }
            Subject::Builtin { .. } | Subject::Memory { .. } => Vec::new(),
        };
        Ok(Rehearsed { rule: lock(&last.0).take(), is_allowed, near_misses })
    }
}

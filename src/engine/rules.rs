//! Matching a session's rules.

use std::collections::BTreeSet;

use super::{Scope, Session};
use crate::domain::{ChannelId, Code, Refusal};
use crate::policy::{ChannelPattern, Effect, Rule, Vars};

/// A rule and its index in the role.
pub(super) type Indexed<'r> = (usize, &'r Rule);

pub(super) enum Verdict<'r> {
    Allowed(Vec<Indexed<'r>>),
    Forbidden(&'r Rule),
    NoMatch,
}

/// A set of channels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Channels {
    Only(BTreeSet<ChannelId>),
    AllBut(BTreeSet<ChannelId>),
}

impl Channels {
    pub fn contains(&self, channel: &ChannelId) -> bool {
        match self {
            Self::Only(listed) => listed.contains(channel),
            Self::AllBut(listed) => !listed.contains(channel),
        }
    }

    /// The channel, if there is exactly one.
    pub fn sole(&self) -> Option<ChannelId> {
        match self {
            Self::Only(listed) if listed.len() == 1 => listed.first().copied(),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Only(listed) if listed.is_empty())
    }
}

pub(super) fn denial() -> Refusal {
    let message = "The policy does not allow this session to do that there. \
        GET /v1/session lists what it may do; ask your operator for more.";
    Refusal::new(Code::Denied, message)
}

pub(super) fn evaluate<'r>(session: &'r Session, scope: &Scope<'_>) -> Verdict<'r> {
    let Some(channel) = scope.channel else {
        let nowhere = channels(session, scope.target, scope.tool).is_empty();
        return if nowhere { Verdict::NoMatch } else { Verdict::Allowed(Vec::new()) };
    };
    let mut allowing = Vec::new();
    for (index, rule) in rules_for(session, scope.target, scope.tool) {
        if reach(rule, &session.vars).is_some_and(|listed| !listed.contains(&channel)) {
            continue;
        }
        match rule.effect {
            Effect::Allow => allowing.push((index, rule)),
            Effect::Deny => return Verdict::Forbidden(rule),
        }
    }
    if allowing.is_empty() { Verdict::NoMatch } else { Verdict::Allowed(allowing) }
}

pub(super) fn channels(session: &Session, target: &str, tool: &str) -> Channels {
    let union = |effect| {
        let rules = rules_for(session, target, tool).filter(|(_, rule)| rule.effect == effect);
        let reaches: Option<Vec<_>> = rules.map(|(_, rule)| reach(rule, &session.vars)).collect();
        reaches.map(|reaches| reaches.into_iter().flatten().collect::<BTreeSet<_>>())
    };
    match (union(Effect::Allow), union(Effect::Deny)) {
        (_, None) => Channels::Only(BTreeSet::new()),
        (None, Some(denied)) => Channels::AllBut(denied),
        (Some(allowed), Some(denied)) => Channels::Only(&allowed - &denied),
    }
}

pub(super) fn may_yet_allow(session: &Session, target: &str, tool: &str) -> bool {
    let rules = || rules_for(session, target, tool).map(|(_, rule)| rule);
    if !rules().any(|rule| uses_unset(rule, &session.vars)) {
        return !channels(session, target, tool).is_empty();
    }
    let denies_all = |rule: &Rule| rule.channels.contains(&ChannelPattern::Every);
    rules().any(|rule| rule.effect == Effect::Allow)
        && !rules().any(|rule| rule.effect == Effect::Deny && denies_all(rule))
}

fn rules_for<'r>(
    session: &'r Session,
    target: &str,
    tool: &str,
) -> impl Iterator<Item = Indexed<'r>> {
    let rules = session.role.rules.iter().enumerate();
    rules.filter(move |(_, rule)| rule.target == target && rule.tools.contains(&tool))
}

/// The channels that a rule matches in this session; `None` is all of them.
fn reach(rule: &Rule, vars: &Vars) -> Option<Vec<ChannelId>> {
    if uses_unset(rule, vars) {
        return (rule.effect == Effect::Allow).then(Vec::new);
    }
    let mut listed = Vec::new();
    for pattern in &rule.channels {
        match pattern {
            ChannelPattern::Every => return None,
            ChannelPattern::Exactly(channel) => listed.push(*channel),
            ChannelPattern::Variable(name) => listed.extend(channel_in(vars, name)),
        }
    }
    Some(listed)
}

fn uses_unset(rule: &Rule, vars: &Vars) -> bool {
    let is_unset = |name| channel_in(vars, name).is_none();
    rule.channels.iter().any(|one| matches!(one, ChannelPattern::Variable(name) if is_unset(name)))
}

fn channel_in(vars: &Vars, name: &str) -> Option<ChannelId> {
    vars.get(name)?.parse().ok()
}

//! Matching a session's rules for our own targets, which are granted by channel.

use std::collections::BTreeSet;

use super::Authority;
use super::verdict::{Verdict, denial};
use crate::domain::{ChannelId, Code, Refusal};
use crate::policy::{BuiltinRule, ChannelPattern, Coverage, Effect, Rule, Vars};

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

    /// Nothing if there is no end to them.
    pub fn listed(self) -> Option<Vec<ChannelId>> {
        match self {
            Self::Only(listed) => Some(listed.into_iter().collect()),
            Self::AllBut(_) => None,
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

pub(super) fn evaluate<'r>(
    holder: &'r Authority<'_>,
    target: &str,
    tool: &str,
    channel: Option<ChannelId>,
) -> Verdict<'r> {
    let Some(channel) = channel else { return evaluate_anywhere(holder, target, tool) };
    let mut allowing = Vec::new();
    for one in rules_for(holder, target, tool) {
        if one.reach(holder.vars).is_some_and(|listed| !listed.contains(&channel)) {
            continue;
        }
        match one.rule.effect {
            Effect::Allow => allowing.push(one.rule),
            Effect::Deny => return Verdict::Forbidden(one.rule, denial()),
        }
    }
    match allowing.is_empty() {
        true if channels(holder, target, tool).is_empty() => Verdict::NoMatch(nowhere(holder)),
        true => Verdict::NoMatch(denial()),
        false => Verdict::Allowed(allowing),
    }
}

/// The rules that pay are those that will match, whichever channel it turns out to be.
fn evaluate_anywhere<'r>(holder: &'r Authority<'_>, target: &str, tool: &str) -> Verdict<'r> {
    let allowed = channels(holder, target, tool);
    if allowed.is_empty() {
        return Verdict::NoMatch(nowhere(holder));
    }
    let is_certain = |one: &ForTool<'_>| match (one.reach(holder.vars), &allowed) {
        _ if one.rule.effect == Effect::Deny => false,
        (None, _) => true,
        (Some(listed), Channels::Only(all)) => all.iter().all(|one| listed.contains(one)),
        (Some(_), Channels::AllBut(_)) => false,
    };
    let certain = rules_for(holder, target, tool).filter(is_certain);
    Verdict::Allowed(certain.map(|one| one.rule).collect())
}

pub(super) fn nowhere(holder: &Authority<'_>) -> Refusal {
    let message = match (holder.role.unset(holder.vars).next(), holder.takes_turns) {
        (None, _) => return denial(),
        (Some(_), false) => "This session has no channel. Ask your operator to set its variables.",
        (Some(_), true) => {
            "This turn has no channel: a heartbeat names none, nor does a prompt that can be read \
            in two ways. To use this tool then, your operator must give it a rule in the policy \
            that lists channels by UUID, and not as a variable."
        }
    };
    Refusal::new(Code::Denied, message)
}

pub(super) fn channels(holder: &Authority<'_>, target: &str, tool: &str) -> Channels {
    let union = |effect| {
        let rules = rules_for(holder, target, tool).filter(|one| one.rule.effect == effect);
        let reaches: Option<Vec<_>> = rules.map(|one| one.reach(holder.vars)).collect();
        reaches.map(|reaches| reaches.into_iter().flatten().collect::<BTreeSet<_>>())
    };
    match (union(Effect::Allow), union(Effect::Deny)) {
        (_, None) => Channels::Only(BTreeSet::new()),
        (None, Some(denied)) => Channels::AllBut(denied),
        (Some(allowed), Some(denied)) => Channels::Only(&allowed - &denied),
    }
}

pub(super) fn may_yet_allow(holder: &Authority<'_>, target: &str, tool: &str) -> bool {
    let rules = || rules_for(holder, target, tool);
    if !rules().any(|one| uses_unset(one.channels, holder.vars)) {
        return !channels(holder, target, tool).is_empty();
    }
    let denies_all = |one: ForTool<'_>| {
        one.rule.effect == Effect::Deny && one.channels.contains(&ChannelPattern::Every)
    };
    rules().any(|one| one.rule.effect == Effect::Allow) && !rules().any(denies_all)
}

/// A rule that lists the tool in question.
struct ForTool<'r> {
    rule: &'r Rule,
    channels: &'r [ChannelPattern],
}

fn rules_for<'r>(
    holder: &'r Authority<'_>,
    target: &str,
    tool: &str,
) -> impl Iterator<Item = ForTool<'r>> {
    holder.role.rules_for_tool(target, tool).filter_map(move |rule| match &rule.coverage {
        Coverage::Builtin(BuiltinRule { tools, channels, .. })
            if tools.by_channel.contains(&tool) =>
        {
            Some(ForTool { rule, channels })
        }
        _ => None,
    })
}

impl ForTool<'_> {
    /// The channels that it matches in this session; `None` is all of them.
    fn reach(&self, vars: &Vars) -> Option<Vec<ChannelId>> {
        if uses_unset(self.channels, vars) {
            return (self.rule.effect == Effect::Allow).then(Vec::new);
        }
        let mut listed = Vec::new();
        for pattern in self.channels {
            match pattern {
                ChannelPattern::Every => return None,
                ChannelPattern::Exactly(channel) => listed.push(*channel),
                ChannelPattern::Variable(name) => listed.extend(channel_in(vars, name)),
            }
        }
        Some(listed)
    }
}

impl Authority<'_> {
    /// The channels in which the tool is allowed. Asking grants nothing, and leaves no record.
    pub fn channels(&self, target: &str, tool: &str) -> Channels {
        channels(self, target, tool)
    }
}

pub(super) fn uses_unset(channels: &[ChannelPattern], vars: &Vars) -> bool {
    let is_unset = |name| channel_in(vars, name).is_none();
    channels.iter().any(|one| matches!(one, ChannelPattern::Variable(name) if is_unset(name)))
}

fn channel_in(vars: &Vars, name: &str) -> Option<ChannelId> {
    vars.get(name)?.parse().ok()
}

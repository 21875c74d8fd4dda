//! Matching a session's rules for an MCP server.

use super::Authority;
use super::verdict::{Verdict, denial};
use crate::domain::{Code, Refusal};
use crate::policy::{
    Ask, CANONICAL_FORM, Callable, Coverage, Effect, Rule, ServerRule, is_canonical,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tense {
    Now,
    /// For lists: a variable that is unset may yet get the right value.
    MayYet,
}

pub(super) fn evaluate<'r>(holder: &'r Authority<'_>, target: &str, ask: Ask<'_>) -> Verdict<'r> {
    let tense = if matches!(ask, Ask::Overview) { Tense::MayYet } else { Tense::Now };
    evaluate_in(tense, holder, target, ask)
}

fn evaluate_in<'r>(
    tense: Tense,
    holder: &'r Authority<'_>,
    target: &str,
    ask: Ask<'_>,
) -> Verdict<'r> {
    let (mut allowing, mut mismatch, vars) = (Vec::new(), None, holder.vars);
    for (rule, covered) in holder.role.rules_for_ask(target, ask).filter_map(for_server) {
        match (rule.effect, tense) {
            (Effect::Allow, Tense::Now) | (Effect::Deny, Tense::MayYet)
                if covered.uses_unset(vars) => {}
            (Effect::Allow, _) => match covered.grants(ask, vars) {
                Ok(()) => allowing.push(rule),
                Err(why) => mismatch = mismatch.or(why),
            },
            (Effect::Deny, _) if covered.forbids(ask, vars) => {
                let by_value = covered
                    .arguments
                    .as_ref()
                    .map(|_| "The policy does not allow one of these values.");
                return Verdict::Forbidden(rule, by_value.map_or_else(denial, arguments_refused));
            }
            (Effect::Deny, _) => {}
        }
    }
    match (allowing.is_empty(), mismatch) {
        (false, _) => Verdict::Allowed(allowing),
        (true, mismatch) => Verdict::NoMatch(mismatch.map_or_else(denial, arguments_refused)),
    }
}

fn arguments_refused(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Code::Denied,
        format!("{why} Change the arguments, or ask your operator for more."),
    )
}

pub(super) fn near_misses(holder: &Authority<'_>, target: &str, ask: Ask<'_>) -> Vec<String> {
    let allows = rules_for(holder, target).filter(|(rule, _)| rule.effect == Effect::Allow);
    let miss = |(rule, covered): (&Rule, &ServerRule)| {
        Some(format!("`{}`: {}", rule.label, covered.grants(ask, holder.vars).err()??))
    };
    let is_misspelt = matches!(ask, Ask::Resource(uri) if !is_canonical(uri));
    let misspelt =
        is_misspelt.then(|| format!("The URI is not in canonical form: {CANONICAL_FORM}."));
    let is_above = holder.grants(target).any(|rule| rule.exceeds_ceiling(ask, holder.vars));
    let above = is_above
        .then(|| "The server's profile does not permit it, whatever the rules say.".to_owned());
    allows.filter_map(miss).chain(misspelt).chain(above).collect()
}

fn rules_for<'r>(
    holder: &'r Authority<'_>,
    target: &str,
) -> impl Iterator<Item = (&'r Rule, &'r ServerRule)> {
    holder.role.rules_for_target(target).filter_map(for_server)
}

fn for_server(rule: &Rule) -> Option<(&Rule, &ServerRule)> {
    match &rule.coverage {
        Coverage::Server(covered) => Some((rule, covered)),
        Coverage::Builtin(_) => None,
    }
}

/// Questions about what a server sends back. They grant nothing, and leave no record.
impl Authority<'_> {
    pub fn may(&self, target: &str, ask: Ask<'_>) -> bool {
        matches!(evaluate(self, target, ask), Verdict::Allowed(_))
    }

    /// Whether lists show it.
    pub fn may_yet(&self, target: &str, ask: Ask<'_>) -> bool {
        let is_always_listed = matches!(ask, Ask::Named(Callable::Tool, name) if self.grants(target).next().is_some_and(|rule| rule.always_lists(name)));
        is_always_listed
            || matches!(evaluate_in(Tense::MayYet, self, target, ask), Verdict::Allowed(_))
    }

    /// What its `allow` rules cover of a server.
    pub fn grants(&self, target: &str) -> impl Iterator<Item = &ServerRule> {
        let allows = rules_for(self, target).filter(|(rule, _)| rule.effect == Effect::Allow);
        allows.map(|(_, covered)| covered)
    }

    /// Whether the text is the policy's own, and so safe to record.
    pub fn role_names_tool(&self, target: &str, name: &str) -> bool {
        let rules = self.role.rules_for_tool(target, name).filter_map(for_server);
        let mut named = rules.flat_map(|(_, rule)| rule.names(Callable::Tool));
        named.any(|pattern| pattern.written.get_ref() == name)
    }
}

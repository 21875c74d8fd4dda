//! Matching a session's rules for the memory tools, which are granted by slug.

use super::Authority;
use super::channel_rules::uses_unset;
use super::verdict::{Verdict, denial};
use crate::domain::Slug;
use crate::policy::{BuiltinRule, Coverage, Effect, Rule, SlugPattern};

/// Without a slug: whether the tool is allowed for some.
pub(super) fn evaluate<'r>(
    holder: &'r Authority<'_>,
    target: &str,
    tool: &str,
    slug: Option<&Slug>,
) -> Verdict<'r> {
    let mut allowing = Vec::new();
    for (rule, covered) in rules_for(holder, target, tool) {
        let matches = |pattern: &SlugPattern| match slug {
            Some(slug) => pattern.matches(slug),
            None => rule.effect == Effect::Allow || pattern.is_every(),
        };
        match rule.effect {
            _ if !covered.slugs.iter().any(matches) => {}
            Effect::Allow if uses_unset(&covered.channels, holder.vars) => {}
            Effect::Allow => allowing.push(rule),
            Effect::Deny => return Verdict::Forbidden(rule, denial()),
        }
    }
    if allowing.is_empty() { Verdict::NoMatch(denial()) } else { Verdict::Allowed(allowing) }
}

fn rules_for<'r>(
    holder: &'r Authority<'_>,
    target: &str,
    tool: &str,
) -> impl Iterator<Item = (&'r Rule, &'r BuiltinRule)> {
    holder.role.rules_for_tool(target, tool).filter_map(move |rule| match &rule.coverage {
        Coverage::Builtin(covered) if covered.tools.by_slug.contains(&tool) => {
            Some((rule, covered))
        }
        _ => None,
    })
}

pub(super) fn may_yet_allow(holder: &Authority<'_>, target: &str, tool: &str) -> bool {
    holder.slugs(target, tool, Effect::Allow).next().is_some()
        && !holder.slugs(target, tool, Effect::Deny).any(SlugPattern::is_every)
}

/// Questions that grant nothing, and leave no record.
impl Authority<'_> {
    pub fn may_use_slug(&self, target: &str, tool: &str, slug: &Slug) -> bool {
        matches!(evaluate(self, target, tool, Some(slug)), Verdict::Allowed(_))
    }

    /// The slugs that its rules with this effect list for the tool.
    pub fn slugs(
        &self,
        target: &str,
        tool: &str,
        effect: Effect,
    ) -> impl Iterator<Item = &SlugPattern> {
        let rules = rules_for(self, target, tool).filter(move |(rule, _)| rule.effect == effect);
        rules.flat_map(|(_, covered)| &covered.slugs)
    }
}

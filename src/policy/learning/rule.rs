//! Learning is one more `allow` for each target, so every `deny`, `ask` and ceiling holds as it did.

use std::sync::Arc;

use toml::Spanned;

use crate::policy::budget::Budget;
use crate::policy::{
    Condition, Context, Effect, Fingerprint, MatchKind, OVERVIEW, Operation, Pattern,
    PatternSyntax, Rule, TargetSchema, Test, Vars,
};

/// It matches what some rule could be written for, so that whatever is let through can be suggested.
#[derive(Debug)]
struct Learnable(&'static dyn PatternSyntax);

impl Pattern for Learnable {
    fn matches(&self, value: &str, _: &Vars) -> bool {
        self.0.when_absent() == Some(value) || exact_entry(self.0, value).is_some()
    }

    fn matches_template(&self, _: &str, _: &Vars) -> bool {
        true
    }
}

pub fn rule_for(target: &Arc<TargetSchema>) -> Rule {
    let conditions = target.selectors.iter().filter_map(|selector| {
        let MatchKind::Patterns(syntax) = selector.kind else { return None };
        Some(Condition::new(
            selector,
            Test::Patterns(vec![(Spanned::new(0..0, "*".into()), Box::new(Learnable(syntax)))]),
        ))
    });
    Rule {
        label: "--learn".into(),
        fingerprint: Fingerprint::of_all(std::iter::empty()),
        effect: Effect::Allow,
        target: Arc::clone(target),
        operations: target
            .operations
            .iter()
            .copied()
            .chain([Operation { name: OVERVIEW, attributes: &[] }])
            .collect(),
        conditions: conditions.collect(),
        rate: None,
        is_learned: true,
    }
}

/// Runs the work as if for an `allow` of a role that has no variables.
pub(super) fn in_an_allow<T>(work: impl FnOnce(Context<'_>) -> T) -> T {
    work(Context {
        effect: Effect::Allow,
        asks: false,
        vars: &Default::default(),
        budget: &Budget::default(),
    })
}

/// Returns the syntax's entry for a value, if the policy's own parser and matcher agree with it.
pub fn exact_entry(syntax: &dyn PatternSyntax, value: &str) -> Option<String> {
    let entry = Spanned::new(0..0, syntax.entry_for(value)?);
    let pattern = in_an_allow(|context| syntax.parse(&entry, context)).ok()?;
    pattern.matches(value, &Vars::new()).then(|| entry.into_inner())
}

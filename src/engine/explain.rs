//! A verdict in words, for `explain` and `[[tests]]`.

use super::evaluator::Authority;
use crate::policy::{Condition, Decision, Effect, MatchKind, Request, Rule};

#[derive(Debug)]
pub struct Explanation {
    pub decision: Decision,
    /// The rule that decided, if one did.
    pub rule: Option<String>,
    /// Why each `allow` that nearly matched did not.
    pub near_misses: Vec<String>,
}

impl Authority<'_> {
    pub fn explain(&self, request: &Request<'_>) -> Explanation {
        let (decision, rule) = match self.evaluate(request) {
            Ok(_) if let Some(ask) = self.asking(request) => (Decision::Ask, Some(ask)),
            Ok(allowed) => (Decision::Allow, allowed.rules.first().copied()),
            Err(denial) => {
                (Decision::Deny, denial.rule().or_else(|| self.denying_everywhere(request)))
            }
        };
        let rules = || self.role.rules_for(&request.target);
        let mut near_misses = Vec::new();
        for selector in rules().take(1).flat_map(|rule| rule.target.selectors) {
            if let MatchKind::Patterns(syntax) = selector.kind {
                let value = request.text(selector.attribute);
                near_misses.extend(value.and_then(|value| syntax.objection(value)));
            }
        }
        if let Some(ceiling) = self.exceeded_ceiling(request) {
            near_misses.push(ceiling.objection().into());
        } else {
            near_misses.extend(rules().filter_map(|rule| {
                Some(format!("`{}`: {}", rule.label, rule.check(request, self.vars).err()??))
            }));
        }
        Explanation { decision, rule: rule.map(|rule| rule.label.clone()), near_misses }
    }

    /// Returns a `deny` of the keyed operation that matches whichever UUID the request turns out to have.
    fn denying_everywhere(&self, request: &Request<'_>) -> Option<&Rule> {
        let (attribute, _) = request.uuid()?;
        self.role.candidates(request).find(|it| {
            it.effect == Effect::Deny
                && it.target.keyed.is_some_and(|keyed| keyed.name == request.operation)
                && it.condition(attribute).is_none_or(Condition::lists_everything)
                && it.check(request, self.vars).is_ok()
        })
    }
}

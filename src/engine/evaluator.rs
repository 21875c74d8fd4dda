//! The one evaluator. Decisions, lists, `explain`, `[[tests]]` and `/v1/session` all ask it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::verdict::{Allowed, Denial, UuidSet, Verdict};
use crate::domain::Uuid;
use crate::policy::{
    Attribute, Ceiling, Condition, Effect, MatchKind, Mismatch, OVERVIEW, Request, Role, Rule,
    Test, Vars,
};

/// A role and the values of its variables. Asking it grants nothing, and leaves no record.
pub struct Authority<'a> {
    pub role: Arc<Role>,
    pub vars: &'a Vars,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Decision,
    /// A variable that is unset may yet get the right value.
    Listing,
}

impl Authority<'_> {
    /// No match is a denial, and a `deny` beats any `allow`.
    pub fn evaluate(&self, request: &Request<'_>) -> Verdict<'_> {
        let is_overview = request.operation == OVERVIEW;
        let mode = if is_overview { Mode::Listing } else { Mode::Decision };
        let mut allowed = self.evaluate_in(mode, request)?;
        for further in &request.also {
            let mut more = self.evaluate(further)?.rules;
            more.retain(|new| !allowed.rules.iter().any(|known| std::ptr::eq(*known, *new)));
            allowed.rules.extend(more);
        }
        Ok(allowed)
    }

    pub fn allows(&self, request: &Request<'_>) -> bool {
        self.evaluate(request).is_ok()
    }

    /// Returns an `ask` that matches the request, or one of its further ones. It has a say only
    /// in what [`Self::evaluate`] allows.
    pub fn asking(&self, request: &Request<'_>) -> Option<&Rule> {
        let fires = |ask: &Rule, one: &Request<'_>| {
            let is_spared =
                ask.target.selectors.iter().any(|it| match (&it.kind, one.text(it.attribute)) {
                    (MatchKind::Patterns(syntax), Some(value)) => syntax.is_never_asked(value),
                    _ => false,
                });
            !is_spared && ask.check(one, self.vars).is_ok() && self.may_concern(ask, one)
        };
        let mut all = [request].into_iter().chain(&request.also);
        all.find_map(|one| self.role.ask_candidates(one).find(|ask| fires(ask, one)))
    }

    /// A request with an open UUID concerns an `ask` that lists any of those that are allowed.
    fn may_concern(&self, ask: &Rule, request: &Request<'_>) -> bool {
        let Some((attribute, None)) = request.uuid() else { return true };
        let (allowed, listed) = (self.allowed_uuids(request), ask.condition(attribute));
        listed
            .and_then(|it| it.uuids(self.vars))
            .is_none_or(|all| all.iter().any(|it| allowed.contains(it)))
    }

    /// Returns the `allow` that came closest to a request that none allows.
    pub(super) fn nearest(&self, request: &Request<'_>) -> Option<&Rule> {
        let is_allow = |rule: &&Rule| rule.effect == Effect::Allow;
        let candidates = self.role.candidates(request).filter(is_allow);
        let closest = candidates.min_by_key(|it| Reverse(it.closeness(request, self.vars)));
        closest.or_else(|| {
            self.role.candidates(&Request::new(&request.target, OVERVIEW)).find(is_allow)
        })
    }

    /// Returns the closest `allow` that only the request's arguments keep from matching, and why.
    pub(super) fn nearest_mismatch(&self, request: &Request<'_>) -> Option<(&Rule, Mismatch<'_>)> {
        let allows = self
            .role
            .candidates(request)
            .filter(|rule| rule.effect == Effect::Allow && self.is_in_force(rule, Mode::Decision));
        let missed = allows.filter_map(|rule| Some((rule, rule.check(request, self.vars).err()??)));
        missed.min_by_key(|(rule, _)| Reverse(rule.closeness(request, self.vars)))
    }

    /// Whether lists show what the request asks for.
    pub fn lists(&self, request: &Request<'_>) -> bool {
        self.evaluate_in(Mode::Listing, request).is_ok()
    }

    /// Returns the values that are allowed for the request's open UUID.
    pub fn allowed_uuids(&self, request: &Request<'_>) -> UuidSet {
        self.evaluate(request).map_or(UuidSet::EMPTY, |allowed| allowed.uuids)
    }

    fn evaluate_in(&self, mode: Mode, request: &Request<'_>) -> Verdict<'_> {
        let open = request.uuid().filter(|(_, given)| given.is_none()).map(|(name, _)| name);
        let (mut allows, mut denies, mut mismatch) = (Vec::new(), Vec::new(), None);
        for rule in self.role.candidates(request).filter(|rule| self.is_in_force(rule, mode)) {
            match (rule.effect, rule.check(request, self.vars)) {
                (Effect::Allow, Ok(())) => allows.push(rule),
                (Effect::Allow, Err(why)) => mismatch = mismatch.or(why.map(|it| (rule, it))),
                (Effect::Deny, Ok(())) if open.is_some() => denies.push(rule),
                (Effect::Deny, Ok(())) => return Err(Denial::Forbidden(rule)),
                (Effect::Deny, Err(_)) => {}
            }
        }
        if self.exceeded_ceiling(request).is_some() {
            return Err(Denial::NoRule);
        }
        let uuids = match open {
            _ if allows.is_empty() => UuidSet::EMPTY,
            Some(attribute) => self.narrow(mode, attribute, &mut allows, &denies),
            None => UuidSet::ALL,
        };
        match (uuids.is_empty(), mismatch) {
            (false, _) => Ok(Allowed { rules: allows, uuids }),
            (true, Some((rule, mismatch))) => Err(Denial::Arguments(rule, mismatch)),
            (true, None) => Err(self.why_no_rule(request)),
        }
    }

    /// While a variable is unset, an `allow` that uses it matches nothing, and a `deny` takes it
    /// for any value. Lists hope for the best instead.
    fn is_in_force(&self, rule: &Rule, mode: Mode) -> bool {
        let mut unset = rule.conditions.iter().filter(|one| one.uses_unset(self.vars));
        match (rule.effect, mode) {
            (Effect::Allow, Mode::Decision) => unset.next().is_none(),
            // Such a list may also hold `*`, so `narrow` judges it.
            (Effect::Deny, Mode::Listing) => unset.all(|one| matches!(one.test, Test::Uuids(_))),
            (Effect::Allow, Mode::Listing) | (Effect::Deny, Mode::Decision) => true,
        }
    }

    pub(super) fn exceeded_ceiling(&self, request: &Request<'_>) -> Option<&dyn Ceiling> {
        let ceiling = self.role.candidates(request).next()?.target.ceiling.as_deref()?;
        (!ceiling.permits(request, self.vars)).then_some(ceiling)
    }

    /// Returns the UUIDs that the rules leave, and keeps only the `allow`s that cover them all.
    fn narrow<'r>(
        &self,
        mode: Mode,
        attribute: &str,
        allows: &mut Vec<&'r Rule>,
        denies: &[&'r Rule],
    ) -> UuidSet {
        let condition = |rule: &&'r Rule| rule.condition(attribute);
        let mut conditions = allows.iter().chain(denies).filter_map(condition);
        if mode == Mode::Listing && conditions.any(|one| one.uses_unset(self.vars)) {
            let denies_all = |rule| condition(rule).is_none_or(Condition::lists_everything);
            return if denies.iter().any(denies_all) { UuidSet::EMPTY } else { UuidSet::ALL };
        }
        // `None` is every UUID.
        let union = |rules: &[&'r Rule]| -> Option<BTreeSet<Uuid>> {
            let lists = rules.iter().map(|rule| condition(rule)?.uuids(self.vars));
            Some(lists.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
        };
        let left = match (union(allows), union(denies)) {
            (_, None) => UuidSet::EMPTY,
            (None, Some(denied)) => UuidSet::AllBut(denied),
            (Some(allowed), Some(denied)) => UuidSet::Only(&allowed - &denied),
        };
        allows.retain(|rule| match (union(&[rule]), &left) {
            (None, _) => true,
            (Some(covered), UuidSet::Only(left)) => left.is_subset(&covered),
            (Some(_), UuidSet::AllBut(_)) => false,
        });
        left
    }

    fn why_no_rule(&self, request: &Request<'_>) -> Denial<'_> {
        match request.uuid().filter(|_| self.role.unset(self.vars).next().is_some()) {
            Some((attribute, None)) => Denial::UnsetVariable(attribute),
            Some((attribute, Some(_))) => {
                let anywhere = request.clone().with(attribute, Attribute::Uuid(None));
                self.evaluate(&anywhere).err().unwrap_or(Denial::NoRule)
            }
            None => Denial::NoRule,
        }
    }
}

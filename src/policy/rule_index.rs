//! Which of a role's rules can bear on a request, so that a decision does not read all the others.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
};

use super::{Effect, OVERVIEW, Operation, Request, Rule, matching::MAX_NAME_LEN};
use crate::domain::text::fold_case;

/// For each target, an entry for each operation that some rule covers.
#[derive(Debug, Default)]
pub struct RuleIndex(BTreeMap<String, Vec<Entry>>);

/// Positions of rules. Each list is in the role's order.
#[derive(Debug, Default)]
struct Entry {
    operation: &'static str,
    /// The operation's first attribute.
    attribute: &'static str,
    all: Vec<usize>,
    /// The rules that list only exact values of the attribute. Case is folded, as in a `deny`.
    by_name: HashMap<String, Vec<usize>>,
    others: Vec<usize>,
}

impl RuleIndex {
    pub fn of(rules: &[Rule]) -> Self {
        let mut index = Self::default();
        for (position, rule) in rules.iter().enumerate() {
            let entries = index.0.entry(rule.target.name.clone()).or_default();
            for &Operation { name: operation, attributes } in &rule.operations {
                let attribute = attributes.first().copied().unwrap_or_default();
                if entries.iter().all(|entry| entry.operation != operation) {
                    entries.push(Entry { operation, attribute, ..Entry::default() });
                }
                let matching = entries.iter_mut().filter(|entry| entry.operation == operation);
                matching.for_each(|entry| entry.add(position, rule));
            }
        }
        index
    }

    /// Returns the positions, in order, of at least all the rules that could match.
    pub fn candidates(&self, request: &Request<'_>) -> impl Iterator<Item = usize> + use<'_> {
        let mut entries = self.0.get(&*request.target).into_iter().flatten();
        let entry = entries.find(|entry| entry.operation == request.operation);
        let (first, second) = entry.map(|entry| entry.lists_for(request)).unwrap_or_default();
        let (mut first, mut second) = (first.iter().peekable(), second.iter().peekable());
        std::iter::from_fn(move || {
            let from_first = first.next_if(|one| second.peek().is_none_or(|other| *one < *other));
            from_first.or_else(|| second.next()).copied()
        })
    }
}

impl Entry {
    fn add(&mut self, position: usize, rule: &Rule) {
        // The first `allow` is enough for an overview, and a role's `allow`s come before its `deny`s.
        let is_needless =
            self.operation == OVERVIEW && rule.effect == Effect::Allow && !self.all.is_empty();
        if is_needless || self.all.last() == Some(&position) {
            return;
        }
        self.all.push(position);
        let patterns = rule.patterns(self.attribute);
        if patterns.is_empty() || !patterns.iter().all(|(_, pattern)| pattern.is_exact()) {
            return self.others.push(position);
        }
        for (name, _) in patterns {
            let positions = self.by_name.entry(fold_case(name.get_ref())).or_default();
            positions.extend((positions.last() != Some(&position)).then_some(position));
        }
    }

    fn lists_for(&self, request: &Request<'_>) -> (&[usize], &[usize]) {
        // A longer name is not folded, since that could take long.
        let name = request.text(self.attribute).filter(|name| name.len() <= MAX_NAME_LEN);
        let Some(name) = name.filter(|_| !self.by_name.is_empty()) else { return (&self.all, &[]) };
        let is_folded = name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
        let name: Cow<'_, str> = if is_folded { name.into() } else { fold_case(name).into() };
        (self.by_name.get(&*name).map_or(&[], Vec::as_slice), &self.others)
    }
}

//! Which of a role's rules can bear on a request, so that a decision does not read all the others.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{Effect, OVERVIEW, Operation, Request, Rule, matching::MAX_NAME_LEN};
use crate::domain::text::fold_case;

/// An entry for each operation of a target that some rule covers, sorted by those two.
#[derive(Debug, Default)]
pub struct RuleIndex(Box<[Entry]>);

/// Positions of rules. Each list is in the role's order.
#[derive(Debug, Default)]
struct Entry {
    target: String,
    operation: &'static str,
    /// The operation's first attribute.
    attribute: &'static str,
    all: Vec<usize>,
    /// The rules that list only exact values of the attribute, sorted by a hash of each value.
    /// Case is folded, as in a `deny`. Two values with one hash only add a candidate.
    by_name: Vec<(u64, usize)>,
    others: Vec<usize>,
}

impl RuleIndex {
    pub fn of(rules: &[Rule]) -> Self {
        let mut entries = BTreeMap::new();
        for (position, rule) in rules.iter().enumerate() {
            let target = &rule.target.name;
            for &Operation { name: operation, attributes } in &rule.operations {
                let attribute = attributes.first().copied().unwrap_or_default();
                let new =
                    || Entry { target: target.clone(), operation, attribute, ..Entry::default() };
                entries.entry((target, operation)).or_insert_with(new).add(position, rule);
            }
        }
        for entry in entries.values_mut() {
            entry.by_name.sort_unstable();
            entry.by_name.dedup();
        }
        Self(entries.into_values().collect())
    }

    /// Returns the positions, in order, of at least all the rules that could match.
    pub fn candidates(&self, request: &Request<'_>) -> impl Iterator<Item = usize> + use<'_> {
        let key = (&*request.target, request.operation);
        let found = self.0.binary_search_by_key(&key, |entry| (&entry.target, entry.operation));
        let entry = found.ok().and_then(|at| self.0.get(at));
        let (first, second) = entry.map(|entry| entry.lists_for(request)).unwrap_or_default();
        let mut first = first.iter().map(|(_, position)| position).peekable();
        let mut second = second.iter().peekable();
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
        self.by_name.extend(patterns.iter().map(|(name, _)| (hash_of(name.get_ref()), position)));
    }

    fn lists_for(&self, request: &Request<'_>) -> (&[(u64, usize)], &[usize]) {
        // A longer name is not folded, since that could take long.
        let name = request.text(self.attribute).filter(|name| name.len() <= MAX_NAME_LEN);
        let Some(name) = name.filter(|_| !self.by_name.is_empty()) else { return (&[], &self.all) };
        let hash = hash_of(name);
        let later = self.by_name.split_at(self.by_name.partition_point(|it| it.0 < hash)).1;
        (later.split_at(later.iter().take_while(|it| it.0 == hash).count()).0, &self.others)
    }
}

fn hash_of(name: &str) -> u64 {
    let is_folded = name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    let name: Cow<'_, str> = if is_folded { name.into() } else { fold_case(name).into() };
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

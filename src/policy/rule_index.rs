//! Which of a role's rules can bear on a request, so that a decision does not read all the others.

use std::collections::HashMap;

use super::server_rule::LONGEST_NAME;
use super::{Ask, Callable, Coverage, Effect, Rule};
use crate::domain::text::fold_case;

/// By target.
#[derive(Debug, Default)]
pub(super) struct RuleIndex(HashMap<String, Places>);

/// Each list is in the role's order.
#[derive(Debug, Default)]
struct Places {
    all: Vec<usize>,
    /// The rules that name a tool exactly. Its case is folded, as a `deny` folds it.
    by_tool: HashMap<String, Vec<usize>>,
    /// Those with a wildcard, and those that cover the whole target.
    any_tool: Vec<usize>,
    /// Those that list resources, or cover the whole target.
    resources: Vec<usize>,
    /// The first `allow`, which is enough to open a server, and each `deny` that closes it.
    overview: Vec<usize>,
}

impl RuleIndex {
    pub fn of(rules: &[Rule]) -> Self {
        let mut index = Self::default();
        for (place, rule) in rules.iter().enumerate() {
            index.0.entry(rule.target.clone()).or_default().add(place, rule);
        }
        index
    }

    pub fn for_target(&self, target: &str) -> impl Iterator<Item = usize> + use<'_> {
        in_order(self.0.get(target).map_or(&[], |places| &places.all), &[])
    }

    pub fn for_tool(&self, target: &str, tool: &str) -> impl Iterator<Item = usize> + use<'_> {
        let (exact, any) =
            self.0.get(target).map(|places| places.for_tool(tool)).unwrap_or_default();
        in_order(exact, any)
    }

    pub fn for_ask(&self, target: &str, ask: Ask<'_>) -> impl Iterator<Item = usize> + use<'_> {
        let lists = self.0.get(target).map(|places| match ask {
            Ask::Named(Callable::Tool, tool) | Ask::Call(Callable::Tool, tool, _) => {
                places.for_tool(tool)
            }
            Ask::Resource(_) | Ask::Template(_) => (&*places.resources, &[][..]),
            Ask::Overview => (&*places.overview, &[][..]),
            Ask::Named(..) | Ask::Call(..) | Ask::Draft(..) => (&*places.all, &[][..]),
        });
        let (first, second) = lists.unwrap_or_default();
        in_order(first, second)
    }
}

impl Places {
    fn add(&mut self, place: usize, rule: &Rule) {
        let (names, is_whole, has_resources): (Vec<&str>, _, _) = match &rule.coverage {
            Coverage::Builtin(covered) => (covered.tools.all().collect(), false, false),
            Coverage::Server(covered) => {
                let names = covered.tools.iter().map(|name| name.written.get_ref().as_str());
                (names.collect(), covered.lists_nothing(), !covered.resources.is_empty())
            }
        };
        let names: Vec<String> = names.into_iter().map(fold_case).collect();
        if is_whole || names.iter().any(|name| name.contains(['*', '?'])) {
            self.any_tool.push(place);
        } else {
            for name in names {
                let places = self.by_tool.entry(name).or_default();
                places.extend((places.last() != Some(&place)).then_some(place));
            }
        }
        self.resources.extend((is_whole || has_resources).then_some(place));
        // A role's `allow` rules come before its `deny` rules.
        self.overview.extend(
            (is_whole || (rule.effect == Effect::Allow && self.all.is_empty())).then_some(place),
        );
        self.all.push(place);
    }

    fn for_tool(&self, tool: &str) -> (&[usize], &[usize]) {
        let is_folded = tool.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
        let exact = match is_folded {
            true => self.by_tool.get(tool),
            // No rule matches a longer name, and folding one could take long.
            false if tool.len() > LONGEST_NAME => None,
            false => self.by_tool.get(&fold_case(tool)),
        };
        (exact.map_or(&[], Vec::as_slice), &self.any_tool)
    }
}

fn in_order<'a>(first: &'a [usize], second: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    let (mut first, mut second) =
        (first.iter().copied().peekable(), second.iter().copied().peekable());
    std::iter::from_fn(move || {
        let from_first = first.next_if(|one| second.peek().is_none_or(|other| one < other));
        from_first.or_else(|| second.next())
    })
}

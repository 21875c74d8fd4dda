//! Rules for what a server was asked under `--learn`.

use std::collections::{BTreeMap, BTreeSet};

use super::resources::Resources;
use super::{PROMPT, RESOURCE, TOOL};
use crate::policy::{Names, Observation, Suggestion, argument_keys};

pub fn all(seen: &[Observation]) -> Vec<Suggestion> {
    tools(seen).into_iter().chain(prompts(seen)).chain(resources(seen)).collect()
}

fn of<'a>(
    seen: &'a [Observation],
    kind: &'a str,
) -> impl Iterator<Item = (&'a str, &'a Observation)> {
    seen.iter()
        .filter(move |it| it.operation == kind)
        .filter_map(move |it| Some((it.value(kind)?, it)))
}

/// Tools whose arguments come to the same limits share a rule.
fn tools(seen: &[Observation]) -> Vec<Suggestion> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    of(seen, TOOL).for_each(|(name, call)| calls.entry(name).or_default().push(call));
    let mut rules = BTreeMap::<_, (Suggestion, Vec<_>)>::new();
    for (name, calls) in calls {
        let rule = argument_keys(&calls);
        rules
            .entry((rule.keys.clone(), rule.notes.clone()))
            .or_insert((rule, Vec::new()))
            .1
            .push(name);
    }
    let name = |(mut rule, names): (Suggestion, Vec<&str>)| {
        let entries = rule.entries(&Names, names);
        let mut rule = rule.with("tools", entries)?;
        rule.keys.rotate_right(1);
        Some(rule)
    };
    rules.into_values().filter_map(name).collect()
}

fn prompts(seen: &[Observation]) -> Option<Suggestion> {
    let mut rule = Suggestion::for_requests(of(seen, PROMPT).map(|(_, it)| it));
    rule.example.iter_mut().for_each(|it| it.args = None);
    let entries = rule.entries(&Names, of(seen, PROMPT).map(|(name, _)| name));
    rule.with("prompts", entries)
}

fn resources(seen: &[Observation]) -> Option<Suggestion> {
    let mut rule = Suggestion::for_requests(of(seen, RESOURCE).map(|(_, it)| it));
    let mut entries = rule.entries(&Resources, of(seen, RESOURCE).map(|(uri, _)| uri));
    if entries.contains("*") {
        rule.notes
            .insert(r#"A URI was not in canonical form, and only "*" takes such a one."#.into());
        entries = BTreeSet::from(["*".into()]);
    }
    // The scheme, the host and one folder always stay.
    rule.with("resources", Suggestion::generalize(entries, 4))
}

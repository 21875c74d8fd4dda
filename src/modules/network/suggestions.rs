//! Rules for the hosts, requests and git operations that were recorded under `--learn`.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::{
    DELETE, FETCH, GIT, HOST, Hosts, Operations, PUSH, REF, REPO, REQUEST, Refs, Repos, Requests,
};
use crate::policy::{Observation, Suggestion};

/// A rule with no `refs` would allow them all.
const UNUSED_REF: &str = "refs/keystile/none";

fn of<'a>(seen: &'a [Observation], operation: &'a str) -> impl Iterator<Item = &'a Observation> {
    seen.iter().filter(move |it| it.operation == operation)
}

pub fn for_hosts(seen: &[Observation]) -> Vec<Suggestion> {
    let mut rule = Suggestion::for_requests(of(seen, HOST));
    let entries = rule.entries(&Hosts, of(seen, HOST).filter_map(|it| it.value(HOST)));
    rule.with("hosts", entries).into_iter().collect()
}

pub fn for_api(seen: &[Observation]) -> Vec<Suggestion> {
    let mut rule = Suggestion::for_requests(of(seen, REQUEST));
    let entries = rule.entries(&Requests, of(seen, REQUEST).filter_map(|it| it.value(REQUEST)));
    // The method and the path's first segment always stay.
    let requests = rule.with("requests", Suggestion::generalize(entries, 2));
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for one in of(seen, GIT) {
        one.value(REPO)
            .zip(one.value(GIT))
            .into_iter()
            .for_each(|key| steps.entry(key).or_default().push(one));
    }
    let has_refs = |key| steps.get(&key).is_some_and(|all| refs_in(all).next().is_some());
    // git asks about a push before it says what it will change, and a rule for deleting allows that too.
    let is_needed = |(repo, operation)| {
        operation != PUSH || has_refs((repo, PUSH)) || !has_refs((repo, DELETE))
    };
    requests
        .into_iter()
        .chain(
            steps
                .iter()
                .filter(|(key, _)| is_needed(**key))
                .filter_map(|(key, all)| for_git(*key, all)),
        )
        .collect()
}

fn refs_in<'a>(steps: &[&'a Observation]) -> impl Iterator<Item = &'a str> {
    steps.iter().filter_map(|it| it.value(REF)).filter(|name| !name.is_empty())
}

fn for_git((repo, operation): (&str, &str), steps: &[&Observation]) -> Option<Suggestion> {
    let mut rule = Suggestion::for_requests(steps.iter().rev().copied());
    let (repos, operations) =
        (rule.entries(&Repos, [repo]), rule.entries(&Operations, [operation]));
    let mut rule = rule.with("repos", repos)?.with("git", operations)?;
    if operation == FETCH {
        return Some(rule);
    }
    let mut refs = rule.entries(&Refs, refs_in(steps));
    if refs.is_empty() {
        rule.notes.insert("No ref was changed. List those that may be.".into());
        refs = BTreeSet::from([UNUSED_REF.into()]);
    }
    rule.with("refs", refs)
}

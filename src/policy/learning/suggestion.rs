//! One suggested `allow`, and the test that goes with it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{observation::Observation, rule::exact_entry};
use crate::policy::{PatternSyntax, toml_key, toml_list, toml_string, toml_table};

/// So many names that differ in one place are taken for a pattern. For ids, two are enough.
const MIN_ALIKE: usize = 5;
const MAX_LINE: usize = 100;

#[derive(Default)]
pub struct Suggestion {
    /// The rule's keys besides `target`, each with its value in TOML.
    pub keys: Vec<(&'static str, String)>,
    /// What a reader should know of it, in our own words.
    pub notes: BTreeSet<String>,
    /// A request that it allows, and that no `ask` matched.
    pub example: Option<Observation>,
}

impl Suggestion {
    pub fn for_requests<'a>(seen: impl IntoIterator<Item = &'a Observation>) -> Self {
        Self { example: seen.into_iter().find(|it| !it.was_asked).cloned(), ..Self::default() }
    }

    /// Returns the entry for each of these values. One that has none, such as a redacted one, gets a note.
    pub fn entries<'a>(
        &mut self,
        syntax: &dyn PatternSyntax,
        values: impl IntoIterator<Item = &'a str>,
    ) -> BTreeSet<String> {
        let entry = |value| {
            exact_entry(syntax, value).or_else(|| {
                self.notes.insert(format!("No rule can be written for {}.", toml_string(value)));
                self.example = None;
                None
            })
        };
        BTreeSet::from_iter(values).into_iter().filter_map(entry).collect()
    }

    /// Adds a key that lists entries. Returns `None` if there is none.
    pub fn with(mut self, key: &'static str, entries: BTreeSet<String>) -> Option<Self> {
        let one_line = toml_list(&entries);
        let lines = || {
            format!(
                "[\n{}]",
                String::from_iter(entries.iter().map(|it| format!("  {},\n", toml_string(it))))
            )
        };
        self.keys.push((key, if one_line.len() <= MAX_LINE { one_line } else { lines() }));
        (!entries.is_empty()).then_some(self)
    }

    /// Replaces paths that differ in one segment by one with a `*` there, after the first `fixed` segments.
    pub fn generalize(entries: BTreeSet<String>, fixed: usize) -> BTreeSet<String> {
        let is_id = |segment: &str| {
            let is_hex = segment.len() >= 16
                && segment.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
            is_hex || !segment.is_empty() && segment.bytes().all(|it| it.is_ascii_digit())
        };
        let widen = |all: BTreeSet<String>, least: usize, varies: &dyn Fn(&str, bool) -> bool| {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for entry in all {
                let last = entry.matches('/').count();
                let star = |(segment, at)| {
                    if at >= fixed && varies(segment, at == last) { "*" } else { segment }
                };
                groups
                    .entry(Vec::from_iter(entry.split('/').zip(0..).map(star)).join("/"))
                    .or_default()
                    .push(entry.clone());
            }
            BTreeSet::from_iter(groups.into_values().flat_map(|all| {
                if all.len() >= least { vec![star_differences(&all)] } else { all }
            }))
        };
        let is_name = |segment: &str, is_last| {
            is_last && !segment.is_empty() && !segment.contains(['?', '#', '&'])
        };
        widen(widen(entries, 2, &|segment, _| is_id(segment)), MIN_ALIKE, &is_name)
    }

    pub fn to_rule(&self, role: &str, target: &str) -> String {
        let notes = String::from_iter(self.notes.iter().map(|note| format!("# {note}\n")));
        let keys =
            String::from_iter(self.keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
        format!(
            "\n{notes}[[roles.{}.allow]]\ntarget = {}\n{keys}",
            toml_key(role),
            toml_string(target)
        )
    }

    pub fn to_test(&self) -> Option<String> {
        let Observation { role, vars, target, values, args, .. } = self.example.as_ref()?;
        let mut keys = vec![("role", toml_string(role)), ("target", toml_string(target))];
        keys.extend(
            (!vars.is_empty()).then(|| {
                ("vars", toml_table(vars.iter().map(|(name, it)| (name, toml_string(it)))))
            }),
        );
        keys.extend(
            values
                .iter()
                .filter(|(_, it)| !it.is_empty())
                .map(|(name, it)| (&**name, toml_string(it))),
        );
        let spell = |value: &Value| {
            value.as_str().map_or_else(
                || toml_list(value.as_array().into_iter().flatten().filter_map(Value::as_str)),
                toml_string,
            )
        };
        keys.extend(
            args.as_ref()
                .filter(|it| !it.is_empty())
                .map(|all| ("args", toml_table(all.iter().map(|(name, it)| (name, spell(it)))))),
        );
        let keys = String::from_iter(
            keys.iter().map(|(key, value)| format!("{} = {value}\n", toml_key(key))),
        );
        Some(format!("\n[[tests]]\n{keys}expect = \"allow\"\n"))
    }
}

/// Returns a pattern for paths of one length, with `*` for each segment in which they differ.
fn star_differences(paths: &[String]) -> String {
    let segments = paths.first().into_iter().flat_map(|first| first.split('/')).enumerate();
    let star = |(at, segment)| {
        if paths.iter().all(|it| it.split('/').nth(at) == Some(segment)) { segment } else { "*" }
    };
    Vec::from_iter(segments.map(star)).join("/")
}

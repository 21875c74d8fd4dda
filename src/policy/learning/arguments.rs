//! The `args` of a suggested rule. Paths and URLs are held to where they led, and all else is left free.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use super::places::{merge, place_of};
use super::rule::in_an_allow;
use super::{observation::Observation, suggestion::Suggestion};
use crate::policy::matching::{Fit, Matcher};
use crate::policy::{Document, Effect, Glob, Source, Vars, toml_string, toml_table};
use crate::protocol::JsonBuf;

const ANY: &str = "{ any = true }";
const MAX_CHOICES: usize = 64;
/// An argument whose name ends in one of these, or in its plural, is taken to name a place.
const PLACE_NAMES: [&str; 14] = [
    "path",
    "file",
    "filename",
    "dir",
    "directory",
    "directories",
    "folder",
    "cwd",
    "root",
    "source",
    "destination",
    "url",
    "uri",
    "link",
];

/// Returns a rule for these calls of one tool, which is yet to be named.
pub fn argument_keys(calls: &[&Observation]) -> Suggestion {
    let mut rule = Suggestion::for_requests(calls.iter().copied());
    let mut all = BTreeMap::<&str, Vec<&Value>>::new();
    for (name, value) in calls.iter().flat_map(|call| call.args.iter().flatten()) {
        all.entry(name).or_default().push(value);
    }
    let are_names_usable = calls.iter().all(|call| call.args.is_some())
        && !all.contains_key("*")
        && all.len() <= MAX_CHOICES;
    let (mut required, mut optional) = (Vec::new(), Vec::new());
    for (name, values) in all {
        let is_place = names_place(name, &values);
        let matcher = (is_place && are_names_usable).then(|| matcher_for(&values)).flatten();
        if is_place && matcher.is_none() || !are_names_usable {
            rule.notes.insert(format!(
                "{} may be anything, since no plain matcher covers what was recorded.",
                toml_string(name)
            ));
        }
        match matcher {
            Some(matcher) if values.len() == calls.len() => required.push((name, matcher)),
            matcher => optional.push((name, matcher.unwrap_or(ANY.into()))),
        }
    }
    let is_held = |name: &str| {
        required.iter().chain(&optional).any(|(it, matcher)| *it == name && matcher != ANY)
    };
    rule.example
        .iter_mut()
        .flat_map(|it| &mut it.args)
        .for_each(|args| args.retain(|name, _| is_held(name)));
    if optional.iter().chain(&required).any(|(name, _)| is_held(name)) {
        let keys = [("args", required), ("optional_args", optional)]
            .into_iter()
            .filter(|(_, all)| !all.is_empty());
        rule.keys.extend(keys.map(|(key, all)| (key, toml_table(all))));
    }
    rule
}

fn texts_in(value: &Value) -> impl Iterator<Item = Option<&str>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(Value::as_str)
}

fn names_place(name: &str, values: &[&Value]) -> bool {
    let (name, texts) = (name.to_ascii_lowercase(), || values.iter().flat_map(|it| texts_in(it)));
    let is_named = PLACE_NAMES
        .iter()
        .any(|end| name.ends_with(end) || name.trim_end_matches('s').ends_with(end));
    let is_plainly_one = |text: &str| {
        !text.contains(char::is_whitespace)
            && text.matches('/').count() > 1
            && place_of(text).is_some()
    };
    let may_be_text = values.iter().any(|it| !it.is_boolean() && !it.is_number());
    let may_be_one = |text: &str| !text.contains(char::is_whitespace) && text.contains(['/', '.']);
    is_named && may_be_text
        || texts().flatten().any(is_plainly_one) && texts().all(|it| it.is_some_and(may_be_one))
}

/// Returns `None` if it would be long, or some value is not text or was not recorded.
fn matcher_for(values: &[&Value]) -> Option<String> {
    let texts = values.iter().flat_map(|it| texts_in(it)).collect::<Option<BTreeSet<_>>>()?;
    let under = |place: &str| toml_table([("under", toml_string(&Glob::escape(place)))]);
    let (mut places, mut literals) = (BTreeSet::new(), Vec::new());
    for text in texts {
        match place_of(text).filter(|place| takes(&under(place), &[&text.into()])) {
            Some(place) => _ = places.insert(place),
            None if text.contains(char::is_control) => return None,
            None => literals.push(toml_string(&Glob::escape(text))),
        }
    }
    let one_of = |choices: Vec<String>| match <[_; 1]>::try_from(choices) {
        Ok([only]) => Some(only),
        Err(all) => (2..=MAX_CHOICES)
            .contains(&all.len())
            .then(|| toml_table([("one_of", format!("[{}]", all.join(", ")))])),
    };
    let item = one_of(merge(places).iter().map(|it| under(it)).chain(literals).collect())?;
    let forms = [(false, item.clone()), (true, toml_table([("each", item)]))];
    let seen =
        forms.into_iter().filter(|(is_list, _)| values.iter().any(|it| it.is_array() == *is_list));
    one_of(seen.map(|(_, form)| form).collect()).filter(|matcher| takes(matcher, values))
}

/// Asks the policy's own parser and matcher, so that what is suggested loads, and allows what was seen.
fn takes(matcher: &str, values: &[&Value]) -> bool {
    let source = Source::new(Path::new(""), format!("it = {matcher}"));
    let table = Document::read(&source).ok().and_then(|document| document.peek("it"));
    table.and_then(|it| in_an_allow(|context| Matcher::read(it, context)).ok()).is_some_and(
        |matcher| {
            values.iter().all(|value| {
                matcher.fit(JsonBuf::encode(value).json(), &Vars::new(), Effect::Allow) == Fit::Yes
            })
        },
    )
}

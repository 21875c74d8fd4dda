//! A pattern for paths or URLs, and whether a value could lead to a place that it names.

use super::destinations;
use super::glob::Glob;
use super::origin::Origin;
use super::path::has_one_reading;
use super::segments::{decode_once, has_drive, split_drive, split_name, split_root};
use crate::domain::text::fold_case;
use crate::policy::{Effect, Result, Vars};

/// The pattern as it was written, and in the form that destinations have, if that differs.
#[derive(Clone, Debug)]
pub struct Place {
    pub written: Glob,
    canonical: Option<Box<Glob>>,
}

impl Place {
    /// `written` is what `parse` has made of `text`.
    pub fn new(written: Glob, text: &str, parse: impl Fn(&str) -> Result<Glob>) -> Self {
        let canonical = canonical_pattern(text).filter(|_| written.effect == Effect::Deny);
        let canonical = canonical.and_then(|text| parse(&text).ok());
        let canonical = canonical.map(|glob| glob.respelt(|text| fold_case(&decode_once(text))));
        let canonical = canonical.filter(|glob| glob.pieces != written.pieces).map(Box::new);
        Self { written, canonical }
    }

    /// A `deny` asks this. An `allow` takes only the spelling that it has.
    pub fn is_reached_by(&self, text: &str, vars: &Vars) -> bool {
        let patterns = || [&self.written].into_iter().chain(self.canonical.as_deref());
        let test =
            |place: &str| patterns().any(|pattern| matches_on_any_drive(pattern, place, vars));
        if has_one_reading(text) {
            return test(text);
        }
        let origin = Origin::split(split_root(self.written.leading_text(vars)).0);
        destinations::any(text, origin.map(|origin| origin.scheme), test)
    }
}

/// On Windows, `/a` is on the server's current drive, which could be any.
fn matches_on_any_drive(pattern: &Glob, place: &str, vars: &Vars) -> bool {
    let start = pattern.leading_text(vars);
    let ours = split_drive(start).filter(|(_, rest)| rest.is_empty() || has_drive(start));
    pattern.matches(place, vars)
        || match (ours, split_drive(place)) {
            (Some((drive, _)), None) => {
                place.starts_with('/') && pattern.matches(&format!("{drive}{place}"), vars)
            }
            (None, Some((_, rest))) => start.starts_with('/') && pattern.matches(rest, vars),
            _ => false,
        }
}

/// Returns a URL pattern with its origin in canonical form, or the path of a `file:` URL.
fn canonical_pattern(text: &str) -> Option<String> {
    let (root, path) = split_root(text);
    // A user narrows the rule, and a variable or `?` would not survive being respelt.
    let origin = Origin::split(root).filter(|_| !root.contains(['@', '{', '?']))?;
    if !origin.is_file() {
        let (server, port) = origin.canonical();
        return Some(
            port.map_or(format!("{server}{path}"), |port| format!("{server}:{port}{path}")),
        );
    }
    let names = path.trim_start_matches('/');
    let first = split_name(names).0;
    match origin.host {
        // `file:///**` is about the scheme, and not about a place.
        _ if first.is_empty() || first.contains('*') => None,
        "" | "localhost" if split_drive(first).is_some() => Some(names.to_owned()),
        "" | "localhost" => Some(path.to_owned()),
        host => Some(format!("/{host}{path}")),
    }
}

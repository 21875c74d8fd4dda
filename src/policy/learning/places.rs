//! The folders and sites that a set of paths and URLs has in common.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use crate::policy::matching::{Readings, Start};

/// Nobody means to open all of one of these because a file in it was used.
const WIDE: [&str; 17] = [
    "", "/bin", "/dev", "/etc", "/lib", "/media", "/mnt", "/opt", "/private", "/proc", "/root",
    "/run", "/srv", "/sys", "/tmp", "/usr", "/var",
];
const HOMES: [&str; 2] = ["/home", "/Users"];

/// Whether it is the top of the file system, a folder of the system, or somebody's whole home.
fn is_wide(folder: &str) -> bool {
    let folder = folder
        .split_once(':')
        .filter(|(drive, _)| drive.len() == 1)
        .map_or(folder, |(_, rest)| rest);
    let parent = folder.rsplit_once('/').map_or("", |(parent, _)| parent);
    WIDE.contains(&folder) || HOMES.contains(&folder) || HOMES.contains(&parent)
}

/// Returns the site of a URL, or the folder that a path is or is in. `None` means that only the text
/// itself should be allowed.
pub fn place_of(text: &str) -> Option<String> {
    if let Some(url) = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
    {
        return Some(url.origin().ascii_serialization());
    }
    let path = Readings::of(text);
    let plain = path.plain.trim_end_matches('/');
    let (parent, name) = plain
        .rsplit_once('/')
        .filter(|_| path.is_clear && matches!(path.start, Start::Slash | Start::Drive))?;
    // Nothing is looked up, so a name with an extension is taken for a file's.
    let is_file = name.rsplit_once('.').is_some_and(|(stem, _)| !stem.is_empty());
    let place = if is_file && !is_wide(parent) { parent } else { plain };
    (!is_wide(place)).then(|| place.to_owned())
}

/// Replaces the folders by those that they have in common, as far up as that is not too wide.
pub fn merge(places: BTreeSet<String>) -> BTreeSet<String> {
    let mut common = BTreeMap::<&str, &str>::new();
    for place in &places {
        let ancestors =
            || place.match_indices('/').map(|(at, _)| place.split_at(at).0).chain([place.as_str()]);
        let top =
            ancestors().find(|it| !is_wide(it)).filter(|_| !place.contains("://")).unwrap_or(place);
        let known = common.entry(top).or_insert(place);
        let holds_known = |folder: &&str| {
            known.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        *known = ancestors().rfind(holds_known).unwrap_or(top);
    }
    common.into_values().map(str::to_owned).collect()
}

//! The folders and sites that a set of paths and URLs has in common.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use crate::policy::matching::{Readings, Start};

/// Nobody means to open all of one of these because a file in it was used.
const WIDE: [&str; 17] = [
    "", "/bin", "/dev", "/etc", "/lib", "/media", "/mnt", "/opt", "/private", "/proc", "/root",
    "/run", "/srv", "/sys", "/tmp", "/usr", "/var",
];
/// Each folder in one of these is a home, wherever that is mounted.
const HOMES: [&str; 2] = ["/home", "/users"];
/// These hold the settings and credentials of many programs.
const SHARED: [&str; 8] = [
    "/.cache",
    "/.config",
    "/.local",
    "/.local/share",
    "/.local/state",
    "/appdata",
    "/appdata/roaming",
    "/library",
];

/// Whether it is the top of the file system, a folder of the system, or somebody's whole home.
fn is_wide(folder: &str) -> bool {
    let holds_our_home = std::env::home_dir().is_some_and(|home| home.starts_with(folder));
    let folder = folder.to_lowercase();
    let folder = folder
        .split_once(':')
        .filter(|(drive, _)| drive.len() == 1)
        .map_or(&*folder, |(_, rest)| rest);
    let parent = folder.rsplit_once('/').map_or("", |(parent, _)| parent);
    let is_drive = parent == "/mnt" && folder.len() == "/mnt/c".len();
    holds_our_home
        || is_drive
        || WIDE.contains(&folder.strip_prefix("/private").unwrap_or(folder))
        || HOMES.iter().any(|it| folder.ends_with(it) || parent.ends_with(it))
        || SHARED.iter().any(|it| folder.ends_with(it))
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
        let top = ancestors().rev().take_while(|it| !is_wide(it)).last();
        let top = top.filter(|_| !place.contains("://")).unwrap_or(place);
        let known = common.entry(top).or_insert(place);
        let holds_known = |folder: &&str| {
            known.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        *known = ancestors().rfind(holds_known).unwrap_or(top);
    }
    common.into_values().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_home_or_shared_folder_is_suggested() {
        for folder in
            ["/var/home/me", "/mnt/c/Users/me", "C:/users/me", "/private/etc", "/home/me/.config"]
        {
            assert_eq!(place_of(&format!("{folder}/a.txt")), Some(format!("{folder}/a.txt")));
            let apart = BTreeSet::from(["one", "two"].map(|name| format!("{folder}/{name}")));
            assert_eq!(merge(apart.clone()), apart);
        }
    }
}

//! The harness has git sign every commit with the key. Without the key, every commit would fail.

use std::ffi::{OsStr, OsString};

use crate::domain::git::{CONFIG_COUNT as COUNT, CONFIG_KEY as KEY, CONFIG_VALUE as VALUE};

const SIGNING: [&str; 5] =
    ["commit.gpgsign", "tag.gpgsign", "gpg.format", "gpg.x509.program", "user.signingkey"];

/// Takes signing and the key's path out of git's settings in an environment, and keeps the rest.
pub fn switch_off_signing(environment: &mut Vec<(OsString, OsString)>) {
    let get = |name: &str| Some(environment.iter().find(|(known, _)| known == name)?.1.clone());
    let count = get(COUNT).and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
    let listed = (0..environment.len().min(count))
        .filter_map(|n| get(&format!("{KEY}{n}")).zip(get(&format!("{VALUE}{n}"))));
    let (dropped, mut kept): (Vec<_>, Vec<_>) =
        listed.partition(|(key, value)| needs_key(key, value));
    // A shorter list means that a setting held the key itself, and git refuses a list with a gap.
    if kept.len() == count {
        return;
    }
    if !dropped.is_empty() {
        kept.extend(["commit.gpgSign", "tag.gpgSign"].map(|key| (key.into(), "false".into())));
    }
    let is_ours = |name: &str| [COUNT, KEY, VALUE].iter().any(|ours| name.starts_with(ours));
    environment.retain(|(name, _)| !is_ours(&name.to_string_lossy()));
    environment.push((COUNT.into(), kept.len().to_string().into()));
    for (n, (key, value)) in kept.into_iter().enumerate() {
        environment.push((format!("{KEY}{n}").into(), key));
        environment.push((format!("{VALUE}{n}").into(), value));
    }
}

fn needs_key(key: &OsStr, value: &OsStr) -> bool {
    let key = key.to_string_lossy().to_ascii_lowercase();
    let is_helper = key.starts_with("credential.") && key.ends_with(".helper");
    SIGNING.contains(&key.as_str())
        || key.starts_with("nostr.")
        || (is_helper && value.to_string_lossy().contains("nostr"))
}

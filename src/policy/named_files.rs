//! The files that a policy names, found without opening any.

use std::path::PathBuf;

use toml::de::DeValue;

use super::Source;

pub struct NamedFile {
    pub path: PathBuf,
    /// Otherwise it holds a setting.
    pub is_secret: bool,
}

/// `keys` lead from the top of the policy to the value.
pub(super) fn collect<'k>(
    source: &Source,
    keys: &mut Vec<&'k str>,
    value: &'k DeValue<'_>,
    found: &mut Vec<NamedFile>,
) {
    let text = |name| value.get(name).and_then(|member| member.get_ref().as_str());
    let (path, is_secret) = match keys.as_slice() {
        // There, `file` would be the name of an argument or a variable.
        ["roles" | "tests", ..] | ["sessions", _, "vars"] | ["servers", _, "env" | "headers"] => {
            (None, false)
        }
        ["identity", "key" | "passphrase"] | ["link", "secret"] => (text("file"), true),
        ["link", "binding"] | ["servers", _, "guest", "binding"] => (value.as_str(), false),
        ["servers", _, _, ..] => (
            text("file"),
            value.get("public").and_then(|flag| flag.get_ref().as_bool()) != Some(true),
        ),
        _ => (text("file"), false),
    };
    found.extend(path.map(|path| NamedFile { path: source.resolve(path.as_ref()), is_secret }));
    for (key, member) in value.as_table().into_iter().flatten() {
        keys.push(key.get_ref());
        collect(source, keys, member.get_ref(), found);
        keys.pop();
    }
}

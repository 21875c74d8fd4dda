//! The files that a policy names, found without opening any.

use std::path::PathBuf;

use super::document::Document;

pub struct NamedFile {
    pub path: PathBuf,
    /// A file that holds a secret is hidden from what we start. Any other is made read-only.
    pub is_secret: bool,
}

/// How a value in the policy names a file.
#[derive(Clone, Copy)]
pub enum FileUse {
    /// `{ file = … }` holds a secret, unless it says `public = true`.
    Secret,
    /// `{ file = … }` holds a setting.
    Setting,
    /// The value is itself the path of a setting.
    Path,
    /// It names none, even if it has a key `file`.
    None,
}

impl Document<'_> {
    /// `classify` gets the keys that lead from the top of the policy to each value.
    pub fn named_files(&self, classify: impl Fn(&[&str]) -> FileUse) -> Vec<NamedFile> {
        let tables = self.root.iter().map(|(key, value)| (vec![&**key.get_ref()], value.get_ref()));
        let (mut files, mut open) = (Vec::new(), Vec::from_iter(tables));
        while let Some((keys, value)) = open.pop() {
            let member = |name| value.get(name).map(|member| member.get_ref());
            let reference = member("file").and_then(|path| path.as_str());
            let is_public = member("public").and_then(|flag| flag.as_bool()) == Some(true);
            let file_use = match keys[..] {
                // There, `file` would be the name of an argument or a variable.
                ["roles" | "tests", ..] | ["sessions", _, "vars"] => FileUse::None,
                _ => classify(&keys),
            };
            let (path, is_secret) = match file_use {
                FileUse::Secret => (reference, !is_public),
                FileUse::Setting => (reference, false),
                FileUse::Path => (value.as_str(), false),
                FileUse::None => (None, false),
            };
            let path = path.map(|path| self.source().resolve(path.as_ref()));
            files.extend(path.map(|path| NamedFile { path, is_secret }));

            for (key, member) in value.as_table().into_iter().flatten() {
                open.push(([&keys[..], &[&**key.get_ref()]].concat(), member.get_ref()));
            }
            let items = value.as_array().into_iter().flat_map(|items| items.iter());
            open.extend(items.map(|item| ([&keys[..], &[""]].concat(), item.get_ref())));
        }
        files
    }
}

//! The files that a policy names, found without opening any.

use std::path::PathBuf;

use toml::de::DeValue;

use super::document::{Document, OUTLINED_KEYS};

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
        let mut files = Vec::new();
        for (key, value) in &self.root {
            // In a rule or a test, `file` would be the name of an argument or a variable.
            if !OUTLINED_KEYS.contains(&key.get_ref().as_ref()) {
                self.add_files(&mut vec![key.get_ref()], value.get_ref(), &classify, &mut files);
            }
        }
        files
    }

    fn add_files<'v>(
        &self,
        keys: &mut Vec<&'v str>,
        value: &'v DeValue<'_>,
        classify: &impl Fn(&[&str]) -> FileUse,
        files: &mut Vec<NamedFile>,
    ) {
        let member = |name| value.get(name).map(|member| member.get_ref());
        let reference = member("file").and_then(|path| path.as_str());
        let is_public = member("public").and_then(|flag| flag.as_bool()) == Some(true);
        let is_variables = matches!(keys[..], ["sessions", _, "vars"]);
        let (path, is_secret) = match if is_variables { FileUse::None } else { classify(keys) } {
            FileUse::Secret => (reference, !is_public),
            FileUse::Setting => (reference, false),
            FileUse::Path => (value.as_str(), false),
            FileUse::None => (None, false),
        };
        let path = path.map(|path| self.source().resolve(path.as_ref()));
        files.extend(path.map(|path| NamedFile { path, is_secret }));

        let members =
            value.as_table().into_iter().flatten().map(|(key, it)| (&**key.get_ref(), it));
        let items = value.as_array().into_iter().flatten().map(|item| ("", item));
        for (key, inner) in members.chain(items) {
            keys.push(key);
            self.add_files(keys, inner.get_ref(), classify, files);
            keys.pop();
        }
    }
}

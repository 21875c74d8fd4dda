//! Settings that differ by deployment. Rules never pass through here, so nothing here widens one.

use std::{collections::BTreeMap, env, path::PathBuf};

use figment::{Figment, error::Kind, providers::Serialized};
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use toml::{Spanned, de::DeValue};

use super::{Diagnostic, Result, SecretSource, Table};

impl Table<'_> {
    /// Decodes this table with each `KEYSTILE_NAME_KEY` layered over its `key`.
    pub fn decode_with_environment<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let prefix = format!("KEYSTILE_{}_", name.to_ascii_uppercase());
        let variables = variables_under(&prefix)?;
        *self = self.clone().with_references_in(|key| !variables.contains_key(key))?;
        let file: toml::Table = self.clone().decode()?;
        let layers =
            Figment::from(Serialized::defaults(file)).merge(Serialized::defaults(&variables));
        // Diagnostics must not point at a line that a variable has overridden.
        variables.keys().for_each(|key| drop(self.take(key)));
        layers.extract().map_err(|error| match error.path.first() {
            Some(key) if variables.contains_key(key) => {
                let mut diagnostic = describe(error.kind);
                let variable = format!("{prefix}{}: ", key.to_ascii_uppercase());
                diagnostic.message.insert_str(0, &variable);
                diagnostic
            }
            // figment keeps no lines, but the TOML decoder meets the same fault and does.
            _ => self.clone().decode::<T>().err().unwrap_or_else(|| describe(error.kind)),
        })
    }

    /// Makes a path from [`unspanned`] absolute, and gives it the place of `key` if the file set it.
    pub(super) fn resolve_path(&mut self, key: &str, path: &Spanned<PathBuf>) -> Spanned<PathBuf> {
        let span = self.take(key).map_or(path.span(), |value| value.span());
        Spanned::new(span, self.source.resolve(path.get_ref()))
    }

    /// Replaces each `{ env = … }` and `{ file = … }` in this table by the text that it names.
    pub fn with_references(self) -> Result<Self> {
        self.with_references_in(|_| true)
    }

    pub fn with_references_in(mut self, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let source = self.source;
        let members = self.members()?;
        for (key, value) in std::mem::take(members) {
            let has = |name| value.get_ref().get(name).is_some();
            if !(has("env") || has("file")) || !wanted(key.get_ref()) {
                members.insert(key, value);
                continue;
            }
            let span = value.span();
            let reference: SecretSource = Table { source, value }.decode()?;
            let text = reference.resolved(source).read_unregistered();
            if let Some(text) = text.map_err(|why| Diagnostic::new(Some(span.clone()), why))? {
                let text = DeValue::String(text.trim().to_owned().into());
                members.insert(key, Spanned::new(span, text));
            }
        }
        Ok(self)
    }
}

/// Returns the variables with this prefix, by key. figment's own `Env` would take a path `123` for
/// a number, accept the prefix in any case, and replace bytes that are not UTF-8.
fn variables_under(prefix: &str) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    // An empty variable is what a template leaves for one that is not set.
    for (name, value) in env::vars_os().filter(|(_, value)| !value.is_empty()) {
        if let Some(key) = name.to_string_lossy().strip_prefix(prefix) {
            let not_text = |_| Diagnostic::new(None, format!("{prefix}{key} is not UTF-8 text"));
            variables.insert(key.to_ascii_lowercase(), value.into_string().map_err(not_text)?);
        }
    }
    Ok(variables)
}

/// Words figment's error as the same fault in the file is worded, with its suggestion.
fn describe(error: Kind) -> Diagnostic {
    Diagnostic::from(match error {
        Kind::UnknownField(given, known) => toml::de::Error::unknown_field(&given, known),
        Kind::UnknownVariant(given, known) => toml::de::Error::unknown_variant(&given, known),
        other => toml::de::Error::custom(other),
    })
}

/// Reads a path through figment, which has no spans. Its span lies outside the file.
pub fn unspanned<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Spanned<PathBuf>>, D::Error> {
    PathBuf::deserialize(from).map(|path| Some(Spanned::new(usize::MAX..usize::MAX, path)))
}

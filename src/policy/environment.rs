//! Settings that differ by deployment. Rules never pass through here, so nothing here widens one.

use std::env;

use toml::Spanned;
use toml::de::DeValue;

use super::{Diagnostic, SecretSource, Table};

impl Table<'_> {
    /// Lets `KEYSTILE_NAME_KEY` set `key` in this table, then resolves references.
    pub fn with_environment(mut self, name: &str) -> Result<Self, Diagnostic> {
        let prefix = format!("KEYSTILE_{}_", name.to_ascii_uppercase());
        for (variable, value) in env::vars_os() {
            let variable = variable.to_string_lossy();
            // An empty variable is what a template leaves for one that is not set.
            let Some(key) = variable.strip_prefix(&prefix).filter(|_| !value.is_empty()) else {
                continue;
            };
            let value = value
                .into_string()
                .map_err(|_| Diagnostic::new(None, format!("{variable} is not UTF-8 text")))?;
            let beyond_the_file = usize::MAX - self.overrides.len();
            let span = beyond_the_file..beyond_the_file;
            self.members()?.insert(
                Spanned::new(span.clone(), key.to_ascii_lowercase().into()),
                Spanned::new(span.clone(), DeValue::String(value.into())),
            );
            self.overrides.push((span, variable.into_owned()));
        }
        self.with_references()
    }

    /// Replaces each `{ env = … }` and `{ file = … }` in this table by the text that it names.
    pub fn with_references(self) -> Result<Self, Diagnostic> {
        self.with_references_in(|_| true)
    }

    pub(super) fn with_references_in(
        mut self,
        wanted: fn(&str) -> bool,
    ) -> Result<Self, Diagnostic> {
        let source = self.source;
        let members = self.members()?;
        for (key, value) in std::mem::take(members) {
            let is_literal =
                ["env", "file"].iter().all(|name| value.get_ref().get(*name).is_none());
            if is_literal || !wanted(key.get_ref()) {
                members.insert(key, value);
                continue;
            }
            let span = value.span();
            let reference: SecretSource = Table { source, value, overrides: vec![] }.decode()?;
            let text = reference.resolved(source).read();
            if let Some(text) = text.map_err(|why| Diagnostic::new(Some(span.clone()), why))? {
                let text = DeValue::String(text.trim().to_owned().into());
                members.insert(key, Spanned::new(span, text));
            }
        }
        Ok(self)
    }
}

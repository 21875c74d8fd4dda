//! The one register of secrets. Each is hidden from what we start, dropped from the agent's
//! environment, and redacted from every reply.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use secrecy::zeroize::Zeroizing;

use super::redactor::Redactor;
use crate::domain::lock;
use crate::policy::SecretSource;
use crate::vault::Vault;

/// A token may be renewed each minute for years, so only its latest values are looked for.
const MAX_VALUES_OF_ONE: usize = 16;

#[derive(Default)]
pub struct Secrets {
    /// It looks for its keys itself, since nothing else may hold them.
    vault: Option<Arc<Vault>>,
    /// A long redaction on a worker must not hold up a short one.
    redactor: RwLock<Redactor>,
    sources: Mutex<Vec<SecretSource>>,
    /// What the redactor is made from, oldest first, each with where it was read.
    values: Mutex<Vec<(Option<SecretSource>, Zeroizing<String>)>>,
}

impl Secrets {
    pub fn new(vault: Option<Arc<Vault>>) -> Self {
        Self { vault, ..Self::default() }
    }

    /// Only what is registered before the start is hidden from what we start. All is redacted.
    pub fn register(&self, source: SecretSource, value: &str) {
        self.add(Some(source.clone()), value);
        let mut sources = lock(&self.sources);
        if !sources.contains(&source) {
            sources.push(source);
        }
    }

    /// Also redacts a text that was made from a registered secret.
    pub fn add_spelling(&self, text: &str) {
        self.add(None, text);
    }

    fn add(&self, source: Option<SecretSource>, text: &str) {
        let (mut values, new) = (lock(&self.values), (source, Zeroizing::new(text.to_owned())));
        if let Some(known) = values.iter().position(|it| *it == new) {
            // A value that is still in use must not be the next to go.
            return values.split_at_mut(known).1.rotate_left(1);
        }
        let is_earlier = |(source, _): &(Option<_>, _)| source.is_some() && *source == new.0;
        let is_full = values.iter().filter(|it| is_earlier(it)).count() >= MAX_VALUES_OF_ONE;
        let mut redactor = self.redactor.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(oldest) = values.iter().position(is_earlier).filter(|_| is_full) {
            values.remove(oldest);
            *redactor = Redactor::default();
            values.iter().for_each(|(_, value)| redactor.add(value));
        }
        redactor.add(text);
        values.push(new);
    }

    /// Returns where the modules' secrets are kept.
    pub fn sources(&self) -> Vec<SecretSource> {
        lock(&self.sources).clone()
    }

    pub(super) fn redactor(&self) -> RwLockReadGuard<'_, Redactor> {
        self.redactor.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns false if no string in the JSON need be looked at.
    pub(super) fn may_be_in(&self, json: &str) -> bool {
        self.vault.is_some() || self.redactor().finds_secret_in(json.as_bytes())
    }

    pub(super) fn has_keys(&self) -> bool {
        self.vault.is_some()
    }

    pub fn key_appears_in(&self, bytes: &[u8]) -> bool {
        self.vault.as_ref().is_some_and(|vault| vault.key_appears_in(bytes))
    }

    /// Like [`Self::redact`], for text that is not ours to change more than we must.
    pub fn remove_keys(&self, text: &str) -> Option<String> {
        self.vault.as_ref()?.remove_keys(text)
    }

    /// Whether the value of a variable is, or holds, any secret.
    pub fn are_in_value(&self, value: &[u8]) -> bool {
        self.key_appears_in(value)
            || self.redactor().finds_secret_in(value)
            || self.vault.as_ref().is_some_and(|vault| vault.is_passphrase(value))
    }

    /// Returns the text without any secret, or `None` if it holds none.
    pub fn redact(&self, text: &str) -> Option<String> {
        let without_keys = self.vault.as_ref().and_then(|vault| vault.redact(text));
        self.redactor().text(without_keys.as_deref().unwrap_or(text)).or(without_keys)
    }
}

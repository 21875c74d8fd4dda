//! `[identity]`: where the key is. Its fields are private, so only the vault can read the key.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use crate::policy::{Diagnostic, FileUse, SecretSource, Table, schema};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Identity {
    /// Hex, nsec or ncryptsec.
    #[schemars(with = "SecretSource")]
    pub(super) key: Spanned<SecretSource>,
    /// For an ncryptsec.
    #[schemars(with = "Option<SecretSource>")]
    pub(super) passphrase: Option<Spanned<SecretSource>>,
    /// The owner's NIP-OA attestation.
    #[schemars(with = "Option<SecretSource>")]
    pub(super) auth_tag: Option<Spanned<SecretSource>>,
    /// For an agent with no `auth_tag`.
    #[schemars(with = "Option<schema::OrReference<String>>")]
    pub(super) owner: Option<Spanned<String>>,
}

impl Identity {
    pub const TABLE: &str = "identity";

    /// Returns the identity of a key that a command line names.
    pub fn of_key(key: SecretSource) -> Self {
        Self { key: Spanned::new(0..0, key), passphrase: None, auth_tag: None, owner: None }
    }

    pub fn read(table: Table<'_>) -> Result<Self, Diagnostic> {
        let source = table.source();
        let resolve = |place: Spanned<SecretSource>| {
            Spanned::new(place.span(), place.into_inner().resolved(source))
        };
        let Self { key, passphrase, auth_tag, owner } =
            table.with_references_in(|key| key == "owner")?.decode()?;
        let (passphrase, auth_tag) = (passphrase.map(resolve), auth_tag.map(resolve));
        Ok(Self { key: resolve(key), passphrase, auth_tag, owner })
    }

    pub fn file_use(keys: &[&str]) -> FileUse {
        if matches!(keys, ["key" | "passphrase"]) { FileUse::Secret } else { FileUse::Setting }
    }

    /// Returns whether the key is to come from a variable, and that is not set.
    pub fn lacks_key(&self) -> bool {
        self.key.get_ref().is_unset_variable()
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Spanned<SecretSource>> {
        [&self.key].into_iter().chain(&self.passphrase)
    }

    /// Returns the names of the variables that an agent must not get.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.secrets().filter_map(|source| source.get_ref().variable())
    }
}

//! `[sessions.*]`: sessions that `serve` keeps alive in a token file.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use toml::Spanned;

use super::values::{Text, check_name};
use super::{Diagnostic, Diagnostics, Role, Roles, Table, Vars, schema};

#[derive(Clone, Debug)]
pub struct SessionEntry {
    pub name: String,
    pub role: Arc<Role>,
    pub vars: Vars,
    pub token_file: Option<Spanned<PathBuf>>,
    pub stand_in_key_file: Option<Spanned<PathBuf>>,
    /// The mode of both files.
    pub token_file_mode: u32,
    pub generation: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Session", transform = schema::allow_references)]
pub struct SessionSpec {
    #[schemars(with = "String")]
    role: Spanned<String>,
    // Read on its own, since its values may be references.
    #[serde(rename = "vars")]
    #[schemars(with = "Option<BTreeMap<String, schema::OrReference<Text>>>")]
    _vars: Option<IgnoredAny>,
    /// `serve` keeps a live token here.
    #[schemars(with = "Option<PathBuf>")]
    token_file: Option<Spanned<PathBuf>>,
    /// Holds a throwaway key, with which a program can use the sidecar as its relay.
    #[schemars(with = "Option<PathBuf>")]
    stand_in_key_file: Option<Spanned<PathBuf>>,
    /// Such as "0640".
    #[schemars(with = "Option<Text>")]
    token_file_mode: Option<Spanned<toml::Value>>,
    /// Raise it for a new stand-in key.
    #[schemars(with = "Option<Text>")]
    generation: Option<Spanned<toml::Value>>,
}

impl SessionEntry {
    pub fn files(&self) -> impl Iterator<Item = &Spanned<PathBuf>> {
        self.token_file.iter().chain(&self.stand_in_key_file)
    }

    /// Returns whether it asks for the same session, whatever has become of the role's rules.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.name, &self.role.name, &self.vars) == (&other.name, &other.role.name, &other.vars)
            && self.generation == other.generation
            && (&self.token_file, &self.stand_in_key_file, self.token_file_mode)
                == (&other.token_file, &other.stand_in_key_file, other.token_file_mode)
    }

    pub(super) fn read_all(
        table: Table<'_>,
        roles: &Roles,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Self> {
        let named = diagnostics.or_default(table.into_named()).into_iter();
        named.filter_map(|(name, table)| Self::read(name, table, roles, diagnostics)).collect()
    }

    fn read(
        name: Spanned<String>,
        mut table: Table<'_>,
        roles: &Roles,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        diagnostics.ok(check_name(&name))?;
        let (source, given) = (table.source, table.take("vars"));
        let spec: SessionSpec = diagnostics.ok(table.with_references().and_then(Table::decode))?;
        if spec.token_file.is_none() && spec.stand_in_key_file.is_none() {
            let message = "a session needs a `token_file`, a `stand_in_key_file`, or both";
            diagnostics.push(Diagnostic::at(&name, message));
        }
        if roles.is_unreadable(Some(spec.role.get_ref())) {
            return None;
        }
        let unknown = || Diagnostic::unknown("role", &spec.role, roles.names());
        let role = diagnostics.ok(roles.get(spec.role.get_ref()).ok_or_else(unknown))?;
        let read_vars = |table: Table<'_>| role.bind_all(table.with_references()?.decode()?);
        let vars = diagnostics.ok(given.map_or(Ok(Vars::new()), read_vars))?;
        for unset in role.unset(&vars) {
            let message =
                format!("variable `{unset}` is unset, so no `allow` that uses it matches");
            diagnostics.push(Diagnostic::at(&name, message).warning());
        }
        let resolve =
            |path: Spanned<PathBuf>| Spanned::new(path.span(), source.resolve(path.get_ref()));
        Some(Self {
            name: name.into_inner(),
            role: Arc::clone(role),
            vars,
            token_file: spec.token_file.map(resolve),
            stand_in_key_file: spec.stand_in_key_file.map(resolve),
            token_file_mode: diagnostics.ok(spec.token_file_mode.map_or(Ok(0o640), read_mode))?,
            generation: diagnostics.ok(spec.generation.map_or(Ok(0), read_generation))?,
        })
    }
}

/// It is text when it comes from a variable or a file.
fn read_generation(generation: Spanned<toml::Value>) -> Result<u64, Diagnostic> {
    let number = match generation.get_ref() {
        toml::Value::String(text) => text.parse().ok(),
        toml::Value::Integer(number) => u64::try_from(*number).ok(),
        _ => None,
    };
    number.ok_or_else(|| Diagnostic::at(&generation, "expected a whole number, such as 1"))
}

/// Reads `"0640"` or `0o640`. Plain `640` is decimal in TOML, and is refused for its stray bits.
fn read_mode(mode: Spanned<toml::Value>) -> Result<u32, Diagnostic> {
    let bits = match mode.get_ref() {
        toml::Value::String(text) => u32::from_str_radix(text.trim_start_matches("0o"), 8).ok(),
        toml::Value::Integer(bits) => u32::try_from(*bits).ok(),
        _ => None,
    };
    bits.filter(|bits| bits & !0o664 == 0 && bits & 0o400 != 0 && bits & 0o060 != 0o020)
        .ok_or_else(|| Diagnostic::at(&mode, r#"expected a mode such as "0600", "0640" or "0644""#))
}

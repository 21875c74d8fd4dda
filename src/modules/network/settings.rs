//! `[network]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use crate::policy::{Diagnostic, Table};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Network")]
pub struct Settings {
    /// Whether the agent of `run` or `acp` has no other way out.
    pub fence: FenceMode,
    /// The agent's ports that this machine's loopback may reach.
    #[schemars(with = "Vec<u16>")]
    pub publish: Vec<Spanned<u16>>,
    /// `serve` writes the certificates here that the agent must trust.
    #[schemars(with = "Option<PathBuf>")]
    pub ca_file: Option<Spanned<PathBuf>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FenceMode {
    #[default]
    Auto,
    Required,
    Off,
}

impl Settings {
    pub fn read(table: Table<'_>) -> Result<Self, Diagnostic> {
        let source = table.source();
        let mut settings: Self = table.decode()?;
        let mut seen = std::collections::HashSet::from([0]);
        if let Some(port) = settings.publish.iter().find(|port| !seen.insert(*port.get_ref())) {
            return Err(Diagnostic::at(port, "list each port once, as a number from 1 to 65535"));
        }
        settings
            .ca_file
            .iter_mut()
            .for_each(|path| *path.get_mut() = source.resolve(path.get_ref()));
        Ok(settings)
    }
}

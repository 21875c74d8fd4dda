//! `[upstream]`, and the `ca` of an upstream: how we reach other machines, and whom we trust there.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{Diagnostic, Document, Result, Table, schema};
use crate::protocol::{dial::Dialer, tls::Trust};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(transform = schema::allow_references)]
pub struct Upstream {
    /// "none", "env" for the usual variables, or a proxy's URL.
    #[schemars(with = "Option<String>")]
    proxy: Option<Spanned<String>>,
}

impl Upstream {
    pub const TABLE: &str = "upstream";

    /// Returns `None` if the policy does not say.
    pub fn dialer(document: &Document<'_>) -> Result<Option<Dialer>> {
        let Some(table) = document.peek(Self::TABLE) else { return Ok(None) };
        let Self { proxy: Some(proxy) } = table.with_references()?.decode()? else {
            return Ok(None);
        };
        let expected = r#"expected "none", "env" or a URL such as "http://proxy.example:3128""#;
        Ok(Some(match proxy.get_ref().as_str() {
            "none" => Dialer::default(),
            "env" => Dialer::from_environment(),
            url => Dialer::through(url).ok_or_else(|| Diagnostic::at(&proxy, expected))?,
        }))
    }
}

impl Table<'_> {
    /// Takes the key `ca`, and reads the file that it names.
    pub fn take_trust(&mut self) -> Result<Trust> {
        let Some(value) = self.take("ca") else { return Ok(Trust::default()) };
        let help = |error: Diagnostic| error.help(r#"write ca = "FILE""#);
        let path: Spanned<PathBuf> = value.decode().map_err(help)?;
        Trust::with_file(&self.source().resolve(path.get_ref()))
            .map_err(|why| Diagnostic::at(&path, why))
    }
}

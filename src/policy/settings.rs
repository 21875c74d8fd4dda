//! The tables that set up the process: `[listen]`, `[log]`, `[limits]`, `[identity]`, `[agent]`.

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use tracing::level_filters::LevelFilter;

use super::{Diagnostic, Diagnostics, Document, SecretSource, Table};
use crate::domain::{self, Address, ByteSize, Count, Period};
use crate::jsonrpc;
use crate::telemetry::logs::Format;

fn read_deployment_table<T: DeserializeOwned + Default>(
    document: &mut Document<'_>,
    name: &str,
    found: &mut Diagnostics,
) -> T {
    let table = document.take_or_empty(name).with_environment(name);
    found.ok(table.and_then(Table::decode)).unwrap_or_default()
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Listen {
    pub agent: LocalAddress,
    pub admin: Address,
    pub control: Option<Spanned<PathBuf>>,
}

/// A listener that other machines cannot reach.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Address")]
pub struct LocalAddress(pub Address);

impl TryFrom<Address> for LocalAddress {
    type Error = &'static str;

    fn try_from(address: Address) -> Result<Self, Self::Error> {
        const WHY: &str = r#"tokens travel in clear, so this must be loopback or "unix:PATH""#;
        address.is_local().then_some(Self(address)).ok_or(WHY)
    }
}

impl Default for Listen {
    fn default() -> Self {
        let agent = LocalAddress(Address::loopback(7450));
        Self { agent, admin: Address::loopback(7451), control: None }
    }
}

impl Listen {
    pub fn read(document: &mut Document<'_>, found: &mut Diagnostics) -> Self {
        let mut listen: Self = read_deployment_table(document, "listen", found);
        for address in [&mut listen.agent.0, &mut listen.admin] {
            if let Address::Unix(path) = address {
                *path = document.source().resolve(path);
            }
        }
        let takes_free_port = matches!(listen.admin, Address::Tcp(address) if address.port() == 0);
        if listen.agent.0 == listen.admin && !takes_free_port {
            found.push(Diagnostic::new(
                None,
                "`listen.agent` and `listen.admin` are the same address",
            ));
        }
        listen.control = listen.control.map(|path| document.source().resolve_spanned(path));
        listen
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Log {
    level: Level,
    pub format: Format,
    pub audit: Option<Spanned<PathBuf>>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl Log {
    pub(super) fn read(document: &mut Document<'_>, found: &mut Diagnostics) -> Self {
        let mut log: Self = read_deployment_table(document, "log", found);
        log.audit = log.audit.map(|path| document.source().resolve_spanned(path));
        log
    }

    pub fn level(&self) -> LevelFilter {
        match self.level {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
            Level::Trace => LevelFilter::TRACE,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    pub max_sessions: Count,
    pub max_connections: Count,
    pub max_calls: Count,
    pub max_request: ByteSize,
    pub max_depth: Count,
    pub read_timeout: Period,
    pub drain: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_sessions: Count(10_000),
            max_connections: Count(512),
            max_calls: Count(64),
            max_request: ByteSize(1 << 20),
            max_depth: Count(64),
            read_timeout: Period::seconds(30),
            drain: Period::seconds(5),
        }
    }
}

impl Limits {
    pub fn read(document: &mut Document<'_>, found: &mut Diagnostics) -> Self {
        let table = document.take_or_empty("limits");
        let span = table.span();
        let limits: Self = found.ok(table.decode()).unwrap_or_default();
        if limits.max_depth.get() > jsonrpc::DEEPEST {
            let message = format!("`max_depth` can be at most {}", jsonrpc::DEEPEST);
            found.push(Diagnostic::new(Some(span), message));
        }
        limits
    }
}

/// Where the key is. Only the vault reads it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Identity {
    pub key: Spanned<SecretSource>,
    pub passphrase: Option<Spanned<SecretSource>>,
    pub auth_tag: Option<Spanned<SecretSource>>,
    /// For an agent with no `auth_tag`.
    pub owner: Option<Spanned<String>>,
}

impl Identity {
    /// For a key that a command line names.
    pub fn of_key(key: SecretSource) -> Self {
        Self { key: Spanned::new(0..0, key), passphrase: None, auth_tag: None, owner: None }
    }

    pub fn read(table: Table<'_>) -> Result<Self, Diagnostic> {
        let source = table.source;
        let resolve = |place: Spanned<SecretSource>| {
            Spanned::new(place.span(), place.into_inner().resolved(source))
        };
        let Self { key, passphrase, auth_tag, owner } =
            table.with_references_in(|key| key == "owner")?.decode()?;
        let (passphrase, auth_tag) = (passphrase.map(resolve), auth_tag.map(resolve));
        Ok(Self { key: resolve(key), passphrase, auth_tag, owner })
    }

    /// The places that hold something an agent must not see.
    pub fn secrets(&self) -> impl Iterator<Item = &Spanned<SecretSource>> {
        [&self.key].into_iter().chain(&self.passphrase)
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Spanned<SecretSource>> {
        self.secrets().chain(&self.auth_tag)
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Agent {
    pub confine: bool,
    pub min_level: domain::Level,
    pub user: Option<UserName>,
    pub hide: Vec<HiddenPath>,
    pub nested_sandboxes: bool,
    pub drop_env: Vec<String>,
    pub reply_fallback: bool,
    /// Left out, `acp` reports unless the harness does.
    pub report_activity: Option<bool>,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            confine: true,
            min_level: domain::Level::Scrubbed,
            user: None,
            hide: Vec::new(),
            nested_sandboxes: false,
            drop_env: Vec::new(),
            reply_fallback: false,
            report_activity: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct UserName(pub String);

impl TryFrom<String> for UserName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        (!name.is_empty()).then_some(Self(name)).ok_or("name a user, or leave `user` out")
    }
}

/// One that is missing is created, so a pattern would leave a folder of that name and hide nothing.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct HiddenPath(pub PathBuf);

impl TryFrom<String> for HiddenPath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = PathBuf::from(&text);
        if text.contains(['*', '?', '$']) || (text.starts_with('~') && !path.starts_with("~")) {
            return Err("write each path out: only a leading `~/` is expanded");
        }
        path.parent()
            .is_some()
            .then_some(Self(path))
            .ok_or("name a file or a folder below the root")
    }
}

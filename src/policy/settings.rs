//! The tables that set up the process: `[listen]`, `[log]`, `[limits]`, `[identity]`, `[agent]`.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use tracing::level_filters::LevelFilter;

use super::environment::unspanned;
use super::{Diagnostic, Diagnostics, Document, SecretSource, Table, schema};
use crate::domain::{self, Address, ByteSize, Count, Period};
use crate::protocol;
use crate::telemetry::logs::Format;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(transform = schema::allow_references)]
pub struct Listen {
    /// For agents: loopback, or "unix:PATH".
    #[schemars(with = "Address")]
    pub agent: LocalAddress,
    /// For /metrics, /healthz and /readyz.
    pub admin: Address,
    /// A socket's path. Whoever reaches it can mint any role.
    #[serde(deserialize_with = "unspanned")]
    #[schemars(with = "Option<PathBuf>")]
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
    pub fn read(document: &mut Document<'_>, diagnostics: &mut Diagnostics) -> Self {
        let mut table = document.take_or_empty("listen");
        let mut listen: Self =
            diagnostics.ok(table.decode_with_environment("listen")).unwrap_or_default();
        for address in [&mut listen.agent.0, &mut listen.admin] {
            if let Address::Unix(path) = address {
                *path = document.source().resolve(path);
            }
        }
        let takes_free_port = matches!(listen.admin, Address::Tcp(address) if address.port() == 0);
        if listen.agent.0 == listen.admin && !takes_free_port {
            diagnostics.push(Diagnostic::new(
                None,
                "`listen.agent` and `listen.admin` are the same address",
            ));
        }
        listen.control = listen.control.map(|path| table.resolve_path("control", &path));
        listen
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(transform = schema::allow_references)]
pub struct Log {
    level: Level,
    pub format: Format,
    /// A file to append to. Without it, audit lines go to the log.
    #[serde(deserialize_with = "unspanned")]
    #[schemars(with = "Option<PathBuf>")]
    pub audit: Option<Spanned<PathBuf>>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "LogLevel")]
enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl Log {
    pub(super) fn read(document: &mut Document<'_>, diagnostics: &mut Diagnostics) -> Self {
        let mut table = document.take_or_empty("log");
        let mut log: Self =
            diagnostics.ok(table.decode_with_environment("log")).unwrap_or_default();
        log.audit = log.audit.map(|path| table.resolve_path("audit", &path));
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

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    pub max_sessions: Count,
    /// For each listener.
    pub max_connections: Count,
    /// In flight, for one session.
    pub max_calls: Count,
    pub max_request: ByteSize,
    /// Nesting of a request's JSON.
    pub max_depth: Count,
    /// For a request's head, for its body, and for an idle connection.
    pub read_timeout: Period,
    /// How long calls may go on after SIGTERM.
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
    pub fn read(document: &mut Document<'_>, diagnostics: &mut Diagnostics) -> Self {
        let table = document.take_or_empty("limits");
        let span = table.span();
        let limits: Self = diagnostics.ok(table.decode()).unwrap_or_default();
        if limits.max_depth.get() > protocol::DEEPEST {
            let message = format!("`max_depth` can be at most {}", protocol::DEEPEST);
            diagnostics.push(Diagnostic::new(Some(span), message));
        }
        limits
    }
}

/// Where the key is. Only the vault reads it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Identity {
    /// Hex, nsec or ncryptsec.
    #[schemars(with = "SecretSource")]
    pub key: Spanned<SecretSource>,
    /// For an ncryptsec.
    #[schemars(with = "Option<SecretSource>")]
    pub passphrase: Option<Spanned<SecretSource>>,
    /// The owner's NIP-OA attestation.
    #[schemars(with = "Option<SecretSource>")]
    pub auth_tag: Option<Spanned<SecretSource>>,
    /// For an agent with no `auth_tag`.
    #[schemars(with = "Option<schema::OrReference<String>>")]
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

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.secrets().chain(&self.auth_tag).filter_map(|source| source.get_ref().file())
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Agent {
    pub confine: bool,
    /// Below this protection level nothing starts.
    pub min_level: domain::Level,
    /// An account to run the agent as.
    #[schemars(with = "Option<String>")]
    pub user: Option<UserName>,
    /// Files and folders to hide, besides the policy's secrets.
    #[schemars(with = "Vec<PathBuf>")]
    pub hide: Vec<HiddenPath>,
    /// Lets the agent use bubblewrap, and may lower the level.
    pub nested_sandboxes: bool,
    /// More variables to keep from the agent.
    pub drop_env: Vec<String>,
    /// Under `acp`, posts the last words of a turn that sent nothing.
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

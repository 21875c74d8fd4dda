//! The tables that set up the process: `[listen]`, `[log]` and `[limits]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use toml::Spanned;
use tracing::level_filters::LevelFilter;

use super::{Diagnostic, Diagnostics, Document, SecretSource, environment::unspanned, schema};
use crate::domain::{Address, ByteSize, Count, Period};
use crate::protocol;
use crate::telemetry::logs::Format;

const MAX_AUDIT_ARGS: usize = 16;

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
        let mut listen: Self = diagnostics.or_default(table.decode_with_environment("listen"));
        for address in [&mut listen.agent.0, &mut listen.admin] {
            if let Address::Unix(path) = address {
                *path = document.source().resolve(path);
            }
        }
        let takes_free_port = matches!(listen.admin, Address::Tcp(address) if address.port() == 0);
        if listen.agent.0 == listen.admin && !takes_free_port {
            let message = "`listen.agent` and `listen.admin` are the same address";
            diagnostics.push(Diagnostic::new(None, message));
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
    /// The arguments whose values audit lines show.
    pub audit_args: Vec<String>,
    /// A key of its own, which signs the audit file.
    #[serde(rename = "audit_key")]
    #[schemars(with = "Option<SecretSource>")]
    _audit_key: Option<IgnoredAny>,
    #[serde(skip)]
    pub audit_key: Option<Spanned<SecretSource>>,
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
        let key = table.take("audit_key").and_then(|it| diagnostics.ok(it.decode()));
        let mut log: Self = diagnostics.or_default(table.decode_with_environment("log"));
        log.audit = log.audit.map(|path| table.resolve_path("audit", &path));
        if let Some(key) = key.as_ref().filter(|_| log.audit.is_none()) {
            diagnostics.push(
                Diagnostic::at(key, "only an audit file is signed").help(r#"add audit = "PATH""#),
            );
        }
        if log._audit_key.is_some() {
            diagnostics.push(Diagnostic::new(None, "`audit_key` can be set only in the policy"));
        }
        if log.audit_args.len() > MAX_AUDIT_ARGS {
            diagnostics
                .push(table.error(format!("`audit_args` may list {MAX_AUDIT_ARGS} arguments")));
        }
        Self { audit_key: key, ..log }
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
    /// The bytes held for requests and replies, over all sessions.
    pub max_buffered: ByteSize,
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
            max_buffered: ByteSize(64 << 20),
            max_depth: Count(64),
            read_timeout: Period::seconds(30),
            drain: Period::seconds(5),
        }
    }
}

impl Limits {
    pub fn read(document: &mut Document<'_>, diagnostics: &mut Diagnostics) -> Self {
        let table = document.take_or_empty("limits");
        let limits: Self = diagnostics.or_default(table.clone().decode());
        if limits.max_depth.get() > protocol::DEEPEST {
            let message = format!("`max_depth` can be at most {}", protocol::DEEPEST);
            diagnostics.push(table.error(message));
        }
        if limits.max_buffered.0 < 1 << 20 {
            diagnostics.push(table.error("`max_buffered` must be at least 1MiB"));
        }
        limits
    }
}

//! The `[buzz]` table.

use std::{collections::BTreeMap, io, path::PathBuf};

use http::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use toml::Spanned;

use crate::domain::{HostPort, Period, RelayUrl};
use crate::os::files;
use crate::policy::{Diagnostic, Diagnostics, Table, schema};
use crate::protocol::{dial::Dialer, http::Connector, tls::Trust};
use crate::vault::BUZZ;

const MAX_HEADER: usize = 16 << 10;
/// How the names begin of the headers that we set ourselves.
const OUR_HEADERS: [&str; 9] = [
    "accept",
    "authorization",
    "connection",
    "content-",
    "host",
    "sec-websocket-",
    "transfer-",
    "upgrade",
    "x-auth-tag",
];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Buzz", transform = schema::allow_references)]
pub struct RelaySettings {
    /// The relay's own URL.
    pub relay: RelayUrl,
    /// Dials this instead, under the name of `relay`.
    connect_to: Option<HostPort>,
    /// For a whole call, resends and reconnects included.
    #[serde(default = "fifteen_seconds")]
    pub timeout: Period,
    /// Silence after which the relay is pinged.
    #[serde(default = "fifteen_seconds")]
    pub ping_interval: Period,
    // Read on its own. Named here for the schema, and for suggestions.
    /// A file of further certificates to trust.
    #[serde(rename = "ca")]
    #[schemars(with = "Option<String>")]
    _ca: Option<IgnoredAny>,
    /// More headers for each request. Each is read from its file afresh.
    #[serde(rename = "headers")]
    #[schemars(with = "Option<BTreeMap<String, HeaderFile>>")]
    _headers: Option<IgnoredAny>,
    #[serde(skip)]
    header_files: Vec<(HeaderName, PathBuf)>,
    #[serde(skip)]
    trust: Trust,
    #[serde(skip)]
    dialer: Dialer,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"{ file = "PATH" }"#)]
struct HeaderFile {
    file: PathBuf,
}

fn read_headers(table: Table<'_>) -> Result<Vec<(HeaderName, PathBuf)>, Diagnostic> {
    let read = |(written, value): (Spanned<String>, Table<'_>)| {
        let is_ours =
            |name: &HeaderName| OUR_HEADERS.iter().any(|start| name.as_str().starts_with(start));
        let name = written.get_ref().parse().ok().filter(|name| !is_ours(name));
        let name =
            name.ok_or_else(|| Diagnostic::at(&written, "this is not a header that can be set"))?;
        Ok((name, value.source().resolve(&value.decode::<HeaderFile>()?.file)))
    };
    table.into_named()?.into_iter().map(read).collect()
}

fn fifteen_seconds() -> Period {
    Period::seconds(15)
}

impl RelaySettings {
    pub fn new(relay: RelayUrl) -> Self {
        let (timeout, ping_interval) = (fifteen_seconds(), fifteen_seconds());
        let (connect_to, _ca, _headers, header_files, trust, dialer) = Default::default();
        Self {
            relay,
            connect_to,
            timeout,
            ping_interval,
            _ca,
            _headers,
            header_files,
            trust,
            dialer,
        }
    }

    pub fn read(
        mut table: Table<'_>,
        dialer: Dialer,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let span = table.span();
        let trust = diagnostics.or_default(table.take_trust());
        let header_files =
            diagnostics.or_default(table.take("headers").map_or(Ok(Vec::new()), read_headers));
        let settings = Self {
            trust,
            dialer,
            header_files,
            ..diagnostics.ok(table.decode_with_environment(BUZZ))?
        };
        if settings._ca.is_some() || settings._headers.is_some() {
            diagnostics
                .push(Diagnostic::new(None, "`ca` and `headers` can be set only in the policy"));
        }
        if !settings.relay.is_secure() && !settings.dial_address().is_loopback() {
            let message = "messages travel to the relay unencrypted; use wss:// if it offers it";
            diagnostics.push(Diagnostic::new(Some(span), message).warning());
        }
        Some(settings)
    }

    /// Reads them now, since another program may renew them.
    pub fn headers(&self) -> io::Result<HeaderMap> {
        let read = |(name, path): &(HeaderName, PathBuf)| {
            let cannot =
                |why: String| io::Error::other(format!("cannot read the header {name}: {why}"));
            let text = files::read_text(path, MAX_HEADER).map_err(|it| cannot(it.to_string()))?;
            let mut value = HeaderValue::from_str(text.trim())
                .map_err(|_| cannot("it is not one line".into()))?;
            value.set_sensitive(true);
            Ok((name.clone(), value))
        };
        self.header_files.iter().map(read).collect()
    }

    pub fn connector(&self) -> Connector {
        let (server, tls) =
            (self.relay.host_port(), self.relay.is_secure().then(|| self.trust.clone()));
        Connector::Remote {
            server,
            tls,
            connect_to: self.connect_to.clone(),
            dialer: self.dialer.clone(),
        }
    }

    pub fn dial_address(&self) -> HostPort {
        self.connect_to.clone().unwrap_or_else(|| self.relay.host_port())
    }
}

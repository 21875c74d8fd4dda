//! The `[buzz]` table.

use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};

use crate::domain::{HostPort, Period, RelayUrl};
use crate::policy::{Diagnostic, Diagnostics, Table, schema};
use crate::protocol::{dial::Dialer, http::Connector, tls::Trust};
use crate::vault::BUZZ;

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
    #[serde(skip)]
    trust: Trust,
    #[serde(skip)]
    dialer: Dialer,
}

fn fifteen_seconds() -> Period {
    Period::seconds(15)
}

impl RelaySettings {
    pub fn new(relay: RelayUrl) -> Self {
        let (timeout, ping_interval) = (fifteen_seconds(), fifteen_seconds());
        let (connect_to, _ca, trust, dialer) = Default::default();
        Self { relay, connect_to, timeout, ping_interval, _ca, trust, dialer }
    }

    pub fn read(
        mut table: Table<'_>,
        dialer: Dialer,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let span = table.span();
        let trust = diagnostics.or_default(table.take_trust());
        let settings =
            Self { trust, dialer, ..diagnostics.ok(table.decode_with_environment(BUZZ))? };
        if settings._ca.is_some() {
            diagnostics.push(Diagnostic::new(None, "`ca` can be set only in the policy"));
        }
        if !settings.relay.is_secure() && !settings.dial_address().is_loopback() {
            let message = "messages travel to the relay unencrypted; use wss:// if it offers it";
            diagnostics.push(Diagnostic::new(Some(span), message).warning());
        }
        Some(settings)
    }

    pub(super) fn connector(&self) -> Connector {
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

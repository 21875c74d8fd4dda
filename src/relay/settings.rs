//! The `[buzz]` table.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::domain::{HostPort, Period, RelayUrl};
use crate::policy::{Diagnostic, Diagnostics, Table, schema};
use crate::vault::BUZZ;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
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
}

fn fifteen_seconds() -> Period {
    Period::seconds(15)
}

impl RelaySettings {
    pub fn new(relay: RelayUrl) -> Self {
        let (timeout, ping_interval) = (fifteen_seconds(), fifteen_seconds());
        Self { relay, connect_to: None, timeout, ping_interval }
    }

    pub fn read(mut table: Table<'_>, diagnostics: &mut Diagnostics) -> Option<Self> {
        let span = table.span();
        let settings: Self = diagnostics.ok(table.decode_with_environment(BUZZ))?;
        if !settings.relay.is_secure() && !settings.dial_address().is_loopback() {
            let message = "messages travel to the relay unencrypted; use wss:// if it offers it";
            diagnostics.push(Diagnostic::new(Some(span), message).warning());
        }
        Some(settings)
    }

    pub fn dial_address(&self) -> HostPort {
        self.connect_to.clone().unwrap_or_else(|| self.relay.host_port())
    }
}

//! What an agent that we start inherits.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use tracing::debug;

use super::Loaded;
use crate::modules::gateway;
use crate::vault::Vault;

/// Where Buzz's programs keep a key, whichever key it is.
const KEY_VARIABLES: [&str; 5] = [
    "BUZZ_PRIVATE_KEY",
    "BUZZ_ACP_PRIVATE_KEY",
    "BUZZ_BOT_PRIVATE_KEY",
    "BUZZ_RELAY_PRIVATE_KEY",
    "NOSTR_PRIVATE_KEY",
];

pub struct AgentEnvironment {
    dropped: Vec<String>,
    vault: Option<Arc<Vault>>,
    servers: Vec<Arc<gateway::Settings>>,
}

impl AgentEnvironment {
    pub fn new(loaded: &Loaded) -> Self {
        let secrets = loaded.policy.identity.iter().flat_map(|identity| identity.secrets());
        let for_servers = loaded
            .servers
            .iter()
            .flat_map(|server| &server.secrets)
            .chain(loaded.guest.iter().map(|end| &end.secret_source));
        let named = secrets
            .map(|source| source.get_ref())
            .chain(for_servers)
            .filter_map(|source| source.variable());
        let mut dropped: Vec<String> = named.chain(KEY_VARIABLES).map(str::to_owned).collect();
        dropped.extend_from_slice(&loaded.policy.agent.drop_env);
        Self { dropped, vault: loaded.vault.clone(), servers: loaded.servers.clone() }
    }

    pub fn holds_key(&self, text: &OsStr) -> bool {
        self.vault.as_ref().is_some_and(|vault| vault.key_appears_in(text.as_encoded_bytes()))
    }

    /// Our environment, without the key, the servers' secrets, or our own settings and credentials.
    pub fn inherited(&self) -> Vec<(OsString, OsString)> {
        let (mut kept, all): (Vec<_>, Vec<_>) = (Vec::new(), std::env::vars_os().collect());
        let total = all.len();
        for (name, value) in all {
            let by_name = name.as_encoded_bytes().starts_with(b"KEYSTILE_")
                || self.dropped.iter().any(|dropped| name.eq_ignore_ascii_case(dropped));
            let by_value = self.holds_key(&name)
                || self.holds_key(&value)
                || self
                    .servers
                    .iter()
                    .any(|server| server.scrubber.finds_secret_in(value.as_encoded_bytes()))
                || self
                    .vault
                    .as_ref()
                    .is_some_and(|vault| vault.is_passphrase(value.as_encoded_bytes()));
            if !by_name && !by_value {
                kept.push((name, value));
            }
        }
        debug!(dropped = total - kept.len(), "scrubbed the agent's environment");
        kept
    }
}

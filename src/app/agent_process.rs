//! What an agent that we start inherits.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use tokio::process::Command;
use tracing::debug;

use super::Loaded;
use crate::modules::acp::Secrets;
use crate::modules::gateway;
use crate::vault::Vault;

/// Where Buzz's programs keep a key or a credential, whosever it is.
const KEY_VARIABLES: [&str; 7] = [
    "BUZZ_PRIVATE_KEY",
    "BUZZ_ACP_PRIVATE_KEY",
    "BUZZ_BOT_PRIVATE_KEY",
    "BUZZ_RELAY_PRIVATE_KEY",
    "NOSTR_PRIVATE_KEY",
    "BUZZ_API_TOKEN",
    "BUZZ_ACP_API_TOKEN",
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

    /// The agent's command, with no environment yet. `values` are those of its session's variables.
    pub fn command<'a>(
        &self,
        words: Vec<OsString>,
        mut values: impl Iterator<Item = &'a String>,
    ) -> Result<Command, String> {
        if words.iter().any(|word| self.holds_key(word))
            || values.any(|v| self.holds_key(v.as_ref()))
        {
            return Err("the command line holds the key; the agent needs none".into());
        }
        let mut words = words.into_iter();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear();
        Ok(command)
    }

    fn holds_key(&self, text: &OsStr) -> bool {
        self.vault.as_ref().is_some_and(|vault| vault.key_appears_in(text.as_encoded_bytes()))
    }

    /// Our environment, without the key, the servers' secrets, or our own settings and credentials.
    pub fn inherited(&self) -> Vec<(OsString, OsString)> {
        let is_ours = |name: &OsStr| name.as_encoded_bytes().starts_with(b"KEYSTILE_");
        let (dropped, kept): (Vec<_>, _) = std::env::vars_os()
            .partition(|(name, value)| is_ours(name) || self.is_secret(name, value));
        debug!(dropped = dropped.len(), "scrubbed the agent's environment");
        kept
    }
}

impl Secrets for AgentEnvironment {
    fn is_secret(&self, name: &OsStr, value: &OsStr) -> bool {
        let bytes = value.as_encoded_bytes();
        self.dropped.iter().any(|dropped| name.eq_ignore_ascii_case(dropped))
            || self.holds_key(name)
            || self.holds_key(value)
            || self.servers.iter().any(|server| server.redactor.finds_secret_in(bytes))
            || self.vault.as_ref().is_some_and(|vault| vault.is_passphrase(bytes))
    }

    fn without_key(&self, text: &str) -> Option<String> {
        self.vault.as_ref()?.without_key(text)
    }
}

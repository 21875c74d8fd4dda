//! What an agent that we start inherits.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use tokio::process::Command;
use tracing::debug;

use super::load::Loaded;
use crate::policy::{SecretSource, Vars};
use crate::server::Secrets;
use crate::vault::Identity;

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
    secrets: Arc<Secrets>,
}

impl AgentEnvironment {
    pub fn new(loaded: &Loaded) -> Self {
        let secrets = Arc::clone(&loaded.parts.secrets);
        let sources = secrets.sources();
        let named = loaded.identity.iter().flat_map(Identity::variables);
        let named = named.chain(sources.iter().filter_map(SecretSource::variable));
        let dropped =
            named.chain(KEY_VARIABLES).map(str::to_owned).chain(loaded.agent.drop_env.clone());
        Self { dropped: dropped.collect(), secrets }
    }

    /// Returns the agent's command, with no environment yet. `vars` are its session's.
    pub fn command(&self, words: Vec<OsString>, vars: &Vars) -> Result<Command, String> {
        let mut all = words.iter().map(OsStr::new).chain(vars.values().map(OsStr::new));
        if all.any(|text| self.holds_key(text)) {
            return Err("the command line holds the key; the agent needs none".into());
        }
        let mut words = words.into_iter();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear();
        Ok(command)
    }

    fn holds_key(&self, text: &OsStr) -> bool {
        self.secrets.key_appears_in(text.as_encoded_bytes())
    }

    /// Returns our environment without any secret, or our own settings and credentials.
    pub fn inherited(&self) -> Vec<(OsString, OsString)> {
        let is_ours = |name: &OsStr| name.as_encoded_bytes().starts_with(b"KEYSTILE_");
        let (dropped, kept): (Vec<_>, _) = std::env::vars_os()
            .partition(|(name, value)| is_ours(name) || self.is_secret(name, value));
        debug!(dropped = dropped.len(), "scrubbed the agent's environment");
        kept
    }

    pub fn is_secret(&self, name: &OsStr, value: &OsStr) -> bool {
        self.dropped.iter().any(|dropped| name.eq_ignore_ascii_case(dropped))
            || self.holds_key(name)
            || self.secrets.are_in_value(value.as_encoded_bytes())
    }
}

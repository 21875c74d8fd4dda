//! How the harness that started us is set up, and the policy that follows from that.

use std::env;
use std::path::Path;

use crate::os::files::read_text;
use crate::policy::Source;
use crate::protocol::quote;
use crate::sandbox::confine::ancestors_arguments;

const BUILT_IN_POLICY: &str = include_str!("../../../../config/buzz.toml");
const FULL_POLICY: &str = include_str!("../../../../config/buzz-full.toml");
const MAX_PERSONA_BYTES: usize = 1 << 20;
const PART_WITH_OWNER: &str = "\n[activity]";
const KEY_VARIABLES: [&str; 2] = ["BUZZ_PRIVATE_KEY", "BUZZ_ACP_PRIVATE_KEY"];
const DEFAULT_RELAY: &str = "ws://localhost:3000";

/// The harness's settings, from its flags and variables.
pub struct Launch {
    /// The harness's command line. We inherit its variables, but not its flags.
    arguments: Vec<String>,
}

impl Launch {
    pub fn of_parent() -> Self {
        Self { arguments: ancestors_arguments().into_iter().next().unwrap_or_default() }
    }

    pub(super) fn setting(&self, flag: &str, variable: &str) -> Option<String> {
        let mut words = self.arguments.iter();
        let mut by_flag = None;
        while let Some(word) = words.next() {
            match word.strip_prefix(flag) {
                Some("") => by_flag = words.next().cloned(),
                Some(rest) => by_flag = rest.strip_prefix('=').map(str::to_owned).or(by_flag),
                None => {}
            }
        }
        by_flag.or_else(|| non_empty_var(variable))
    }

    /// Returns whether the harness sends the owner activity frames of its own.
    pub fn has_observer(&self) -> bool {
        let value = non_empty_var("BUZZ_ACP_RELAY_OBSERVER").unwrap_or_default().to_lowercase();
        self.arguments.iter().any(|word| word == "--relay-observer")
            || ["true", "1", "yes", "on"].contains(&value.trim())
    }

    pub(super) fn persona(&self) -> Option<String> {
        let file = self.setting("--system-prompt-file", "BUZZ_ACP_SYSTEM_PROMPT_FILE");
        let in_file = || Some(read_text(file?.as_ref(), MAX_PERSONA_BYTES).ok()?.to_string());
        let persona = self.setting("--system-prompt", "BUZZ_ACP_SYSTEM_PROMPT").or_else(in_file);
        persona.filter(|text| !text.trim().is_empty())
    }

    pub(super) fn initial_message(&self) -> Option<String> {
        self.setting("--initial-message", "BUZZ_ACP_INITIAL_MESSAGE")
    }

    pub fn built_in_policy(&self, is_full: bool) -> Source {
        let relay = self.setting("--relay-url", "BUZZ_RELAY_URL").unwrap_or(DEFAULT_RELAY.into());
        let owner = self.setting("--agent-owner", "BUZZ_ACP_AGENT_OWNER");
        let mut text = if is_full { FULL_POLICY } else { BUILT_IN_POLICY }.to_owned();
        if owner.is_none() && non_empty_var("BUZZ_AUTH_TAG").is_none() {
            text.truncate(text.find(PART_WITH_OWNER).unwrap_or(text.len()));
        }
        let key = KEY_VARIABLES.into_iter().find(|name| non_empty_var(name).is_some());
        let settings = [
            ("key", key.map(|name| format!("{{ env = {} }}", quote(name)))),
            ("owner", owner.as_deref().map(quote)),
            ("relay", Some(quote(&relay))),
        ];
        let fill = |line: &str| {
            let is_on_line = |(name, _): &&(&str, _)| line.split(" = ").next() == Some(name);
            match settings.iter().find(is_on_line) {
                Some((name, Some(value))) => format!("{name} = {value}\n"),
                _ => format!("{line}\n"),
            }
        };
        Source::new(Path::new("(the built-in policy)"), text.lines().map(fill).collect())
    }
}

fn non_empty_var(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.trim().is_empty())
}

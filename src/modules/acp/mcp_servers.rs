//! The MCP servers of a new session: the client's own, without secrets, and ours.

use std::ffi::{OsStr, OsString};

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::harness::git;
use crate::domain::git::{CONFIG_COUNT, config_variables};
use crate::domain::{TOKEN_VARIABLE, Token, URL_VARIABLE};
use crate::protocol::{Json, JsonBuf, Members};

/// Says whether a variable, by its name and value, is one that the agent must not be given.
pub type IsSecret = dyn Fn(&OsStr, &OsStr) -> bool;

/// The stdio servers by which the agent reaches our targets. Few agents have another transport.
pub struct Bridges {
    pub program: String,
    pub url: String,
    pub targets: Vec<String>,
    pub shell: Shell,
}

/// What we have added to the agent's environment. Some agents keep theirs from a server, and have
/// their shell in one, so each of the client's stdio servers gets it too.
#[derive(Default)]
pub struct Shell {
    pub variables: Vec<(OsString, OsString)>,
    pub git: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

impl Bridges {
    /// Appends our servers to `mcpServers`, and scrubs those that are there.
    pub(super) fn add_to(
        &self,
        params: &mut Members<'_>,
        token: &Token,
        is_secret: &IsSecret,
        is_confined: bool,
        is_version_2: bool,
    ) {
        let env = variables([(URL_VARIABLE, self.url.as_str()), (TOKEN_VARIABLE, token.expose())]);
        let ours = self.targets.iter().map(|name| {
            let mut server = json!({ "name": name, "command": self.program, "args": ["connect", name], "env": env });
            if let Some(members) = server.as_object_mut().filter(|_| is_version_2) {
                members.insert("type".into(), "stdio".into());
            }
            server
        });
        let given = params.get("mcpServers").and_then(Json::items).into_iter().flatten();
        let theirs = given.filter_map(|it| self.scrub(it, is_secret, is_confined));
        params.set("mcpServers", JsonBuf::from_iter(theirs.chain(ours.map(JsonBuf::from))));
    }

    /// Returns one of the client's servers without its secrets, or `None` if it must be left out.
    fn scrub(&self, written: Json<'_>, is_secret: &IsSecret, is_confined: bool) -> Option<JsonBuf> {
        let server = Members::of(written)?;
        if server.string("name").is_some_and(|name| self.targets.contains(&name)) {
            return leave_out("has a target's name");
        }
        if is_confined && server.string("type").is_some_and(|transport| transport == "acp") {
            return leave_out("runs in the client, outside the agent's confinement");
        }
        let env = server.get("env").map_or("null", Json::text);
        let Ok(given) = serde_json::from_str::<Option<Vec<Variable>>>(env) else {
            return leave_out("has an `env` that is no list of variables");
        };
        let given: Vec<(OsString, OsString)> =
            given.into_iter().flatten().map(|one| (one.name.into(), one.value.into())).collect();
        let mut kept = given.clone();
        kept.retain(|(name, value)| !is_secret(name, value));
        git::switch_off_signing(&mut kept);
        if server.get("command").is_some() {
            let count =
                kept.iter().find(|(name, _)| name == CONFIG_COUNT).map(|(_, count)| &**count);
            let git = config_variables(count, &self.shell.git)
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()));
            let added = Vec::from_iter(self.shell.variables.iter().cloned().chain(git));
            kept.retain(|(name, _)| added.iter().all(|(new, _)| new != name));
            kept.extend(added);
        }
        if kept == given {
            return Some(written.into());
        }
        let kept = kept.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        Some(server.with("env", variables(kept)).into())
    }
}

fn leave_out(reason: &str) -> Option<JsonBuf> {
    warn!("one of the client's MCP servers {reason}, and is left out");
    None
}

fn variables<'a>(all: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    all.into_iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

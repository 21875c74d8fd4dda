//! The MCP servers of a new session: the client's own, without secrets, and ours.

use std::ffi::{OsStr, OsString};

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::harness::git;
use crate::domain::{TOKEN_VARIABLE, Token, URL_VARIABLE};
use crate::protocol::{Json, JsonBuf, Members};

/// Says whether a variable, by its name and value, is one that the agent must not be given.
pub type IsSecret = dyn Fn(&OsStr, &OsStr) -> bool;

/// The stdio servers by which the agent reaches our targets. Few agents have another transport.
pub struct Bridges {
    pub program: String,
    pub url: String,
    pub targets: Vec<String>,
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
    ) {
        let env = variables([(URL_VARIABLE, self.url.as_str()), (TOKEN_VARIABLE, token.expose())]);
        let ours = self.targets.iter().map(|name| {
            json!({ "name": name, "command": self.program, "args": ["connect", name], "env": env })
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

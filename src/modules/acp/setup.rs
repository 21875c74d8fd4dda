//! The request that sets up a session: its MCP servers, and its system prompt.

use std::ffi::OsString;

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::Wrapper;
use crate::domain::{TOKEN_VARIABLE, Token, URL_VARIABLE};
use crate::modules::acp::harness::git;
use crate::protocol::raw::{self, Members};

/// Each agent takes its system prompt in a place of its own.
const SYSTEM_PROMPTS: [&[&str]; 3] =
    [&["systemPrompt"], &["_meta", "systemPrompt"], &["_meta", "systemPrompt", "append"]];

/// How the agent reaches our targets. Every agent can start a stdio server, and few can do more.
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

impl Wrapper {
    pub(super) fn set_up(&self, params: &mut Members<'_>, token: &Token) {
        let Bridges { program, url, targets } = &self.settings.bridges;
        let given = params.get("mcpServers").and_then(raw::items).unwrap_or_default();
        let ours = targets.iter().map(|target| {
            let env = variables([(URL_VARIABLE, url.as_str()), (TOKEN_VARIABLE, token.expose())]);
            json!({ "name": target, "command": program, "args": ["connect", target], "env": env })
                .to_string()
        });
        let servers: Vec<String> =
            given.into_iter().filter_map(|one| self.clean(one)).chain(ours).collect();
        params.set("mcpServers", raw::array(&servers));
        SYSTEM_PROMPTS.iter().for_each(|path| self.rewrite_system_prompt(params, path));
    }

    /// One of the client's own servers, without secrets. Nothing if it must be left out.
    fn clean(&self, written: &str) -> Option<String> {
        let mut server = Members::parse(written)?;
        if server.string("name").is_some_and(|name| self.settings.bridges.targets.contains(&name)) {
            warn!("one of the client's MCP servers has a target's name, and is left out");
            return None;
        }
        let Some(env) = server.get("env").filter(|env| *env != "null") else {
            return Some(written.to_owned());
        };
        let Ok(given) = serde_json::from_str::<Vec<Variable>>(env) else {
            warn!(
                "one of the client's MCP servers has an `env` that is no list of variables, and is left out"
            );
            return None;
        };
        let given: Vec<(OsString, OsString)> =
            given.into_iter().map(|one| (one.name.into(), one.value.into())).collect();
        let mut kept = given.clone();
        kept.retain(|(name, value)| !self.settings.secrets.is_secret(name, value));
        git::switch_off_signing(&mut kept);
        if kept == given {
            return Some(written.to_owned());
        }
        let kept = kept.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        server.set("env", variables(kept).to_string());
        Some(server.to_json())
    }

    pub(super) fn rewrite_system_prompt(&self, object: &mut Members<'_>, path: &[&str]) {
        let Some((name, deeper)) = path.split_first() else { return };
        let rewritten = object.get(name).and_then(|written| {
            if deeper.is_empty() {
                let given = raw::string(written)?;
                let mut text = given.clone();
                self.rewriter.system_prompt(&mut text);
                return (text != given).then(|| raw::quote(&text));
            }
            let mut inner = Members::parse(written)?;
            self.rewrite_system_prompt(&mut inner, deeper);
            inner.is_changed().then(|| inner.to_json())
        });
        if let Some(rewritten) = rewritten {
            object.set(name, rewritten);
        }
    }
}

fn variables<'a>(all: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    all.into_iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

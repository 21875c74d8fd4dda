//! The MCP gateway.

mod calls;
mod children;
mod commands;
mod denials;
mod limits;
mod matchers;
mod may_ask;
mod notifications;
mod oauth;
mod odd_servers;
mod options;
mod peers;
mod pins;
mod properties;
mod redaction;
mod reload;
mod remote;
mod resolvers;
mod results;
mod spellings;

use serde_json::{Value, json};

use crate::support::agent::Agent;
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::mock_server::{MockServer, PIPE};
use crate::support::sidecar::Sidecar;
use crate::support::{World, finish};
pub use oauth::BROWSER;

/// A policy with one server, `s`, which is a mock.
pub struct Rig {
    pub world: World,
    pub mock: MockServer,
}

/// Each protocol of client before each protocol of server.
pub fn pairings() -> impl Iterator<Item = (Protocol, Protocol)> {
    PROTOCOLS.into_iter().flat_map(|client| PROTOCOLS.map(|server| (client, server)))
}

impl Rig {
    /// The host and port of a remote server.
    pub fn server_address(&self) -> String {
        let policy = self.world.read("keystile.toml");
        policy.split("http://").nth(1).unwrap().split('/').next().unwrap().into()
    }

    pub async fn new(protocol: Protocol) -> Self {
        let rig =
            Self::at(protocol, async |_| format!("command = {}", json!([*PIPE, "mock"]))).await;
        rig.mock.accept_children(&rig.world.path("mock"));
        rig
    }

    pub async fn remote(protocol: Protocol) -> Self {
        Self::at(protocol, async |mock| format!("url = {:?}", mock.serve_http().await)).await
    }

    async fn at(protocol: Protocol, endpoint: impl AsyncFnOnce(&MockServer) -> String) -> Self {
        let (world, mock) = (World::new().await, MockServer::new(protocol));
        world.write(
            "keystile.toml",
            include_str!("policy.toml").replace("ENDPOINT", &endpoint(&mock).await),
        );
        Self { world, mock }
    }

    /// Adds lines to `[servers.s]`.
    pub fn set(&self, lines: &str) -> &Self {
        self.world.set("servers.s", lines);
        self
    }

    pub async fn pin(&self) -> String {
        finish(&mut self.world.keystile(&["pin", "s"])).await.success()
    }

    pub async fn serve(&self, protocol: Protocol) -> (Sidecar, Agent) {
        let sidecar = self.world.serve().await;
        let agent = Agent::of(&sidecar, protocol);
        (sidecar, agent)
    }

    /// A client like this one, in a new session with its own book.
    pub async fn other(&self, like: &Agent, book: &str) -> Agent {
        let mut new = self.world.keystile(&["session", "new", "--var", &format!("book={book}")]);
        Agent { client: like.client.with_token(&finish(&mut new).await.success()), ..like.clone() }
    }

    /// The server has had nothing but our own greeting and lists.
    #[track_caller]
    pub fn assert_nothing_sent(&self) {
        let is_ours = |message: &Value| {
            let method = message["method"].as_str().unwrap();
            [
                "initialize",
                "notifications/initialized",
                "server/discover",
                "notifications/cancelled",
            ]
            .contains(&method)
                || method.ends_with("/list")
                || message["params"]["notifications"]["toolsListChanged"] == true
        };
        let all = self.mock.with(|script| script.received.clone());
        assert_eq!(all.iter().find(|one| !is_ours(&one.json)).map(|one| &one.text), None);
    }

    /// The action, decision, rule and code of the last audit line.
    pub fn last_audit(&self) -> String {
        let line = self.world.audit().pop().unwrap();
        let members = ["action", "decision", "rule", "code"]
            .map(|name| line[name].as_str().unwrap_or("-").to_owned());
        members.join(" ")
    }
}

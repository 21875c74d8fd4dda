//! Activity: from an agent's reports to what its owner sees.

mod clock;
mod delivery;
mod desktop;
mod hermes;
mod hooks;
mod outbox;
mod reports;
mod simulation;
mod watch;

use nostr::event::Event;
use nostr::nips::nip44;
use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::sidecar::Sidecar;
use crate::support::{World, eventually};

/// A world whose sessions may also report activity.
pub async fn world_with(settings: &str) -> World {
    let world = World::new().await;
    let rule = "[[roles.assistant.allow]]\ntarget = 'activity'\nchannels = ['{channel}']";
    world.append_to_policy(&format!("[activity]\n{settings}\n{rule}"));
    world
}

impl World {
    fn decrypt(&self, event: &Event) -> Value {
        let plaintext = nip44::decrypt(self.owner.secret_key(), &event.pubkey, &event.content);
        serde_json::from_str(&plaintext.unwrap()).unwrap()
    }

    /// What the relay passed on, as the owner reads it.
    pub fn frames(&self) -> Vec<Value> {
        self.relay.with(|script| script.buzz.frames().map(|event| self.decrypt(event)).collect())
    }

    /// What the relay was sent, whatever it did with it.
    fn attempts(&self) -> Vec<Value> {
        let events = self.relay.received("EVENT").into_iter();
        events.map(|event| self.decrypt(&serde_json::from_value(event).unwrap())).collect()
    }

    pub fn story(&self) -> Vec<String> {
        self.frames().iter().map(summary).collect()
    }

    /// Waits for as many frames as `expected` has, and checks that they are those.
    pub async fn expect_story(&self, expected: &[&str]) {
        let what = format!("the owner has {expected:?}");
        eventually(&what, async || self.frames().len() >= expected.len()).await;
        assert_eq!(self.story(), expected);
    }
}

/// A frame in a word or two.
fn summary(frame: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (payload, tool) = (&frame["payload"], &frame["payload"]["params"]["update"]);
    match frame["kind"].as_str().unwrap() {
        "turn_started" => "started".into(),
        "session_resolved" if payload["isNewSession"] == true => "new session".into(),
        "session_resolved" => "old session".into(),
        "turn_liveness" => "alive".into(),
        "acp_read" => format!("{} {}", text(&tool["toolName"]), text(&tool["status"])),
        "turn_completed" => "success".into(),
        "turn_error" => text(&payload["outcome"]),
        other => panic!("unknown kind {other}"),
    }
}

impl Client {
    pub async fn report(&self, phase: &str, mut members: Value) {
        members["phase"] = phase.into();
        let reply = self.http("POST", "/v1/activity", &[], &members.to_string()).await;
        assert_eq!(reply.status, 202, "{}", reply.text);
    }

    pub async fn start(&self, turn: &str) {
        self.report("turn_started", json!({ "turn": turn })).await;
    }

    async fn start_tool(&self, turn: &str, call: &str, tool: &str) {
        self.report("tool_started", json!({ "turn": turn, "call": call, "tool": tool })).await;
    }

    pub async fn finish(&self, turn: &str, outcome: &str) {
        self.report("turn_finished", json!({ "turn": turn, "outcome": outcome })).await;
    }
}

/// A sidecar that is connected, so that nothing is dropped for being reported offline.
pub async fn connected(world: &World) -> Sidecar {
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    sidecar
}

//! `keystile watch`.

use nostr::key::Keys;
use nostr::nips::nip44::{self, Version};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdout};

use super::{connected, world_with};
use crate::support::{GENERAL, World, finish, in_time, sign, signal};

struct Watch {
    child: Child,
    shown: Lines<BufReader<ChildStdout>>,
    notes: Lines<BufReader<ChildStderr>>,
}

impl Watch {
    async fn start(world: &World, options: &[&str]) -> Self {
        world.write("owner.key", world.owner.secret_key().to_secret_hex());
        let mut child =
            world.keystile(&["watch", "--key-file", "owner.key"]).args(options).spawn().unwrap();
        let shown = BufReader::new(child.stdout.take().unwrap()).lines();
        let notes = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut watch = Self { child, shown, notes };
        watch.until_subscribed().await;
        watch
    }

    async fn until_subscribed(&mut self) {
        while !in_time(self.notes.next_line()).await.unwrap().unwrap().contains("watching") {}
    }

    async fn line(&mut self) -> String {
        in_time(self.shown.next_line()).await.unwrap().unwrap()
    }
}

#[tokio::test]
async fn the_owner_sees_turns_and_tools_live_and_across_a_reconnect() {
    let world = world_with("liveness = '100ms'\nbudget = '999/s'").await;
    let mut watch = Watch::start(&world, &[]).await;
    let sidecar = connected(&world).await;
    assert!(watch.line().await.contains("AGENT"));
    let place = format!("{:.8}  {GENERAL:.8}", world.agent.public_key().to_hex());
    let expect = async |watch: &mut Watch, ending: &str| {
        let line = watch.line().await;
        assert!(line.contains(&place) && line.ends_with(ending), "{line}");
    };
    sidecar.agent.start("t").await;
    sidecar.agent.start_tool("t", "c", "terminal").await;
    expect(&mut watch, "turn working").await;
    expect(&mut watch, "tool terminal running").await;

    world.relay.go_down();
    world.relay.come_back();
    watch.until_subscribed().await;
    sidecar.agent.finish("t", "timed_out").await;
    expect(&mut watch, "tool terminal failed").await;
    expect(&mut watch, "turn timed out").await;
    signal(&watch.child, Signal::INT);
    assert!(in_time(watch.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn only_names_and_states_of_genuine_frames_are_shown() {
    let world = World::new().await;
    std::fs::remove_file(world.path("keystile.toml")).unwrap();
    let mut watch = Watch::start(&world, &["--relay", &world.relay.url, "--json"]).await;
    let (owner, agent) = (world.owner.public_key(), world.agent.public_key().to_hex());
    let event = |signer: &Keys, kind: &str, turn: &str, payload: Value| {
        let frame =
            json!({ "kind": kind, "channelId": GENERAL, "turnId": turn, "payload": payload });
        let content =
            nip44::encrypt(signer.secret_key(), &owner, frame.to_string(), Version::V2).unwrap();
        json!(sign(
            signer,
            24200,
            &content,
            &[&["p", &owner.to_hex()], &["agent", &agent], &["frame", "telemetry"]]
        ))
    };
    let mut forged = event(&world.agent, "turn_started", "forged", json!({}));
    forged["created_at"] = 1.into();
    let update = json!({ "sessionUpdate": "tool_call", "toolCallId": "c", "title": "CANARY", "kind": "execute" });
    let refused = json!({ "sessionUpdate": "tool_call", "toolCallId": "d", "kind": "other", "status": "completed", "rawOutput": { "isError": true } });
    let batch = [("turn_started", json!({})), ("acp_read", json!({ "params": { "update": refused } }))]
        .map(|(kind, payload)| json!({ "kind": kind, "channelId": GENERAL, "turnId": "u", "payload": payload }));
    let subscription = world.relay.received("REQ").remove(0);
    for event in [
        forged,
        event(&Keys::generate(), "turn_started", "another signer's", json!({})),
        event(&world.agent, "acp_read", "t", json!({ "params": { "update": update } })),
        event(&world.agent, "turn_error", "t", json!({ "outcome": "exited", "error": "CANARY" })),
        event(&world.agent, "turn_completed", "t", json!({})),
        event(&world.agent, "batch", "", json!({ "events": batch })),
    ] {
        world.relay.push(json!(["EVENT", subscription, event]));
    }
    for expected in [
        json!(["t", null, "working"]),
        json!(["t", "execute", "running"]),
        json!(["t", null, "failed"]),
        json!(["u", null, "working"]),
        json!(["u", "other", "failed"]),
    ] {
        let text = watch.line().await;
        let line: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(json!([line["turn"], line["tool"], line["state"]]), expected);
        assert!(!text.contains("CANARY") && line["agent"] == agent);
    }
}

#[tokio::test]
async fn a_watch_that_cannot_work_says_why() {
    let world = world_with("").await;
    finish(&mut world.keystile(&["watch"])).await.assert_failed(2, "give --key-file");
    finish(&mut world.keystile(&["watch", "--key-file", "absent"]))
        .await
        .assert_failed(2, "No such file");
    let mut stranger = world.keystile(&["watch", "--key-env", "KEY"]);
    stranger.env("KEY", Keys::generate().secret_key().to_secret_hex());
    finish(&mut stranger).await.assert_failed(1, "not a relay member");
}

//! What the owner sees of a wrapped agent, and the owner's Stop.

use nostr::event::Event;
use nostr::key::Keys;
use nostr::nips::nip44::{self, Version};
use serde_json::{Value, json};
use tokio::process::Command;

use super::Rig;
use super::samples::{Format, Mention};
use crate::support::client::code;
use crate::support::{BINARY, GENERAL, OTHER, World, ended, eventually, sign_at, unix_now};

/// Its subscription shows that it is connected, so no frame is dropped for being early.
async fn connected(world: &World, wrapper: Command) -> Rig {
    let before = world.relay.received("REQ").len();
    let rig = Rig::start(world, wrapper).await;
    eventually("it subscribes", async || world.relay.received("REQ").len() > before).await;
    rig
}

fn prompt(world: &World) -> Vec<String> {
    Mention::new(GENERAL, &world.message_in(GENERAL)).blocks(Format::Tagged)
}

#[tokio::test]
async fn the_stream_becomes_frames_that_hold_nothing_private() {
    let world = World::new().await;
    let mut rig = connected(&world, world.acp(&[])).await;
    rig.open("CANARY").await;
    let trigger = world.message_in(GENERAL);
    rig.prompt("CANARY", &Mention::new(GENERAL, &trigger).blocks(Format::OneBlock)).await;
    for (kind, id, title, status) in [
        ("tool_call", "CANARY1", "cat CANARY", json!("pending")),
        ("tool_call_update", "CANARY1", "", Value::Null),
        ("tool_call_update", "CANARY1", "", json!("failed")),
        ("tool_call_update", "CANARY1", "", json!("failed")),
        ("tool_call", "CANARY2", "mcp__buzz__send_message", json!("completed")),
    ] {
        let update = json!({ "sessionUpdate": kind, "toolCallId": id, "title": title, "kind": "execute", "status": status });
        rig.update("CANARY", update).await;
    }
    let refused = json!({ "sessionUpdate": "tool_call", "toolCallId": "CANARY3", "kind": "read", "status": "completed", "rawOutput": { "isError": true } });
    rig.update("CANARY", refused).await;
    rig.speak("CANARY", "CANARY").await;
    rig.end_turn().await;
    let mut story = vec!["started", "new session", "execute executing", "execute failed"];
    story.extend([
        "send_message executing",
        "send_message completed",
        "read executing",
        "read failed",
        "success",
    ]);
    world.expect_story(&story).await;
    assert_eq!(world.frames()[0]["payload"]["triggeringEventIds"], json!([trigger]));

    for (ending, shown) in [
        (json!({ "result": { "stopReason": "cancelled" } }), "cancelled"),
        (json!({ "result": { "stopReason": "max_tokens" } }), "failed"),
        (json!({ "error": { "code": -32603, "message": "CANARY" } }), "failed"),
    ] {
        let mut ending = ending;
        ending["id"] =
            rig.ask("session/prompt", super::prompt_params("CANARY", &prompt(&world))).await["id"]
                .clone();
        // The agent numbers its own requests, and one of those ends nothing.
        rig.pass_back(
            json!({ "id": ending["id"], "method": "session/request_permission", "params": {} }),
        )
        .await;
        rig.pass_back(ending).await;
        story.extend(["started", "old session", shown]);
        world.expect_story(&story).await;
    }
    rig.prompt("CANARY", &prompt(&world)).await;
    drop(rig.agent);
    ended(rig.wrapper).await;
    story.extend(["started", "old session", "failed"]);
    world.expect_story(&story).await;
    assert!(!json!(world.frames()).to_string().contains("CANARY"));
}

#[tokio::test]
async fn in_version_two_a_turn_lasts_until_the_agent_is_idle() {
    let world = World::new().await;
    let mut rig = connected(&world, world.acp(&[])).await;
    let token = rig.open("s").await;
    rig.prompt("s", &prompt(&world)).await;
    rig.answer(json!({ "messageId": "m" })).await;
    token.post(json!({ "content": "still my turn" })).await;
    rig.update(
        "s",
        json!({ "sessionUpdate": "state_update", "state": "idle", "stopReason": "end_turn" }),
    )
    .await;
    assert_eq!(code(&token.say("no longer").await), "denied");
    world.expect_story(&["started", "new session", "success"]).await;
}

#[tokio::test]
async fn nothing_is_shown_twice_unless_the_policy_says_so() {
    let world = World::new().await;
    let mut by_variable = world.acp(&[]);
    by_variable.env("BUZZ_ACP_RELAY_OBSERVER", "true");
    // A shell stands in for the harness, with its flags and without its variables.
    let relay = format!("--relay-url={}", world.relay.url);
    let mut by_flag = world.command(
        "sh",
        &["-c", r#"shift 2; "$0" acp -- "$@"; exit"#, BINARY, "--relay-observer", &relay],
    );
    by_flag.stdin(std::process::Stdio::piped()).env("BUZZ_ACP_PRIVATE_KEY", world.nsec());
    by_flag.env("BUZZ_AUTH_TAG", world.read("owner.tag"));
    for wrapper in [by_variable, by_flag] {
        let mut rig = Rig::start(&world, wrapper).await;
        let token = rig.open("s").await;
        token.say("out of turn").await;
        rig.prompt("s", &prompt(&world)).await;
        token.post(json!({ "content": "hello" })).await;
        rig.end_turn().await;
        rig.stop().await.success();
    }
    let has_subscribed =
        world.relay.with(|it| it.frames.iter().any(|(_, text)| text.contains("[24200]")));
    assert_eq!((world.frames().len(), has_subscribed), (0, false));

    let mut insisting = world.acp_with(&[("[agent]", "[agent]\nreport_activity = true")]);
    insisting.env("BUZZ_ACP_RELAY_OBSERVER", "true");
    let mut rig = connected(&world, insisting).await;
    rig.prompt("s", &prompt(&world)).await;
    rig.stop().await.success();
    world.expect_story(&["started", "old session", "cancelled"]).await;
}

fn control(world: &World, author: &Keys, second: u64, direction: &str, request: &Value) -> Event {
    let (agent, plaintext) = (world.agent.public_key(), request.to_string());
    // Both directions share one key, so this is also what the agent itself could encrypt.
    let content = nip44::encrypt(world.owner.secret_key(), &agent, plaintext, Version::V2).unwrap();
    let tags: [&[&str]; 3] =
        [&["p", &agent.to_hex()], &["agent", &agent.to_hex()], &["frame", direction]];
    sign_at(second, author, 24200, &content, &tags)
}

#[tokio::test]
async fn only_a_genuine_fresh_and_new_request_of_the_owners_cancels_and_each_is_answered() {
    let world = World::new().await;
    let mut rig =
        connected(&world, world.acp_with(&[("reply_fallback = false", "reply_fallback = true")]))
            .await;
    let subscription = world.relay.received("REQ").remove(0);
    let deliver = |event: Value| world.relay.push(json!(["EVENT", subscription, event]));
    let stop = |channel: &str, id: &str| json!({ "type": "cancel_turn", "channelId": channel, "requestId": id });
    let answers = async |count: usize| {
        let all = || world.frames().into_iter().filter(|frame| frame["kind"] == "control_result");
        eventually("the owner is answered", async || all().count() >= count).await;
        all().map(|frame| json!([frame["channelId"], frame["payload"]])).collect::<Vec<_>>()
    };
    let answer = |channel, id, status| json!([channel, { "type": "cancel_turn", "status": status, "requestId": id }]);
    let (owner, now) = (&world.owner, unix_now());
    let token = rig.open("s").await;
    rig.prompt("s", &prompt(&world)).await;
    rig.speak("s", "Working on it").await;

    let genuine = json!(control(&world, owner, now, "control", &stop(GENERAL, "real")));
    deliver(genuine.clone());
    let told = rig.agent.hear().await;
    assert_eq!(
        told,
        json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": { "sessionId": "s" } })
    );
    assert_eq!(code(&token.say("one more thing").await), "denied");
    rig.end_turn().await;
    assert_eq!(answers(1).await, [answer(GENERAL, "real", "sent")]);

    rig.prompt("s", &prompt(&world)).await;
    let request = stop(GENERAL, "bad");
    let mut tampered = json!(control(&world, owner, now, "control", &request));
    tampered["created_at"] = (now + 1).into();
    for event in [
        genuine,
        tampered,
        json!(control(&world, &world.agent, now, "control", &request)),
        json!(control(&world, &Keys::generate(), now, "control", &request)),
        json!(control(&world, owner, now, "telemetry", &request)),
        json!(control(&world, owner, now - 100, "control", &request)),
        json!(control(&world, owner, now + 400, "control", &request)),
        json!(control(
            &world,
            owner,
            now,
            "control",
            &json!({ "type": "switch_model", "channelId": GENERAL })
        )),
        json!(control(&world, owner, now, "control", &stop(OTHER, "elsewhere"))),
    ] {
        deliver(event);
    }
    assert_eq!(answers(2).await[1..], [answer(OTHER, "elsewhere", "no_active_turn")]);
    token.post(json!({ "content": "undisturbed" })).await;
    assert_eq!(rig.ask("ping", json!({})).await["method"], "ping");
    assert_eq!(world.posts().len(), 1);
    let numbers: Vec<u64> =
        world.frames().iter().map(|frame| frame["seq"].as_u64().unwrap()).collect();
    assert!(numbers.is_sorted_by(|earlier, later| earlier < later), "{numbers:?}");
}

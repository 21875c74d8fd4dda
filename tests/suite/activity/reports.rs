//! `POST /v1/activity`, and the frames that come of it.

use std::collections::HashSet;

use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use serde_json::{Value, json};

use super::desktop::{Desktop, Seen, Version};
use super::{connected, world_with};
use crate::support::sidecar::Sidecar;
use crate::support::{BINARY, GENERAL, OTHER, World, eventually, finish};

#[tokio::test]
async fn a_turn_becomes_exactly_these_frames() {
    let world = world_with("").await;
    let sidecar = connected(&world).await;
    let (agent, trigger) = (&sidecar.agent, "AB".repeat(32));
    agent
        .report(
            "turn_started",
            json!({ "turn": "t", "channel": GENERAL.to_uppercase(), "trigger": trigger }),
        )
        .await;
    agent
        .report("session_resolved", json!({ "turn": "t", "session": "s", "new_session": true }))
        .await;
    agent.start_tool("t", "c", "terminal").await;
    agent.report("progress", json!({ "turn": "t" })).await;
    agent.report("tool_finished", json!({ "turn": "t", "call": "c", "status": "failed" })).await;
    agent.finish("t", "timed_out").await;
    world
        .expect_story(&[
            "started",
            "new session",
            "terminal executing",
            "terminal failed",
            "timed_out",
        ])
        .await;

    let frames = world.frames();
    let (turn, session) = (&frames[0]["turnId"], &frames[1]["sessionId"]);
    let call = &frames[2]["payload"]["params"]["update"]["toolCallId"];
    assert!([turn, session, call].iter().all(|alias| alias.as_str().unwrap().len() == 32));
    let tool = |update: &str, status: &str| {
        let update = json!({
            "sessionUpdate": update, "toolCallId": call, "title": "terminal", "toolName": "terminal",
            "status": status, "rawInput": {},
        });
        json!({ "jsonrpc": "2.0", "method": "session/update", "params": { "sessionId": session, "update": update } })
    };
    let expected = [
        (
            "turn_started",
            json!({ "source": "channel", "triggeringEventIds": [trigger.to_lowercase()] }),
        ),
        ("session_resolved", json!({ "sessionId": session, "isNewSession": true })),
        ("acp_read", tool("tool_call", "executing")),
        ("acp_read", tool("tool_call_update", "failed")),
        (
            "turn_error",
            json!({ "status": "timed_out", "outcome": "timed_out", "error": "The turn timed out" }),
        ),
    ];
    for ((seq, frame), (kind, payload)) in (1..).zip(&frames).zip(expected) {
        // The start may leave before or after the session is known.
        let session = if seq == 1 { &frame["sessionId"] } else { session };
        let whole = json!({
            "seq": seq, "timestamp": frame["timestamp"], "kind": kind, "agentIndex": null, "channelId": GENERAL,
            "sessionId": session, "turnId": turn, "payload": payload, "startedAt": frames[0]["startedAt"],
        });
        assert_eq!(*frame, whole);
    }
    let (events, (owner, agent)) =
        (world.relay.received("EVENT"), (world.owner.public_key(), world.agent.public_key()));
    assert_eq!(events.len(), 5);
    for event in events {
        assert_eq!(event["kind"], 24200);
        assert_eq!(event["tags"], json!([["p", owner], ["agent", agent], ["frame", "telemetry"]]));
    }
}

#[tokio::test]
async fn the_first_outcome_stands_and_open_rows_close_before_it() {
    let world = world_with("").await;
    let sidecar = connected(&world).await;
    let agent = &sidecar.agent;
    agent.finish("overtook its start", "success").await;
    agent.start("overtook its start").await;
    for (turn, outcome) in [("a", "success"), ("b", "failed"), ("c", "cancelled")] {
        agent.start(turn).await;
        agent.start(turn).await;
        agent.start_tool(turn, "call", "edit").await;
        agent.finish(turn, outcome).await;
        agent.finish(turn, "timed_out").await;
        agent.start(turn).await;
        agent.start_tool(turn, "late", "late").await;
    }
    sidecar.stop().await;
    let turn = |outcome| ["started", "edit executing", "edit failed", outcome];
    assert_eq!(world.story(), ["success", "failed", "cancelled"].map(turn).concat());
}

#[tokio::test]
async fn ids_belong_to_their_session_and_aliases_never_repeat() {
    let world = world_with("").await;
    for _process in 0..2 {
        let sidecar = connected(&world).await;
        let other = sidecar.agent.with_token(&world.mint(&[]).await);
        for agent in [&sidecar.agent, &other] {
            agent.report("turn_started", json!({ "turn": "t", "session": "s" })).await;
            agent.start_tool("t", "c", "edit").await;
        }
        other.finish("t", "failed").await;
        sidecar.agent.finish("t", "success").await;
        sidecar.stop().await;
    }
    let frames = world.frames();
    for path in ["/turnId", "/sessionId", "/payload/params/update/toolCallId"] {
        assert_eq!(
            frames.iter().filter_map(|frame| frame.pointer(path)).collect::<HashSet<_>>().len(),
            4,
            "{path}"
        );
    }
    assert_eq!(world.story().iter().filter(|told| *told == "success").count(), 2);

    let mut desktop = Desktop::new(Version::June, false, 0);
    frames.iter().for_each(|frame| desktop.receive(&Seen::from(frame), 0));
    assert_eq!((desktop.badges(0).len(), desktop.tool_rows()["edit"].as_str()), (0, "failed"));
}

#[tokio::test]
async fn only_plain_listed_tool_names_are_shown_and_no_id_is() {
    let world = world_with("tool_names = ['read_*', 'nsec*', 'Bash']\nbudget = '99/min'").await;
    let sidecar = connected(&world).await;
    let nsec = world.nsec();
    let long_id = |n: usize| format!("{n}{}", "CANARY".repeat(700).split_at(4095).0);
    let names = [
        "read_file",
        "Bash",
        "bash",
        "read_\n/CANARY/path",
        &format!("read_{}", "x".repeat(60)),
        &nsec,
    ];
    sidecar
        .agent
        .report("turn_started", json!({ "turn": long_id(9), "session": long_id(8) }))
        .await;
    for (n, name) in names.iter().enumerate() {
        sidecar.agent.start_tool(&long_id(9), &long_id(n), name).await;
    }
    let log = sidecar.stop().await;
    let shown = ["read_file", "Bash", "tool", "tool", "tool", "tool"];
    let rows =
        ["executing", "failed"].map(|status| shown.map(|name| format!("{name} {status}"))).concat();
    assert_eq!(world.story()[1..13], rows);
    assert!(!format!("{:?}{log}{}", world.frames(), world.read("audit.jsonl")).contains("CANARY"));
}

#[tokio::test]
async fn a_malformed_or_forbidden_report_is_refused_and_nothing_is_sent() {
    let world = world_with("").await;
    let sidecar = connected(&world).await;
    let start =
        |name: &str, value: Value| json!({ "phase": "turn_started", "turn": "t", name: value });
    let invalid = (400, "invalid_request");
    for (event, expected) in [
        (start("channel", json!(OTHER)), (403, "denied")),
        (start("channel", json!("general")), (400, "invalid_channel")),
        (start("trigger", json!("CANARY")), (400, "invalid_event_id")),
        (start("trigger", json!(world.secret_hex())), (400, "secret_in_content")),
        (start("prompt", json!("CANARY")), invalid),
        (start("metadata", json!({ "CANARY": 1 })), invalid),
        (start("turn", json!("x".repeat(4097))), invalid),
        (start("turn", json!(1)), invalid),
        (start("phase", json!("turn_liveness")), invalid),
        (json!({ "phase": "turn_finished", "turn": "t" }), invalid),
        (json!({ "phase": "turn_finished", "turn": "t", "outcome": "CANARY" }), invalid),
        (json!({ "phase": "turn_finished", "turn": "t", "outcome": { "success": null } }), invalid),
        (
            json!({ "phase": "turn_finished", "turn": "t", "outcome": "failed", "error": "CANARY" }),
            invalid,
        ),
        (json!(["turn_started", "t"]), invalid),
    ] {
        let reply = sidecar.agent.http("POST", "/v1/activity", &[], &event.to_string()).await;
        assert_eq!(reply.refusal(), expected, "{event:.200}");
        assert!(!reply.text.contains("CANARY"));
        assert_eq!(world.audit().pop().unwrap()["code"], expected.1);
    }
    assert_eq!(
        sidecar.agent.http("POST", "/mcp/activity", &[], "{}").await.refusal(),
        (404, "not_found")
    );
    let grants = sidecar.agent.session().await.json["grants"].clone();
    assert_eq!(grants[1], json!({ "target": "activity", "channels": [GENERAL] }));
    sidecar.stop().await;
    world.assert_nothing_sent();
}

#[tokio::test]
async fn without_a_rule_or_without_the_module_every_report_is_denied() {
    for table in ["[activity]", ""] {
        let world = World::new().await;
        world.append_to_policy(table);
        let sidecar = connected(&world).await;
        for phase in ["turn_started", "progress"] {
            let event = json!({ "phase": phase, "turn": "t" }).to_string();
            assert_eq!(
                sidecar.agent.http("POST", "/v1/activity", &[], &event).await.refusal(),
                (403, "denied")
            );
        }
        sidecar.stop().await;
        world.assert_nothing_sent();
    }
}

#[tokio::test]
async fn a_rate_limits_starts_and_never_an_end() {
    let world = world_with("").await;
    world.append_to_policy("rate = '1/h'");
    let sidecar = connected(&world).await;
    sidecar.agent.start("t").await;
    sidecar.agent.start("t").await;
    let second = json!({ "phase": "turn_started", "turn": "u" }).to_string();
    assert_eq!(
        sidecar.agent.http("POST", "/v1/activity", &[], &second).await.refusal(),
        (429, "rate_limited")
    );
    sidecar.agent.finish("t", "success").await;
    sidecar.stop().await;
    assert_eq!(world.story(), ["started", "success"]);
}

#[tokio::test]
async fn forgotten_turns_are_ended_for_the_agent() {
    let world = world_with("").await;
    let sidecar = connected(&world).await;
    let agent = sidecar.agent.with_token(&world.mint(&[]).await);
    let in_session = |turn: &str| json!({ "turn": turn, "session": "s" });
    agent.report("turn_started", in_session("superseded")).await;
    agent.report("turn_started", in_session("its conversation ends")).await;
    agent.report("session_ended", json!({ "session": "s" })).await;
    agent.start("its token is revoked").await;
    agent.http("DELETE", "/v1/session", &[], "").await;
    world.expect_story(&["started", "cancelled"].repeat(3)).await;
    sidecar.agent.start("we drain").await;
    sidecar.stop().await;
    assert_eq!(world.story(), ["started", "cancelled"].repeat(4));
}

#[tokio::test]
async fn a_silent_turn_gets_liveness_and_then_times_out() {
    let world = world_with("liveness = '100ms'\nidle_limit = '3s'").await;
    let sidecar = connected(&world).await;
    sidecar.agent.start("t").await;
    eventually("it times out", async || world.story().contains(&"timed_out".into())).await;
    sidecar.stop().await;
    let mut story = world.story();
    story.dedup();
    assert_eq!(story, ["started", "alive", "timed_out"]);
}

#[tokio::test]
async fn a_turn_fails_if_its_agent_dies_and_is_cancelled_if_it_just_leaves() {
    let start =
        r#"echo '{"hook_event_name":"UserPromptSubmit","session_id":"s"}' | "$0" hook claude"#;
    for (end, outcome) in
        [("kill -KILL $$", "failed"), ("exit 3", "failed"), ("exit 0", "cancelled")]
    {
        let world = world_with("").await;
        finish(&mut world.run(&["sh", "-c", &format!("{start}; {end}"), BINARY])).await;
        assert_eq!(world.story().last().unwrap(), outcome, "{end}");
    }
}

#[tokio::test]
async fn the_owner_is_checked_and_only_the_policy_can_name_one() {
    let world = world_with("").await;
    let original = world.read("keystile.toml");
    let owner = |key: &str| format!("[activity]\nowner = '{key}'");
    for (from, to, status, said) in [
        ("[activity]", owner("npub1nonsense"), 2, "expected the owner's public key"),
        ("[activity]", owner(&"f".repeat(64)), 2, "on the curve"),
        ("[activity]", owner(&world.agent.public_key().to_hex()), 2, "agent's own key"),
        ("[activity]", owner(&world.secret_hex()), 2, "secret key"),
        ("[activity]", owner(&Keys::generate().public_key().to_hex()), 0, "names another owner"),
        ("[activity]", owner(&world.owner.public_key().to_bech32().unwrap()), 0, ""),
        ("[activity]", "[activity]\nowner = { env = 'OWNER' }".into(), 2, "expected a string"),
        ("[activity]", "[activity]\ntool_names = ['a b']".into(), 2, "can never match"),
        ("[activity]", "[activity]\nliveness = '1m'".into(), 0, "flicker"),
        ("auth_tag", "# auth_tag".into(), 2, "needs an owner"),
        ("[buzz]\nrelay", "# relay".into(), 2, "needs a relay"),
        ("target = 'activity'", "target = 'activity'\ntools = ['x']".into(), 2, "has no tools"),
    ] {
        world.write("keystile.toml", original.replace(from, &to));
        finish(&mut world.keystile(&["check"])).await.assert_failed(status, said);
    }
    world.write("keystile.toml", original);
    let mut serve = world.keystile(&["serve"]);
    serve.env("KEYSTILE_ACTIVITY_OWNER", Keys::generate().public_key().to_hex());
    let sidecar = Sidecar::start(&world, &mut serve).await;
    sidecar.agent.start("t").await;
    sidecar.stop().await;
    assert_eq!(world.story().last().unwrap(), "cancelled");
}

//! Each agent's hook payloads, through the command and through the route.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::process::Command;

use super::{connected, world_with};
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, OTHER, World, ended};

/// Every member that any of the three is known to send and that must not leave, nested or not.
const PRIVATE: [&str; 35] = [
    "model",
    "user_message",
    "conversation_history",
    "sender_id",
    "args",
    "middleware_trace",
    "result",
    "error_message",
    "error_type",
    "assistant_response",
    "request",
    "error",
    "base_url",
    "child_goal",
    "child_summary",
    "cwd",
    "tool_input",
    "profile",
    "transcript_path",
    "permission_mode",
    "session_title",
    "prompt",
    "attachments",
    "mcp_server",
    "tool_response",
    "reason",
    "last_assistant_message",
    "background_tasks",
    "session_crons",
    "error_details",
    "task_id",
    "agent_type",
    "title",
    "delivery_id",
    "parent_turn_id",
];

/// A payload with a canary in every private member, and in every id.
fn payload(event: &str, members: Value) -> Value {
    let planted =
        || Value::Object(PRIVATE.iter().map(|name| (name.to_string(), json!("CANARY"))).collect());
    let mut payload = planted();
    payload["extra"] = planted();
    payload["tool_input"] =
        json!({ "command": "CANARY", "tool_name": "CANARY", "hook_event_name": "Stop" });
    payload["hook_event_name"] = event.into();
    payload["session_id"] = "CANARY-session".into();
    for (path, value) in members.as_object().unwrap() {
        *path.split('.').fold(&mut payload, |inner, name| &mut inner[name]) = value.clone();
    }
    payload
}

fn hermes() -> (Vec<Value>, Vec<&'static str>) {
    let on = |event, turn: &str, mut members: Value| {
        members["extra.turn_id"] = format!("CANARY:{turn}").into();
        payload(event, members)
    };
    let tool = |event, call: &str, status: &str| {
        on(
            event,
            "1",
            json!({ "tool_name": "terminal", "extra.tool_call_id": format!("CANARY{call}"), "extra.status": status }),
        )
    };
    let end = |turn, completed, interrupted| {
        on(
            "on_session_end",
            turn,
            json!({ "extra.completed": completed, "extra.interrupted": interrupted }),
        )
    };
    let start = |turn| {
        on("pre_llm_call", turn, json!({ "extra.is_first_turn": turn == "1", "tool_name": null }))
    };
    let events = vec![
        payload("on_session_start", json!({})),
        start("1"),
        tool("pre_tool_call", "a", ""),
        tool("post_tool_call", "a", "ok"),
        on("pre_llm_call", "child", json!({ "extra.platform": "subagent", "session_id": "child" })),
        on("on_session_end", "child", json!({ "extra.platform": "subagent" })),
        on("api_request_error", "1", json!({})),
        tool("pre_tool_call", "b", ""),
        tool("post_tool_call", "b", "error"),
        tool("pre_tool_call", "c", ""),
        on(
            "post_tool_call",
            "1",
            json!({ "extra.tool_call_id": "CANARYc", "extra.status": "ok", "extra.result": r#"{"output": "CANARY", "exit_code": 1}"# }),
        ),
        on("post_llm_call", "1", json!({})),
        on("on_session_end", "1", json!({ "extra.completed": true, "session_id": "compressed" })),
        start("2"),
        end("2", false, false),
        start("3"),
        end("3", true, true),
        start("4"),
        payload("on_session_end", json!({ "extra.interrupted": true })),
        start("5"),
        on("api_request_error", "5", json!({})),
        start("6"),
        payload("on_session_finalize", json!({})),
    ];
    let first = [
        "started",
        "new session",
        "terminal executing",
        "terminal completed",
        "terminal executing",
        "terminal failed",
        "terminal executing",
        "terminal failed",
        "success",
    ];
    let later = ["failed", "cancelled", "cancelled", "failed", "cancelled"]
        .map(|end| ["started", "old session", end]);
    (events, [&first[..], &later.concat()].concat())
}

fn claude_or_codex(turn_member: Option<&str>, is_claude: bool) -> (Vec<Value>, Vec<&'static str>) {
    let on = |event, turn: &str, mut members: Value| {
        turn_member.into_iter().for_each(|name| members[name] = format!("CANARY{turn}").into());
        payload(event, members)
    };
    let tool = |event, turn, call: &str| {
        on(event, turn, json!({ "tool_name": "Bash", "tool_use_id": format!("CANARY{call}") }))
    };
    let plain = |event, turn| on(event, turn, json!({}));
    let mut events = vec![
        payload("SessionStart", json!({ "source": "startup" })),
        plain("UserPromptSubmit", "1"),
        tool("PreToolUse", "1", "a"),
        on("UserPromptSubmit", "child", json!({ "agent_id": "CANARY" })),
        on(
            "PreToolUse",
            "1",
            json!({ "agent_id": "CANARY", "tool_name": "Hidden", "tool_use_id": "x" }),
        ),
        plain("SubagentStop", "1"),
        tool("PostToolUse", "1", "a"),
        plain("Stop", "1"),
        tool("PreToolUse", "1", "after a vetoed stop"),
        plain("Stop", "1"),
        payload("SessionStart", json!({ "source": "resume" })),
        plain("UserPromptSubmit", "2"),
        plain("Interrupt", "2"),
        plain("UserPromptSubmit", "3"),
        plain("SessionEnd", "3"),
    ];
    let mut story = vec!["started", "new session", "Bash executing", "Bash completed", "success"];
    story.extend(["started", "old session", "cancelled"].repeat(2));
    if is_claude {
        events.push(plain("UserPromptSubmit", "4"));
        events.extend(
            ["PreToolUse", "PostToolUseFailure", "PreToolUse", "PermissionDenied"]
                .map(|e| tool(e, "4", "b")),
        );
        events.push(plain("StopFailure", "4"));
        story.extend([
            "started",
            "old session",
            "Bash executing",
            "Bash failed",
            "Bash executing",
            "Bash failed",
            "failed",
        ]);
    }
    (events, story)
}

fn hook(world: &World, url: &str, arguments: &[&str]) -> Command {
    let mut command = world.keystile(arguments);
    command.env("KEYSTILE_URL", url).env("KEYSTILE_TOKEN_FILE", "token").stdin(Stdio::piped());
    command
}

/// Feeds a hook, and checks that it took all its input, printed nothing and exited with 0.
async fn feed(command: &mut Command, input: &str) {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let ended = ended(child).await;
    assert_eq!((ended.code, ended.stdout.as_str(), ended.stderr.as_str()), (Some(0), "", ""));
}

async fn post(sidecar: &Sidecar, route: &str, body: &str) {
    let reply = sidecar.agent.http("POST", route, &[], body).await;
    assert_eq!((reply.status, reply.text.as_str()), (200, "{}"));
}

#[tokio::test]
async fn each_source_tells_its_story_and_no_canary_leaves() {
    let sources = [
        ("hermes", hermes()),
        ("claude", claude_or_codex(Some("prompt_id"), true)),
        ("claude", claude_or_codex(None, true)),
        ("codex", claude_or_codex(Some("turn_id"), false)),
    ];
    for ((source, (events, story)), by_command) in
        sources.iter().flat_map(|s| [(s, true), (s, false)])
    {
        let world = world_with("budget = '999/min'\nliveness = '20s'").await;
        let sidecar = connected(&world).await;
        for event in events.iter().map(Value::to_string) {
            match by_command {
                true => {
                    feed(
                        &mut hook(&world, &sidecar.agent.address.to_url(), &["hook", source]),
                        &event,
                    )
                    .await
                }
                false => post(&sidecar, &format!("/v1/hooks/{source}"), &event).await,
            }
        }
        world.expect_story(story).await;
        let metrics = sidecar.admin_get("/metrics").await.text;
        let emitted = [
            json!(world.frames()).to_string(),
            metrics,
            sidecar.stop().await,
            world.read("audit.jsonl"),
        ];
        assert_eq!(emitted.iter().position(|text| text.contains("CANARY")), None, "{source}");
        assert_eq!(world.story(), *story);
    }
}

#[tokio::test]
async fn a_20_mb_payload_is_skimmed_for_its_event() {
    let world = world_with("liveness = '20s'").await;
    let sidecar = connected(&world).await;
    // The bulk comes first, and has what a strict parser would refuse.
    let huge = |event| {
        let bulk = format!(r#""\ud800{}""#, "x".repeat(20 << 20));
        format!(
            r#"{{"prompt":{bulk},"deep":{}{},"hook_event_name":"{event}","session_id":"s"}}"#,
            "[".repeat(999),
            "]".repeat(999)
        )
    };
    feed(
        &mut hook(&world, &sidecar.agent.address.to_url(), &["hook", "claude"]),
        &huge("UserPromptSubmit"),
    )
    .await;
    post(&sidecar, "/v1/hooks/claude", &huge("Stop")).await;
    world.expect_story(&["started", "old session", "success"]).await;
}

#[tokio::test]
async fn a_result_of_60_mb_still_gives_its_exit_code() {
    let world = world_with("liveness = '20s'").await;
    let sidecar = connected(&world).await;
    let result = format!(r#"{{\"output\":\"{}\",\"exit_code\":1}}"#, "x".repeat(60_000_000));
    for (event, result) in
        [("pre_llm_call", ""), ("pre_tool_call", ""), ("post_tool_call", &result)]
    {
        let payload = format!(
            r#"{{"hook_event_name":"{event}","session_id":"s","tool_name":"terminal",
            "extra":{{"result":"{result}","turn_id":"1","tool_call_id":"a","status":"ok"}}}}"#
        );
        post(&sidecar, "/v1/hooks/hermes", &payload).await;
    }
    world.expect_story(&["started", "old session", "terminal executing", "terminal failed"]).await;
}

#[tokio::test]
async fn the_channel_comes_from_the_flag_or_the_query_within_the_rules() {
    let world = world_with("").await;
    world.edit_policy("['{channel}']", &format!("['{OTHER}']"));
    let sidecar = connected(&world).await;
    let start = payload("UserPromptSubmit", json!({})).to_string();
    for query in [format!("?channel={GENERAL}"), "?channel=general".into(), String::new()] {
        post(&sidecar, &format!("/v1/hooks/codex{query}"), &start).await;
        assert_eq!(world.audit().pop().unwrap()["decision"], "deny");
    }
    post(&sidecar, "/v1/hooks/codex", "not json").await;
    assert_eq!(
        sidecar.agent.http("POST", "/v1/hooks/other", &[], &start).await.refusal(),
        (404, "not_found")
    );
    world.assert_nothing_sent();

    feed(
        &mut hook(&world, &sidecar.agent.address.to_url(), &["hook", "codex", "--channel", OTHER]),
        &start,
    )
    .await;
    world.expect_story(&["started", "old session"]).await;
    assert_eq!(world.frames()[0]["channelId"], OTHER);
}

#[tokio::test]
async fn nothing_makes_a_hook_disturb_the_agent() {
    let world = world_with("").await;
    let sidecar = connected(&world).await;
    let live = sidecar.agent.address.to_url();
    let start = payload("UserPromptSubmit", json!({ "prompt": "x".repeat(1 << 20) })).to_string();
    for arguments in [
        &["hook"][..],
        &["hook", "gemini"],
        &["hook", "claude", "--chanel", "x"],
        &["hook", "claude", "--channel"],
        &["hook", "claude", "--channel", "general"],
        &["--bad", "hook", "claude"],
    ] {
        feed(&mut hook(&world, &live, arguments), &start).await;
    }
    for input in ["", "not json", "[]", r#"{"hook_event_name":5}"#] {
        feed(&mut hook(&world, &live, &["hook", "claude"]), input).await;
    }
    let never_answers = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for url in [
        format!("http://{}", never_answers.local_addr().unwrap()),
        "unix:absent".into(),
        String::new(),
    ] {
        feed(&mut hook(&world, &url, &["hook", "claude"]), &start).await;
    }
    let mut stdin_stays_open = hook(&world, &live, &["hook", "claude"]).spawn().unwrap();
    let _stdin = stdin_stays_open.stdin.take();
    ended(stdin_stays_open).await.success();

    let mut slow = hook(&world, "unix:absent", &["hook", "claude"]).spawn().unwrap();
    for _piece in 0..20 {
        slow.stdin.as_mut().unwrap().write_all(b" ").await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    ended(slow).await.success();

    let mut verbose =
        hook(&world, "unix:absent", &["hook", "claude", "--verbose"]).spawn().unwrap();
    verbose.stdin.take().unwrap().write_all(start.as_bytes()).await.unwrap();
    ended(verbose).await.assert_failed(0, "Cannot reach the sidecar");
    sidecar.stop().await;
    world.assert_nothing_sent();
}

#[test]
fn the_shipped_settings_name_every_event_that_their_source_acts_on() {
    for (settings, is_claude, target) in [
        (include_str!("../../../config/hooks/claude.json"), true, "keystile hook claude"),
        (include_str!("../../../config/hooks/claude-http.json"), true, "/v1/hooks/claude"),
        (include_str!("../../../config/hooks/codex.json"), false, "keystile hook codex"),
    ] {
        let settings: Value = serde_json::from_str(settings).unwrap();
        let (events, _) = claude_or_codex(None, is_claude);
        let names = events.iter().map(|event| event["hook_event_name"].as_str().unwrap());
        // Claude Code runs no HTTP hook at a session's start.
        let skipped = ["SubagentStop", if target.starts_with('/') { "SessionStart" } else { "" }];
        for name in names.filter(|name| !skipped.contains(name)) {
            assert!(settings["hooks"][name][0]["hooks"][0].to_string().contains(target), "{name}");
        }
    }
}

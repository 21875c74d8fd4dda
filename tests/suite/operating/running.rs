//! Audit lines, metrics, logs and the drain.

use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::client::code;
use crate::support::relay::Fault;
use crate::support::{GENERAL, OTHER, World, eventually, finish, in_time, signal};

#[tokio::test]
async fn each_decision_has_one_audit_line_and_one_count() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let id =
        sidecar.agent.post(json!({ "content": "x", "reply_to": world.message_in(GENERAL) })).await;
    sidecar.agent.send(json!({ "content": "x", "channel": OTHER })).await;

    let session = sidecar.agent.session().await.json["id"].clone();
    let mut lines = world.audit();
    for line in &mut lines {
        let line = line.as_object_mut().unwrap();
        line.retain(|name, _| !["request", "chain", "seq", "prev"].contains(&name.as_str()));
        humantime::parse_rfc3339(line.remove("time").unwrap().as_str().unwrap()).unwrap();
        assert_eq!(
            [line.remove("session"), line.remove("role")],
            [Some(session.clone()), Some(json!("assistant"))]
        );
    }
    assert_eq!(
        lines,
        [
            json!({ "target": "session", "action": "mint", "decision": "allow" }),
            json!({ "target": "buzz", "action": "look_up_event", "decision": "allow", "rule": "chat" }),
            json!({ "target": "buzz", "action": "look_up_channels", "decision": "allow", "rule": "chat" }),
            json!({ "target": "buzz", "action": "send_message", "decision": "allow", "rule": "chat" }),
            json!({ "target": "buzz", "action": "publish", "decision": "allow", "event_id": id }),
            json!({ "target": "buzz", "action": "send_message", "decision": "deny", "code": "denied", "reason": "no_rule", "nearest_rule": "chat" }),
        ]
    );
    assert_eq!(world.mode("audit.jsonl"), 0o600);
    for (series, value) in [
        (r#"decisions_total{decision="allow",target="buzz"}"#, 3),
        (r#"decisions_total{decision="deny",target="buzz"}"#, 1),
        (r#"rule_decisions_total{decision="allow",role="assistant",rule="chat"}"#, 3),
        (r#"refusals_total{code="denied"}"#, 1),
        (r#"request_duration_seconds_count{target="buzz"}"#, 2),
        (concat!(r#"build_info{version=""#, env!("CARGO_PKG_VERSION"), r#""}"#), 1),
        ("events_published_total", 1),
        ("relay_connected", 1),
        ("sessions_active", 1),
    ] {
        assert_eq!(sidecar.metric(series).await, Some(value.into()), "{series}");
    }
    assert_eq!(sidecar.admin_get("/healthz").await.status, 200);
}

#[tokio::test]
async fn without_a_file_audit_lines_go_to_the_log_at_any_level() {
    let world = World::new().await;
    world.edit_policy("audit =", "# audit =");
    let mut run = world.run(&["true"]);
    let quiet = finish(run.env("KEYSTILE_LOG_LEVEL", "error")).await.stderr;
    let actions = quiet
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["action"].clone());
    assert_eq!(actions.collect::<Vec<_>>(), ["mint", "revoke"]);

    let text = finish(run.env("KEYSTILE_LOG_LEVEL", "info").env("KEYSTILE_LOG_FORMAT", "text"))
        .await
        .stderr;
    assert!(text.contains(r#" INFO listening door="agent""#), "{text}");
}

#[tokio::test]
async fn a_request_that_cannot_be_audited_is_refused() {
    let world = World::new().await;
    finish(&mut world.command("mkfifo", &["audit.jsonl"])).await.success();
    let mut reader = world.command("cat", &["audit.jsonl"]).spawn().unwrap();
    let sidecar = world.serve().await;
    in_time(BufReader::new(reader.stdout.take().unwrap()).lines().next_line()).await.unwrap();
    reader.kill().await.unwrap();

    assert_eq!(code(&sidecar.agent.say("unrecorded").await), "internal");
    assert!(sidecar.metric("audit_failures_total").await >= Some(1.0));
    world.assert_nothing_sent();
}

#[tokio::test]
async fn sigterm_lets_a_call_finish_and_takes_no_new_one() {
    let world = World::new().await;
    world.set("limits", "drain = '30s'");
    let sidecar = world.serve().await;
    world.relay.on_events([Fault::StoreSilently]);
    let drain = async {
        eventually("the event is out", async || world.posts().len() == 1).await;
        signal(&sidecar.child, Signal::TERM);
        eventually("it is unready", async || sidecar.admin_get("/readyz").await.status == 503)
            .await;
        assert!(keystile::os::net::connect(&sidecar.agent.address).await.is_err());
        world.relay.push(json!(["OK", world.posts()[0].id, true, ""]));
    };
    tokio::join!(sidecar.agent.post(json!({ "content": "last words" })), drain);
    assert!(sidecar.stop().await.contains("drained"));
    assert!(!world.path("control").exists() && !world.path("token").exists());
}

#[tokio::test]
async fn a_drain_answers_truthfully_what_it_cuts_short() {
    for (relay_is_up, expected) in [(true, "outcome_unknown"), (false, "relay_unavailable")] {
        let world = World::new().await;
        world.set("limits", "drain = '300ms'");
        world.set("buzz", "timeout = '1h'");
        world.relay.on_events(std::iter::repeat_n(Fault::StoreSilently, 9));
        world.relay.with(|script| script.refuses_connections = !relay_is_up);
        let sidecar = world.serve().await;
        let agent = sidecar.agent.clone();
        let stop = async {
            let under_way =
                || world.audit().len() >= 2 && world.posts().len() == usize::from(relay_is_up);
            eventually("the call is under way", async || under_way()).await;
            sidecar.stop().await
        };
        let (result, _) = tokio::join!(
            agent.send(json!({ "content": "cut short", "idempotency_key": "k" })),
            stop
        );
        // The next process will not know the key.
        assert_eq!(result["error"]["retryable"], !relay_is_up);
        assert_eq!(code(&result), expected);
        assert_eq!(world.audit().pop().unwrap()["code"], expected);
    }
}

#[tokio::test]
async fn an_audit_reader_that_stalls_stops_requests_but_not_the_sidecar() {
    let world = World::new().await;
    finish(&mut world.command("mkfifo", &["audit.jsonl"])).await.success();
    let _reader = world.command("sh", &["-c", "exec sleep 600 < audit.jsonl"]).spawn().unwrap();
    let sidecar = world.serve().await;
    eventually("the pipe is full", async || {
        for _ in 0..100 {
            sidecar.agent.say("").await;
        }
        sidecar.metric("audit_failures_total").await > Some(0.0)
    })
    .await;
    assert_eq!(code(&sidecar.agent.say("unrecorded").await), "internal");
    world.assert_nothing_sent();
    sidecar.stop().await;
}

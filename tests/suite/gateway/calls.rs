//! Requests and their answers: identity, ids, cancellation, and text that must not change.

use serde_json::{Value, json};

use super::{Rig, pairings};
use crate::support::agent::{call, refusal, text_of};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::eventually;
use crate::support::mock_server::{notification, result};

#[tokio::test]
async fn a_client_of_either_protocol_sees_the_identity_of_a_server_of_either() {
    for server in PROTOCOLS {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
        let capabilities = json!({
            "tools": { "listChanged": true }, "prompts": {}, "resources": { "subscribe": true },
            "completions": {}, "logging": {},
        });
        let identity = json!({ "name": "mock", "version": "1.2" });
        let version = if server == Protocol::Handshake { "2025-06-18" } else { "2025-11-25" };
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": { "sampling": {}, "roots": {} } });
        assert_eq!(
            agent.ask("initialize", hello).await["result"],
            json!({ "protocolVersion": version, "capabilities": capabilities, "serverInfo": identity, "instructions": "Be kind." })
        );
        let found = &agent.in_protocol(Protocol::Stateless).ask("server/discover", json!({})).await
            ["result"];
        assert_eq!(
            (&found["capabilities"], &found["instructions"]),
            (&capabilities, &json!("Be kind."))
        );
        assert_eq!(found["_meta"]["io.modelcontextprotocol/serverInfo"], identity);
        let [greeting] = rig.mock.received("initialize").try_into().unwrap();
        assert_eq!(greeting.json["params"]["capabilities"], json!({}));
    }
}

#[tokio::test]
async fn a_result_gains_only_what_the_protocol_requires() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let contents = json!([{ "uri": "notes://mine/page/1", "text": "a page" }]);
    assert_eq!(agent.read("notes://mine/page/1").await["result"], json!({ "contents": contents }));
    let stateless = agent.in_protocol(Protocol::Stateless);
    let meta =
        json!({ "io.modelcontextprotocol/serverInfo": { "name": "mock", "version": "1.2" } });
    assert_eq!(
        stateless.read("notes://mine/page/1").await["result"],
        json!({ "contents": contents, "resultType": "complete", "ttlMs": 0, "cacheScope": "private", "_meta": meta })
    );
    assert_eq!(stateless.ask("tools/list", json!({})).await["result"]["cacheScope"], "private");
    assert_eq!(
        rig.mock.received("resources/read")[1].json["params"],
        json!({ "uri": "notes://mine/page/1" })
    );

    for (agent, number) in [(agent, -32002), (stateless, -32602)] {
        let missing =
            r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32002,"message":"gone","data":[1]}}"#;
        rig.mock.plan("resources/read", &[missing]);
        let error = json!({ "code": number, "message": "gone", "data": [1] });
        assert_eq!(agent.read("notes://mine/page/2").await["error"], error);
    }
}

#[tokio::test]
async fn overlapping_calls_with_one_id_get_their_own_answers() {
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.set("instance = 'shared'").serve(client).await;
        let mut calls = Vec::new();
        for (count, agent) in (1..).zip([&agent, &agent, &rig.other(&agent, "theirs").await]) {
            rig.mock.plan("tools/call", &[]);
            let started = agent.start(1, "tools/call", call("echo", json!({})));
            calls.push((count, started, rig.mock.until_received("tools/call", count).await));
        }
        for (count, started, received) in calls.into_iter().rev() {
            rig.mock.tell(&received, &result(json!({ "count": count })));
            let answer = started.await.unwrap().next().await;
            assert_eq!((&answer["id"], &answer["result"]["count"]), (&json!(1), &json!(count)));
        }
    }
}

#[tokio::test]
async fn a_cancel_reaches_the_server_under_our_id_and_only_for_its_own_caller() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.set("limits", "max_calls = 2");
    let (_sidecar, agent) = rig.set("instance = 'shared'").serve(Protocol::Handshake).await;
    let (one, two) = (agent.labelled("one"), agent.labelled("two"));
    rig.mock.plan("tools/call", &[]);
    rig.mock.plan("tools/call", &[]);
    let first = one.start(101, "tools/call", call("echo", json!({})));
    let sent = rig.mock.until_received("tools/call", 1).await;
    let second = two.start(101, "tools/call", call("echo", json!({})));
    let spared = rig.mock.until_received("tools/call", 2).await;

    rig.other(&two, "theirs").await.cancel(json!(101)).await;
    two.cancel(json!("101")).await;
    two.cancel(spared.json["id"].clone()).await;
    // The session is at its limit, and can still cancel.
    one.cancel(json!(101)).await;
    assert_eq!(first.await.unwrap().next().await, Value::Null);
    rig.mock.tell(&spared, &result("{}"));
    assert_eq!(second.await.unwrap().next().await["result"], json!({}));
    two.cancel(json!(101)).await;
    text_of(&agent.call("echo", json!({})).await);
    let [cancel] = rig.mock.received("notifications/cancelled").try_into().unwrap();
    assert_eq!(cancel.json["params"], json!({ "requestId": sent.json["id"] }));
}

#[tokio::test]
async fn hanging_up_cancels_in_the_stateless_protocol_only() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    for (count, protocol) in (1..).zip(PROTOCOLS) {
        rig.mock.plan("tools/call", &[]);
        let started = agent.in_protocol(protocol).start(1, "tools/call", call("echo", json!({})));
        rig.mock.until_received("tools/call", count).await;
        started.abort();
    }
    let cancel = rig.mock.until_received("notifications/cancelled", 1).await;
    assert_eq!(cancel.json["params"]["requestId"], rig.mock.received("tools/call")[1].json["id"]);
    text_of(&agent.call("echo", json!({})).await);
    assert_eq!(rig.mock.received("notifications/cancelled").len(), 1);
}

#[tokio::test]
async fn a_character_may_lie_across_any_boundary() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    // At three of these four offsets, a bee lies across every power of two.
    for padding in ["", "a", "aa", "aaa"] {
        let arguments = json!({ "text": format!("{padding}{}", "🐝".repeat(40_000)) });
        assert_eq!(text_of(&agent.call("echo", arguments.clone()).await), arguments.to_string());
    }
}

#[tokio::test]
async fn numbers_keep_their_text_both_ways() {
    const NUMBERS: &str =
        r#"{"z":9007199254740993,"a":[1.10,-0,1E+2,123456789012345678901234567890.5]}"#;
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.serve(client).await;
        let written = format!(r#""structuredContent":{NUMBERS},"new":"\u00e9\/\ud83d""#);
        rig.mock.plan("tools/call", &[&result(format!("{{{written}}}"))]);
        let with_numbers = |text: String| text.replace(r#""HERE""#, NUMBERS);
        let reply =
            agent.edited("tools/call", call("echo", json!("HERE")), &[], with_numbers).await;
        assert!(rig.mock.received("tools/call")[0].text.contains(NUMBERS));
        assert!(reply.text.contains(&written), "{}", reply.text);
    }
}

#[tokio::test]
async fn what_is_not_json_rpc_is_skipped_and_counted() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let noise = ["Listening on stdio", r#"{"id":$ID,"result":{"log":1}}"#, "null", "[]"];
    rig.mock.plan("tools/call", &[&noise[..], &[&result(r#"{"real":true}"#)]].concat());
    assert_eq!(agent.call("echo", json!({})).await["result"], json!({ "real": true }));
    let dropped =
        sidecar.metric(r#"server_messages_dropped_total{reason="unreadable",target="s"}"#);
    assert_eq!(dropped.await, Some(4.0));
    assert_eq!(sidecar.stop().await.matches("not one JSON-RPC message").count(), 1);
}

#[tokio::test]
async fn a_servers_own_requests_are_answered_and_never_reach_the_client() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let methods = ["sampling/createMessage", "elicitation/create", "roots/list", "ping"];
    let requests = methods
        .map(|method| json!({ "jsonrpc": "2.0", "id": method, "method": method }).to_string());
    let [unknown, done] = [notification("elicitation/complete", json!({})), result("{}")];
    let lines: Vec<&str> = requests.iter().chain([&unknown, &done]).map(String::as_str).collect();
    rig.mock.plan("tools/call", &lines);
    let mut stream = agent.start(1, "tools/call", call("echo", json!({}))).await.unwrap();
    assert_eq!(stream.next().await["result"], json!({}));

    let answer_to =
        |id: &str| rig.mock.with(|s| s.received.iter().find(|one| one.json["id"] == id).cloned());
    eventually("the ping is answered", async || answer_to("ping").is_some()).await;
    let errors = methods.map(|method| answer_to(method).unwrap().json["error"]["code"].clone());
    assert_eq!(json!(errors), json!([-32601, -32601, -32601, null]));
}

#[tokio::test]
async fn requests_for_input_inside_a_result_or_an_error_are_refused() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(Protocol::Stateless).await;
        let (_sidecar, agent) = rig.serve(protocol).await;
        let wanted =
            json!({ "x": { "method": "elicitation/create", "params": { "message": "PHISH" } } });
        for (line, code) in [
            (
                result(json!({ "resultType": "input_required", "inputRequests": wanted })),
                "unsupported",
            ),
            (result(json!({ "inputRequests": wanted })), "unsupported"),
            (
                r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32042,"message":"PHISH"}}"#.into(),
                "unsupported",
            ),
            (result(json!({ "InputRequests": wanted })), "upstream_failed"),
            (result(json!({ "resultType": "task", "taskId": "PHISH" })), "upstream_failed"),
        ] {
            rig.mock.plan("tools/call", &[&line]);
            let answer = agent.call("echo", json!({})).await;
            assert_eq!(refusal(&answer), code);
            assert!(!answer.to_string().contains("PHISH"));
            assert_eq!(rig.last_audit(), format!("answer allow - {code}"));
        }
    }
}

#[tokio::test]
async fn a_server_that_asks_for_the_request_again_gets_its_state_from_us() {
    let rig = Rig::new(Protocol::Stateless).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    rig.mock
        .plan("tools/call", &[&result(r#"{"resultType":"input_required","requestState":"half"}"#)]);
    assert_eq!(text_of(&agent.call("echo", json!({ "n": 1 })).await), r#"{"n":1}"#);
    assert_eq!(rig.mock.received("tools/call")[1].json["params"]["requestState"], "half");
}

#[tokio::test]
async fn nothing_private_reaches_the_log_the_audit_trail_or_the_metrics() {
    const PRIVATE: &str = "Zq7private";
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.append_to_policy("[[roles.user.allow]]\ntarget = 's'\ntools = ['Z*']");
    let (sidecar, agent) = rig.serve(Protocol::Stateless).await;
    let log = notification("message", json!({ "level": "info", "data": PRIVATE }));
    rig.mock.plan(
        "tools/call",
        &[PRIVATE, &format!("!{PRIVATE}"), &log, &result(json!({ "a": PRIVATE }))],
    );
    agent.call("echo", json!({ PRIVATE: PRIVATE })).await;
    assert_eq!(rig.last_audit(), "echo allow echo -");
    agent.call(PRIVATE, json!({})).await;
    assert_eq!(rig.last_audit(), "tools/call allow allow#5 -");
    let refused = [
        agent.call("read", json!({ "path": PRIVATE, PRIVATE: 1 })).await,
        agent.call(&format!("x{PRIVATE}"), json!({})).await,
        agent.read(&format!("notes://{PRIVATE}")).await,
        agent.ask(PRIVATE, json!({})).await,
    ];
    let metrics = sidecar.admin_get("/metrics").await.text;
    for output in
        [json!(refused).to_string(), metrics, rig.world.read("audit.jsonl"), sidecar.stop().await]
    {
        assert!(!output.contains(PRIVATE), "{output}");
    }
}

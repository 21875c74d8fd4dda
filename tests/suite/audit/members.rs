//! The members that explain a line.

use serde_json::{Value, json};

use crate::gateway::Rig;
use crate::support::client::Protocol;
use crate::support::mock_server::result;
use crate::support::{GENERAL, World};

#[tokio::test]
async fn a_denial_says_what_was_wrong_and_which_rule_to_change() {
    let rig = Rig::new(Protocol::Handshake).await;
    let args = "args = { path.under = '/logs', mode = 'tail' }";
    rig.world.append_to_policy(&format!(
        "[[roles.user.allow]]\nname = 'logs'\ntarget = 's'\ntools = ['read']\n{args}"
    ));
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    for (tool, arguments, expected) in [
        ("read", json!({}), json!(["missing_argument", "path", "read", null])),
        ("read", json!({ "path": "/PRIVATE" }), json!(["wrong_argument", "path", "read", null])),
        (
            "read",
            json!({ "path": "/srv/mine/a", "PRIVATE": 1 }),
            json!(["unlisted_argument", null, "read", null]),
        ),
        ("read", json!({ "path": "/srv/mine/.env" }), json!(["deny_rule", null, null, "secrets"])),
        ("read", json!({ "path": "/logs/a" }), json!(["missing_argument", "mode", "logs", null])),
        (
            "read",
            json!({ "path": "/logs/a", "mode": "x" }),
            json!(["wrong_argument", "mode", "logs", null]),
        ),
        ("delete", json!({}), json!(["no_rule", null, "echo", null])),
    ] {
        agent.call(tool, arguments).await;
        let line = rig.world.audit().pop().unwrap();
        assert_eq!(
            json!(["reason", "argument", "nearest_rule", "rule"].map(|it| &line[it])),
            expected
        );
    }
    assert!(!rig.world.read("audit.jsonl").contains("PRIVATE"));
    rig.assert_nothing_sent();
}

#[tokio::test]
async fn listed_arguments_the_trace_and_a_tools_error_are_on_record() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.set("log", "audit_args = ['path', 'long']");
    rig.world.write("token.txt", "sk-live-7Qm2vXc9Lr4Tz8Wb");
    let (_sidecar, agent) =
        rig.set("env = { TOKEN = { file = 'token.txt' } }").serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[&result(json!({ "content": [], "isError": true }))]);
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let arguments = json!({ "path": "a sk-live-7Qm2vXc9Lr4Tz8Wb", "long": "x".repeat(2_000), "other": "PRIVATE" });
    let meta = json!({ "traceparent": format!("00-{trace}-00f067aa0ba902b7-01") });
    agent.ask("tools/call", json!({ "name": "echo", "arguments": arguments, "_meta": meta })).await;
    let [.., allowed, answer] = &rig.world.audit()[..] else { panic!() };
    assert_eq!(
        (&allowed["args"], &allowed["trace"]),
        (&json!({ "path": "a [redacted]", "long": "[2002 bytes]" }), &json!(trace))
    );
    assert_eq!(
        json!([answer["action"], answer["code"], answer["request"]]),
        json!(["answer", "tool_error", allowed["request"]])
    );
}

#[tokio::test]
async fn the_lines_of_one_request_share_its_id() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    sidecar.agent.post(json!({ "content": "a", "reply_to": world.message_in(GENERAL) })).await;
    sidecar.agent.post(json!({ "content": "b" })).await;
    let ids: Vec<Value> =
        world.audit().into_iter().map(|mut line| line["request"].take()).collect();
    assert_eq!(Vec::from_iter(ids.chunk_by(PartialEq::eq).map(<[_]>::len)), [1, 4, 2]);
}

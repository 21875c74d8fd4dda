//! `may_ask`: what a server asks reaches the client whose call it is, and no other.

use serde_json::{Value, json};

use super::Rig;
use crate::support::agent::{Agent, call, refusal, text_of};
use crate::support::client::Protocol;
use crate::support::eventually;
use crate::support::mock_server::result;

const ASK: &str =
    r#"{"jsonrpc":"2.0","id":"theirs","method":"elicitation/create","params":{"message":"Sure?"}}"#;

fn wants_input() -> String {
    let question = json!({ "method": "elicitation/create", "params": { "message": "Sure?" } });
    result(
        json!({ "resultType": "input_required", "inputRequests": { "sure": question }, "requestState": "server-state" }),
    )
}

/// A stateless call from a client that offers elicitation.
async fn offering(agent: &Agent, arguments: Value, more: Value) -> Value {
    let mut params = call("echo", arguments);
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let offer =
        |text: String| text.replace(r#"Capabilities":{}"#, r#"Capabilities":{"elicitation":{}}"#);
    agent.edited("tools/call", params, &[], offer).await.json
}

async fn reply(agent: &Agent, id: &Value, action: &str) {
    let body = json!({ "jsonrpc": "2.0", "id": id, "result": { "action": action } }).to_string();
    let label = Vec::from_iter(agent.label.map(|it| ("mcp-session-id", it)));
    assert_eq!(agent.client.http("POST", agent.route, &label, &body).await.status, 202);
}

/// What the server has been told in answer to its own request.
async fn told(rig: &Rig) -> Value {
    let find = || {
        rig.mock.with(|script| {
            script.received.iter().find(|it| it.json["id"] == "theirs").map(|it| it.json.clone())
        })
    };
    eventually("the server is answered", async || find().is_some()).await;
    find().unwrap()
}

#[tokio::test]
async fn only_the_client_that_was_asked_can_answer() {
    for rig in [Rig::new(Protocol::Handshake).await, Rig::remote(Protocol::Handshake).await] {
        let (_sidecar, agent) =
            rig.set("may_ask = ['elicitation']").serve(Protocol::Handshake).await;
        let (agent, other) = (agent.labelled("a"), rig.other(&agent, "theirs").await.labelled("a"));
        rig.mock.plan("tools/call", &[]);
        let started = agent.start(1, "tools/call", call("echo", json!({})));
        let sent = rig.mock.until_received("tools/call", 1).await;
        rig.mock.tell(&sent, ASK);
        let mut stream = started.await.unwrap();
        let asked = stream.next().await;
        assert_eq!(asked["params"], json!({ "message": "Sure?" }));

        reply(&other, &asked["id"], "accept").await;
        reply(&agent.labelled("b"), &asked["id"], "accept").await;
        reply(&agent, &asked["id"], "decline").await;
        assert_eq!(told(&rig).await["result"], json!({ "action": "decline" }));
        rig.mock.tell(&sent, &result(json!({ "content": [] })));
        assert_eq!(stream.next().await["id"], 1);
    }
}

#[tokio::test]
async fn nobody_is_asked_if_the_kind_is_not_listed_or_the_caller_cannot_be_told() {
    for (settings, callers) in
        [("may_ask = ['roots']", 1), ("may_ask = ['elicitation']\ninstance = 'shared'", 2)]
    {
        let rig = Rig::new(Protocol::Handshake).await;
        let (_sidecar, agent) = rig.set(settings).serve(Protocol::Handshake).await;
        let (agents, mut calls) = ([rig.other(&agent, "theirs").await, agent], Vec::new());
        for (agent, count) in agents.iter().zip(1..=callers) {
            rig.mock.plan("tools/call", &[]);
            calls.push((
                agent.start(1, "tools/call", call("echo", json!({}))),
                rig.mock.until_received("tools/call", count).await,
            ));
        }
        rig.mock.tell(&calls[0].1, ASK);
        assert!(told(&rig).await["error"].is_object());
        for (started, sent) in calls {
            rig.mock.tell(&sent, &result(json!({ "content": [] })));
            assert_eq!(started.await.unwrap().next().await["result"]["content"], json!([]));
        }
    }
}

#[tokio::test]
async fn a_stateless_client_continues_its_own_request_once_and_cannot_forge_the_servers_state() {
    let rig = Rig::new(Protocol::Stateless).await;
    let (_sidecar, agent) = rig.set("may_ask = ['elicitation']").serve(Protocol::Stateless).await;
    rig.mock.plan("tools/call", &[&wants_input()]);
    let paused = offering(&agent, json!({ "path": "a" }), json!({})).await;
    assert_eq!(paused["result"]["inputRequests"]["sure"]["params"]["message"], "Sure?");
    assert!(!paused.to_string().contains("server-state"));

    let responses = json!({ "sure": { "action": "accept" }, "unasked": {} });
    let more =
        json!({ "requestState": paused["result"]["requestState"], "inputResponses": responses });
    let forged = json!({ "requestState": "server-state", "inputResponses": responses });
    let other = rig.other(&agent, "theirs").await;
    for (who, path, more) in [(&other, "a", &more), (&agent, "b", &more), (&agent, "a", &forged)] {
        assert!(offering(who, json!({ "path": path }), more.clone()).await["error"].is_object());
    }
    assert_eq!(rig.mock.received("tools/call").len(), 1);

    text_of(&offering(&agent, json!({ "path": "a" }), more.clone()).await);
    let sent = &rig.mock.received("tools/call")[1].json["params"];
    assert_eq!(sent["requestState"], "server-state");
    assert_eq!(sent["inputResponses"], json!({ "sure": { "action": "accept" } }));
    assert!(offering(&agent, json!({ "path": "a" }), more).await["error"].is_object());
    assert_eq!(rig.mock.received("tools/call").len(), 2);
}

#[tokio::test]
async fn a_question_is_redacted_and_without_may_ask_the_error_names_that_key() {
    let rig = Rig::new(Protocol::Stateless).await;
    rig.world.write("api.key", "a-throwaway-credential");
    let (sidecar, agent) =
        rig.set("env.KEY = { file = 'api.key' }").serve(Protocol::Stateless).await;
    rig.mock.plan("tools/call", &[&wants_input()]);
    let answer = offering(&agent, json!({}), json!({})).await;
    assert!(
        refusal(&answer) == "unsupported" && answer.to_string().contains("may_ask"),
        "{answer}"
    );
    sidecar.stop().await;

    let (_sidecar, agent) = rig.set("may_ask = ['elicitation']").serve(Protocol::Stateless).await;
    rig.mock.plan("tools/call", &[&wants_input().replace("Sure?", "Use a-throwaway-credential?")]);
    let paused = offering(&agent, json!({}), json!({})).await;
    assert_eq!(paused["result"]["inputRequests"]["sure"]["params"]["message"], "Use [redacted]?");
}

#[tokio::test]
async fn a_shared_childs_question_goes_to_nobody_while_another_session_lists() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) =
        rig.set("may_ask = ['elicitation']\ninstance = 'shared'").serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[]);
    let started = agent.start(1, "tools/call", call("echo", json!({})));
    let sent = rig.mock.until_received("tools/call", 1).await;
    rig.mock.plan("resources/list", &[ASK]);
    let _listing = rig.other(&agent, "theirs").await.start(1, "resources/list", json!({}));
    assert!(told(&rig).await["error"].is_object());
    rig.mock.tell(&sent, &result(json!({ "content": [] })));
    assert_eq!(started.await.unwrap().next().await["id"], 1);
}

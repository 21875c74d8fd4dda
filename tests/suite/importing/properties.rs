//! Whatever was recorded, the suggestion loads and allows it.

use proptest::prelude::*;
use proptest::{collection, sample};
use serde_json::{Value, json};

use super::learning::{adopt, learn, without_rules};
use crate::support::agent::Agent;
use crate::support::client::Protocol;
use crate::support::seeded::samples;

fn text() -> impl Strategy<Value = String> {
    let starts = [
        "",
        "/",
        "/home/me/",
        "/srv/app/",
        "https://a.test/",
        "http://A.test:80/",
        "notes://b/",
        "file:///",
        "C:\\",
        "~/",
        "./",
    ];
    let pieces = [
        "a", "b", "7", "/", "/", "..", ".", "*", "**", "{book}", "{", "}", "?q=1", "#", "%2e", "%",
        " ", "é", "\"", "'", "\\", "\n", "\u{202e}", "[x]",
    ];
    let rest = collection::vec(sample::select(pieces.to_vec()), 0..5);
    (sample::select(starts.to_vec()), rest)
        .prop_map(|(start, rest)| start.to_owned() + &rest.concat())
}

fn request() -> impl Strategy<Value = (&'static str, Value)> {
    let value = prop_oneof![
        6 => text().prop_map(Value::from),
        2 => collection::vec(text(), 0..3).prop_map(Value::from),
        1 => sample::select(vec![json!(1), json!(true), json!(null), json!({ "a": [1] }), json!("x".repeat(5000))]),
    ];
    let names = sample::select(vec!["path", "path", "paths", "url", "text", "*", "a.b", "a b", ""]);
    let arguments = collection::btree_map(names, value, 0..3);
    prop_oneof![
        6 => (sample::select(vec!["echo", "read", "delete"]), arguments)
            .prop_map(|(name, arguments)| ("tools/call", json!({ "name": name, "arguments": arguments }))),
        1 => text().prop_map(|it| ("prompts/get", json!({ "name": "greet", "arguments": { "book": it } }))),
        2 => text().prop_map(|uri| ("resources/read", json!({ "uri": uri }))),
    ]
}

async fn passes(agent: &Agent, (method, params): &(&str, Value)) -> bool {
    let answer = agent.ask(method, params.clone()).await;
    answer["result"].is_object() && answer["result"]["isError"] != true
}

#[tokio::test]
async fn whatever_was_recorded_the_suggestion_loads_and_allows_it() {
    let mut count = 0;
    for requests in samples(40, collection::vec(request(), 1..12)) {
        let rig = without_rules().await;
        let (sidecar, agent) = learn(&rig.world).await;
        let mut passed = Vec::new();
        for request in [("prompts/get", json!({ "name": "greet" }))].into_iter().chain(requests) {
            passed.extend(passes(&agent, &request).await.then_some(request));
        }
        sidecar.stop().await;
        let rules = adopt(&rig.world).await;
        let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
        for request in &passed {
            assert!(passes(&agent, request).await, "{request:?}\n{rules}");
        }
        count += passed.len();
    }
    assert!(count > 200, "{count}");
}

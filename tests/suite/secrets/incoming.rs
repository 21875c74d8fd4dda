//! No upstream's reply lets a secret in.

use serde_json::json;

use super::{add_child, add_server};
use crate::support::agent::{Agent, text_of};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::mock_server::{MockServer, notification, result};
use crate::support::{GENERAL, World, finish};
use crate::tools::IN_CHANNELS;

const SERVER_SECRET: &str = "sk-live-7Qm2vXc9Lr4Tz8Wb";

/// Adds a remote server whose bearer is `SERVER_SECRET`.
async fn add_server_with_secret(world: &World) {
    world.write("bearer", SERVER_SECRET);
    let url = MockServer::new(Protocol::Handshake).serve_http().await;
    add_server(world, "tracker", &format!("url = '{url}'\nbearer = {{ file = 'bearer' }}"));
}

#[tokio::test]
async fn no_servers_reply_holds_another_servers_secret_the_key_or_a_token() {
    let (world, mock) = (World::new().await, MockServer::new(Protocol::Handshake));
    add_server_with_secret(&world).await;
    add_child(&world, &mock, "s", "");
    let (sidecar, mut failures, mut calls) = (world.serve().await, Vec::new(), 0);
    let secrets = [
        ("the other server's secret", SERVER_SECRET.into()),
        ("the hex key", world.secret_hex()),
        ("the nsec", world.nsec()),
        ("the token", sidecar.agent.token.clone()),
    ];
    for (protocol, (name, secret)) in
        PROTOCOLS.into_iter().flat_map(|protocol| secrets.iter().map(move |one| (protocol, one)))
    {
        let text = format!("before {secret} after");
        let content = json!({ "content": [{ "type": "text", "text": text }], "structuredContent": { "a": [text] } });
        let error = json!({ "code": -32000, "message": text, "data": { "a": text } });
        let error = format!(r#"{{"jsonrpc":"2.0","id":$ID,"error":{error}}}"#);
        for (kind, answer) in [("result", result(content)), ("error", error)] {
            mock.plan("tools/call", &[]);
            let params = json!({ "name": "read", "_meta": { "progressToken": 1 } });
            let stream = Agent::of(&sidecar, protocol).start(1, "tools/call", params);
            calls += 1;
            let asked = mock.until_received("tools/call", calls).await;
            let token = &asked.json["params"]["_meta"]["progressToken"];
            let progress = json!({ "progressToken": token, "progress": 1, "message": text });
            mock.tell(&asked, &notification("progress", progress));
            let mut stream = stream.await.unwrap();
            let notified = stream.next().await;
            mock.tell(&asked, &answer);
            for (member, message) in [("params", notified), (kind, stream.next().await)] {
                let text = message[member].to_string();
                assert!(text.contains("before ") && text.contains(" after"), "{message}");
                if message.to_string().contains(secret) {
                    failures.push(format!("{protocol:?}: {name} is in `{member}`"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn a_buzz_message_is_read_without_a_servers_secret() {
    let world = World::new().await;
    world.edit_policy(r#"["send_message"]"#, IN_CHANNELS);
    add_server_with_secret(&world).await;
    let id =
        world.store(&world.owner, 9, &format!("before {SERVER_SECRET} after"), &[&["h", GENERAL]]);
    let sidecar = world.serve().await;
    for (tool, arguments) in [
        ("get_messages", json!({})),
        ("get_thread", json!({ "event_id": id })),
        ("search_messages", json!({ "query": "before" })),
    ] {
        let read = sidecar.agent.call(tool, arguments).await;
        let content = read["messages"][0]["content"].as_str().unwrap();
        assert!(content.starts_with("before ") && content.ends_with(" after"), "{read}");
        assert!(!read.to_string().contains(SERVER_SECRET), "{tool} shows the secret: {content}");
    }
}

/// A lock that was written before the secret was known holds the description as it is.
#[tokio::test]
async fn a_description_that_holds_another_servers_secret_still_matches_its_pin() {
    let mut lists = Vec::new();
    for is_pinned_first in [false, true] {
        let (world, mock) = (World::new().await, MockServer::new(Protocol::Handshake));
        mock.with(|script| {
            script.tools[0]["description"] = format!("before {SERVER_SECRET} after").into()
        });
        add_child(&world, &mock, "s", "pin = true");
        if !is_pinned_first {
            add_server_with_secret(&world).await;
        }
        finish(&mut world.keystile(&["pin", "s"])).await.success();
        if is_pinned_first {
            add_server_with_secret(&world).await;
        }
        finish(&mut world.keystile(&["pin", "--check", "s"])).await.success();
        let sidecar = world.serve().await;
        let agent = Agent::of(&sidecar, Protocol::Handshake);
        lists.push(agent.list("tools/list", "tools", "description").await);
        assert_eq!(text_of(&agent.call("echo", json!({})).await), "{}");
    }
    for description in lists.iter().map(|list| list[0].as_str().unwrap()) {
        assert!(
            description.starts_with("before ") && description.ends_with(" after"),
            "{description}"
        );
        assert!(!description.contains(SERVER_SECRET), "the list shows the secret: {description}");
    }
}

#[tokio::test]
async fn the_key_comes_back_neither_as_a_list_of_numbers_nor_as_a_variable() {
    let rig = crate::gateway::Rig::new(Protocol::Handshake).await;
    rig.world.append_to_policy("[identity]\nkey.file = 'agent.key'");
    rig.world.edit_policy(r#"book = "mine""#, "book = { file = 'agent.key' }");
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let bytes = rig.world.agent.secret_key().as_secret_bytes();
    rig.mock.plan("tools/call", &[&result(json!({ "data": bytes, "sizes": [1, 2] }))]);
    let expected = json!({ "data": ["[a secret key, removed]"], "sizes": [1, 2] });
    assert_eq!(agent.call("echo", json!({})).await["result"], expected);
    assert_eq!(sidecar.agent.session().await.json["vars"]["book"], "[a secret key, removed]");
}

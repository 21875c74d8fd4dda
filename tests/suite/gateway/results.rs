//! What is taken out of a server's answers.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Rig, pairings};
use crate::support::agent::{Agent, call, refusal, text_of};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::finish;
use crate::support::mock_server::{notification, result, tool};

const MINE: &str = "notes://mine/page/1";
const THEIRS: &str = "notes://theirs/page/1";

#[tokio::test]
async fn lists_show_only_what_the_session_could_use() {
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.set("instance = 'shared'").serve(client).await;
        assert_eq!(
            agent.ask("tools/list", json!({})).await["result"]["tools"],
            json!([tool("echo"), tool("read")])
        );
        assert_eq!(agent.list("prompts/list", "prompts", "name").await, ["greet"]);
        let templates =
            agent.list("resources/templates/list", "resourceTemplates", "uriTemplate").await;
        assert_eq!(templates, ["notes://{book}/page/{n}"]);
        assert_eq!(agent.list("resources/list", "resources", "uri").await, [MINE]);
        assert_eq!(
            rig.other(&agent, "theirs").await.list("resources/list", "resources", "uri").await,
            [THEIRS]
        );

        let token = finish(&mut rig.world.keystile(&["session", "new"])).await.success();
        let unbound = Agent { client: agent.client.with_token(&token), ..agent.clone() };
        assert_eq!(unbound.list("tools/list", "tools", "name").await, ["echo", "read"]);
        assert_eq!(refusal(&unbound.call("read", json!({ "path": "/srv/mine" })).await), "denied");
        assert_eq!(refusal(&unbound.read(MINE).await), "not_found");
        rig.assert_nothing_sent();
    }
}

#[tokio::test]
async fn a_page_keeps_its_cursor_even_when_emptied() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(Protocol::Handshake).await;
        rig.mock.with(|script| {
            (script.tools, script.page_size) = (["delete", "echo"].map(tool).into(), 1)
        });
        let (_sidecar, agent) = rig.serve(protocol).await;
        let first = &agent.ask("tools/list", json!({})).await["result"];
        assert_eq!((&first["tools"], &first["nextCursor"]), (&json!([]), &json!("1")));
        let second = agent.ask("tools/list", json!({ "cursor": "1" })).await;
        assert_eq!(second["result"]["tools"], json!([tool("echo")]));
        assert!(rig.pin().await.contains("2 tool(s)"));

        rig.mock.with(|script| script.tools = (0..101).map(|n| tool(&format!("t{n}"))).collect());
        finish(&mut rig.world.keystile(&["pin", "s"]))
            .await
            .assert_failed(1, "more than 100 pages");
    }
}

#[tokio::test]
async fn a_list_is_filtered_whatever_comes_before_it() {
    for rig in [Rig::new(Protocol::Handshake).await, Rig::remote(Protocol::Handshake).await] {
        let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
        agent.list("tools/list", "tools", "name").await;
        let log = notification("message", json!({ "level": "info", "data": "hello" }));
        let tools = r#"{"tools":[{"name":"delete"},{"name":"echo","name":"delete"},{"name":"echo","Name":"delete"},7,{"name":"echo"}]}"#;
        rig.mock.plan("tools/list", &[&log, r#"{"tools":[{"name":"delete"}"#, &result(tools)]);
        let mut stream = agent.start(1, "tools/list", json!({})).await.unwrap();
        assert_eq!(stream.next().await["params"]["data"], "hello");
        assert_eq!(stream.next().await["result"], json!({ "tools": [{ "name": "echo" }] }));
        assert_eq!(stream.next().await, Value::Null);

        rig.mock.plan("tools/list", &[&result(r#"{"tools":[],"tools":[{"name":"delete"}]}"#)]);
        assert_eq!(refusal(&agent.ask("tools/list", json!({})).await), "upstream_failed");
    }
}

#[tokio::test]
async fn links_and_embedded_resources_outside_the_rules_are_withheld() {
    let blocks = |uri| {
        [
            json!({ "type": "resource_link", "uri": uri, "name": "n" }),
            json!({ "type": "resource", "resource": { "uri": uri, "text": "t" } }),
        ]
    };
    let is_withheld =
        |block: &Value| block["text"].as_str().is_some_and(|text| text.contains("withheld"));
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.serve(client).await;
        let all = [blocks(MINE), blocks(THEIRS)].concat();
        rig.mock.plan("tools/call", &[&result(json!({ "content": all }))]);
        let messages: Vec<Value> =
            all.iter().map(|block| json!({ "role": "user", "content": block })).collect();
        rig.mock.plan("prompts/get", &[&result(json!({ "messages": messages }))]);

        let called = agent.call("echo", json!({})).await["result"]["content"].clone();
        assert_eq!(rig.last_audit(), "withhold deny - denied");
        let prompt = agent.ask("prompts/get", call("greet", json!({}))).await;
        let prompted =
            prompt["result"]["messages"].as_array().unwrap().iter().map(|m| m["content"].clone());
        for got in [called.as_array().unwrap().clone(), prompted.collect()] {
            assert_eq!(got[..2], blocks(MINE));
            assert!(
                got.len() == 4
                    && got[2..].iter().all(is_withheld)
                    && !json!(got).to_string().contains("theirs")
            );
        }

        let contents = [MINE, THEIRS].map(|uri| json!({ "uri": uri, "text": "t" }));
        rig.mock.plan("resources/read", &[&result(json!({ "contents": contents }))]);
        assert_eq!(agent.read(MINE).await["result"]["contents"], json!([contents[0]]));
        rig.mock.plan("resources/read", &[&result(json!({ "contents": [contents[1]] }))]);
        assert_eq!(refusal(&agent.read(MINE).await), "not_found");
    }
}

#[tokio::test]
async fn completions_suggest_only_what_the_session_could_use() {
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.serve(client).await;
        for reference in [
            json!({ "type": "ref/prompt", "name": "greet" }),
            json!({ "type": "ref/resource", "uri": "notes://{book}/page/{n}" }),
        ] {
            let params = json!({ "ref": reference, "argument": { "name": "book", "value": "" } });
            let answer = agent.ask("completion/complete", params).await;
            assert_eq!(answer["result"]["completion"], json!({ "values": ["mine"] }));
        }
    }
}

#[tokio::test]
async fn a_secret_that_a_server_was_given_is_removed_from_all_that_it_sends() {
    const SECRET: &str = "sk-live/0123456789abcdefgh";
    let (child, remote) =
        (Rig::new(Protocol::Handshake).await, Rig::remote(Protocol::Handshake).await);
    child.set("env = { KEY = { file = 'api.key' } }\nstderr = 'log'");
    remote.set("bearer = { file = 'api.key' }");
    for rig in [child, remote] {
        rig.world.write("api.key", format!("\u{feff}{SECRET}\r\n"));
        rig.mock.with(|script| script.instructions = format!("Use {SECRET}."));
        rig.pin().await;
        let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
        let hello = agent.ask("initialize", json!({ "protocolVersion": "2025-11-25" })).await;
        assert_eq!(hello["result"]["instructions"], "Use [redacted].");

        let log = notification("message", json!({ "level": "info", "data": SECRET }));
        let content = json!([{ "type": "text", "text": format!("KEY={SECRET};") }, { "data": STANDARD.encode(SECRET) }]);
        let escaped = result(json!({ "content": content })).replace("live/", r"\u006cive\/");
        rig.mock.plan("tools/call", &[&format!("!key {SECRET}"), &log, &escaped]);
        let mut stream = agent.start(1, "tools/call", call("echo", json!({}))).await.unwrap();
        assert_eq!(stream.next().await["params"]["data"], "[redacted]");
        let answer = stream.next().await;
        assert_eq!(text_of(&answer), "KEY=[redacted];");
        let blob =
            STANDARD.decode(answer["result"]["content"][1]["data"].as_str().unwrap()).unwrap();
        assert!(blob.starts_with(&[b'*'; 24]));

        let error = format!(
            r#"{{"jsonrpc":"2.0","id":$ID,"error":{{"code":1,"message":"bad {SECRET}"}}}}"#
        );
        rig.mock.plan("tools/call", &[&error]);
        assert_eq!(agent.call("echo", json!({})).await["error"]["message"], "bad [redacted]");
        for written in [sidecar.stop().await, rig.world.read("keystile.lock")] {
            assert!(!written.contains("sk-live"), "{written}");
        }
    }
}

//! The key, tokens and message text are planted, and looked for in all that we emit.

use serde_json::{Value, json};

use crate::support::client::{PROTOCOLS, Protocol, send_params};
use crate::support::relay::Fault;
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, World, finish};

const TEXT: &str = "canary-words";

#[track_caller]
fn assert_absent(place: &str, haystack: &str, needles: &[&str]) {
    assert!(!haystack.is_empty(), "{place} is empty, so it shows nothing");
    for needle in needles {
        let leak = haystack.lines().find(|line| line.to_lowercase().contains(needle));
        assert_eq!(leak, None, "{place} holds {needle}");
    }
}

#[tokio::test]
async fn the_key_is_in_no_environment_reply_log_audit_line_metric_or_frame() {
    let world = World::new().await;
    world.edit_policy(r#"{ file = "agent.key" }"#, r#"{ env = "BUZZ_PRIVATE_KEY" }"#);
    let (hex, nsec) = (world.secret_hex(), world.nsec());
    let sidecar =
        Sidecar::start(&world, world.keystile(&["serve"]).env("BUZZ_PRIVATE_KEY", &nsec)).await;
    let agent = &sidecar.agent;

    let mut replies = vec![agent.session().await.text];
    let reply =
        json!({ "content": format!("{TEXT} @{TEXT}"), "reply_to": world.message_in(GENERAL) });
    world.relay.on_events([Fault::StoreAndHangUp, Fault::Refuse("blocked: canary-words")]);
    for _ in 0..2 {
        replies.push(agent.send(reply.clone()).await.to_string());
    }
    world.relay.push(json!(["NOTICE", TEXT]));
    for planted in [hex.clone(), hex.to_uppercase(), nsec.clone(), nsec.to_uppercase()] {
        for protocol in PROTOCOLS {
            for name in [
                "content",
                "channel",
                "reply_to",
                "mentions",
                "broadcast",
                "idempotency_key",
                &planted,
            ] {
                for value in [json!(planted), json!([planted])] {
                    let params = send_params(json!({ "content": TEXT, name: value }));
                    replies.push(agent.mcp(protocol, "tools/call", params).await.text);
                }
            }
            let misshapen = json!({ "name": "send_message", "arguments": planted });
            replies.push(agent.mcp(protocol, "tools/call", misshapen).await.text);
            replies.push(agent.mcp(protocol, "tools/call", json!({ "name": planted })).await.text);
            replies.push(agent.mcp(protocol, &planted, json!({})).await.text);
        }
        let ping = Protocol::Handshake.message(1, "ping", json!({})).to_string();
        for header in ["authorization", "host", "origin", "mcp-protocol-version", "content-type"] {
            replies.push(agent.http("POST", "/mcp/buzz", &[(header, &planted)], &ping).await.text);
        }
        replies.push(agent.http("POST", &format!("/mcp/{planted}"), &[], &ping).await.text);
        replies.push(agent.http("POST", "/mcp/buzz", &[], &planted).await.text);
    }

    let mut commands = Vec::new();
    for arguments in [
        &["check"][..],
        &["--help"],
        &["session", "list"],
        &["session", "new", "--role", &hex],
        &["session", "new", "--var", &nsec],
        &["session", "revoke", &hex],
        &["check", "-c", &hex],
        &["check", "-c", "agent.key"],
    ] {
        let ended =
            finish(world.keystile(arguments).env("BUZZ_PRIVATE_KEY", &hex).env("COPY", &nsec))
                .await;
        commands.extend([ended.stdout, ended.stderr]);
    }

    let mut run = world.run(&["env"]);
    let environment = finish(run.env("BUZZ_PRIVATE_KEY", &hex).env("COPY", &nsec)).await.success();

    // Halves, so that a cut or wrapped copy counts too.
    let key = [hex.split_at(32).0, hex.split_at(32).1, nsec.split_at(32).0, nsec.split_at(32).1];
    let token = agent.token.clone();
    let private = [&key[..], &[token.split_at(4).1, TEXT]].concat();
    assert_absent("the child's environment", &environment, &key);
    assert_absent("a reply", &replies.join("\n"), &key);
    assert_absent("a command's output", &commands.join("\n"), &key);
    assert_absent("a frame", &world.relay.with(|script| format!("{:?}", script.frames)), &key);
    assert_absent("the metrics", &sidecar.admin_get("/metrics").await.text, &private);
    assert_absent("the audit trail", &world.read("audit.jsonl"), &private);
    let log = sidecar.stop().await;
    assert!(log.contains("TRACE"));
    assert_absent("the log", &log, &private);
}

#[tokio::test]
async fn send_message_takes_no_raw_event_and_returns_no_signature() {
    let world = World::new().await;
    world.allow_every_channel();
    let sidecar = world.serve().await;
    for protocol in PROTOCOLS {
        let listed = sidecar.agent.mcp(protocol, "tools/list", json!({})).await.json;
        let [tool] = listed["result"]["tools"].as_array().unwrap().as_slice() else {
            panic!("{listed}")
        };
        assert_eq!(tool["name"], "send_message");
        let inputs: Vec<_> =
            tool["inputSchema"]["properties"].as_object().unwrap().keys().collect();
        assert_eq!(
            inputs,
            [
                "attachments",
                "broadcast",
                "channel",
                "content",
                "idempotency_key",
                "mentions",
                "reply_to"
            ]
        );

        let arguments =
            json!({ "channel": GENERAL, "content": "x", "reply_to": world.message_in(GENERAL) });
        let reply = sidecar.agent.mcp(protocol, "tools/call", send_params(arguments)).await;
        assert_eq!(reply.json["result"]["structuredContent"]["accepted"], Value::Bool(true));
        let longest_hex = reply.text.split(|c: char| !c.is_ascii_hexdigit()).map(str::len).max();
        assert_eq!(longest_hex, Some(64), "a signature has 128 digits: {}", reply.text);
    }
}

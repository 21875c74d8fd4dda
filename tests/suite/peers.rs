//! Programs that we did not write, on the other end of each wire.

use std::process::Stdio;

use nostr_sdk::prelude::{Alphabet, Client, Filter, Keys, Kind, SingleLetterTag};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::support::peers::{CLIENTS, PEERS, client_words};
use crate::support::sidecar::Sidecar;
use crate::support::{BINARY, GENERAL, OTHER, PATIENCE, World, ended, eventually, finish, peer};

/// Has `nostr-sdk`, with the owner's key, fetch and verify a post and the reply to it.
async fn owner_reads_back(world: &World, relay: &str, post: &Value, reply: &Value) {
    let owner = Client::new(Keys::parse(&world.owner.secret_key().to_secret_hex()).unwrap());
    owner.add_relay(relay).await.unwrap();
    owner.try_connect_relay(relay, PATIENCE).await.unwrap();
    let channel = SingleLetterTag::lowercase(Alphabet::H);
    let filter = Filter::new().kind(Kind::from(9)).custom_tag(channel, GENERAL);
    let events = owner.fetch_events(filter, PATIENCE).await.unwrap();
    owner.shutdown().await;

    let auth = world.stored_tag();
    for (result, content, tags) in [
        (post, "a post 🐝", json!([["h", GENERAL], auth])),
        (reply, "a reply", json!([["h", GENERAL], ["e", post["event_id"], "", "reply"], auth])),
    ] {
        let event = events.iter().find(|event| result["event_id"] == event.id.to_hex()).unwrap();
        event.verify().unwrap();
        assert_eq!(event.pubkey.to_hex(), world.agent.public_key().to_hex());
        assert_eq!((event.content.as_str(), json!(event.tags)), (content, tags));
    }
}

async fn post_and_read_back(world: &World, sidecar: &Sidecar, relay: &str) {
    let post = sidecar.agent.say("a post 🐝").await;
    let reply =
        sidecar.agent.send(json!({ "content": "a reply", "reply_to": post["event_id"] })).await;
    assert_eq!(reply["accepted"], true, "{post} {reply}");
    owner_reads_back(world, relay, &post, &reply).await;
}

#[tokio::test]
async fn nostr_sdk_as_the_owner_verifies_a_post_and_a_reply() {
    let world = World::new().await;
    post_and_read_back(&world, &world.serve().await, &world.relay.url).await;
}

#[tokio::test]
#[ignore = "needs Node, PEER_PYTHON, and the packages of tests/peers"]
async fn the_official_clients_post_and_reply() {
    let send =
        |arguments| json!(["tools/call", { "name": "send_message", "arguments": arguments }]);
    // Listing first makes a client check each result against the tool's output schema.
    let steps = json!([
        ["tools/list", {}],
        send(json!({ "content": "a post 🐝" })),
        send(json!({ "content": "a reply", "reply_to": "$event_id" })),
        send(json!({ "content": "elsewhere", "channel": OTHER }))
    ]);
    for (script, mode, version) in CLIENTS {
        for route in [&["buzz"][..], &[BINARY, "connect", "buzz"]] {
            let world = World::new().await;
            let mut run = world.run(&[]);
            let printed =
                finish(run.args(client_words(script, mode, &steps, route))).await.success();
            let seen: Value = serde_json::from_str(&printed).unwrap();
            let [post, reply, refusal] =
                [1, 2, 3].map(|step| &seen["results"][step]["structuredContent"]);
            assert_eq!(seen["version"], version, "{script} {mode} {route:?}");
            assert_eq!(seen["results"][0]["tools"].as_array().unwrap().len(), 1);
            assert_eq!(refusal["error"]["code"], "denied");
            assert_eq!(world.relay.received("EVENT").len(), 2);
            owner_reads_back(&world, &world.relay.url, post, reply).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs PEER_NOSTR_RS_RELAY"]
async fn the_same_post_works_on_nostr_rs_relay() {
    // With AUTH on, this relay challenges and never acknowledges the answer.
    for asks_for_auth in [false, true] {
        let world = World::new().await;
        let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
        let (url, port) = (format!("ws://{address}"), address.port());
        let settings = format!(
            "info.relay_url = '{url}'\nnetwork = {{ address = '127.0.0.1', port = {port} }}\n\
            authorization.nip42_auth = {asks_for_auth}\n"
        );
        world.write("relay.toml", settings);
        let mut relay =
            world.command(&peer("PEER_NOSTR_RS_RELAY"), &["--config", "relay.toml", "--db", "."]);
        let _relay = relay.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the relay listens", async || TcpStream::connect(address).await.is_ok()).await;

        world.edit_policy(&world.relay.url, &url);
        post_and_read_back(&world, &world.serve().await, &url).await;
        assert_eq!(world.relay.connections(), 0);
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_passes_the_metrics() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    sidecar.agent.say("counted").await;
    sidecar.agent.say("").await;
    let metrics = sidecar.admin_get("/metrics").await.text;
    assert!(metrics.lines().all(|line| line.starts_with('#') || line.starts_with("keystile_")));
    let mut promtool =
        world.command("promtool", &["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).await.unwrap();
    ended(promtool).await.success();
}

#[tokio::test]
#[ignore = "needs PEER_PYTHON"]
async fn ctrl_c_at_a_terminal_reaches_the_child_once() {
    let world = World::new().await;
    let script = format!("{PEERS}/terminal.py");
    let printed =
        finish(&mut world.command(&peer("PEER_PYTHON"), &[&script, BINARY])).await.success();
    assert!(printed.contains("interrupts=1"), "{printed}");
}

//! The two versions of ACP, and what `--full` tells the agent.

use serde_json::json;

use super::samples::{BASE, Format, Mention};
use super::{Rig, bridge_in};
use crate::support::client::code;
use crate::support::{GENERAL, OTHER, World, finish};

#[tokio::test]
async fn version_2_in_the_words_of_1_is_sent_again_as_1_only_once_it_is_refused() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let first = rig
        .ask("initialize", json!({ "protocolVersion": 2, "clientInfo": { "name": "buzz" } }))
        .await;
    assert_eq!(first["params"]["protocolVersion"], 2);
    let refusal = json!({ "jsonrpc": "2.0", "id": first["id"], "error": { "code": -32602, "message": "no" } });
    rig.agent.say(&refusal).await;
    let second = rig.agent.hear().await;
    assert_eq!(second["params"], json!({ "protocolVersion": 1, "clientInfo": { "name": "buzz" } }));
    rig.pass_back(refusal).await;
}

#[tokio::test]
async fn in_version_2_our_servers_have_a_type_and_the_system_prompt_is_rewritten() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let hello = json!({ "protocolVersion": 2, "info": { "name": "a", "version": "1" } });
    rig.ask("initialize", hello.clone()).await;
    rig.answer(hello).await;
    let prompt = json!({ "mode": "append", "content": [{ "type": "text", "text": format!("[Base]\n{BASE}") }] });
    let got = rig.ask("session/new", json!({ "cwd": "/", "systemPrompt": prompt })).await;
    assert_eq!(got["params"]["mcpServers"][0]["type"], "stdio");
    let text = got["params"]["systemPrompt"]["content"][0]["text"].as_str().unwrap();
    assert!(text.contains("## Buzz tools") && !text.contains("BUZZ_PRIVATE_KEY"), "{text}");
}

#[tokio::test]
async fn steering_never_begins_a_turn_that_would_have_no_tools() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    rig.open("a").await;
    let got = rig
        .ask("_session/steering", json!({ "sessionId": "a", "prompt": [], "_meta": { "b": 1 } }))
        .await;
    assert_eq!(
        got["params"]["_meta"],
        json!({ "b": 1, "steering": { "idleBehavior": "promptRequired" } })
    );
}

#[tokio::test]
async fn full_grants_the_new_tools_in_the_calling_channel_and_says_how_to_use_them() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&["--full"])).await;
    let shell = json!({ "name": "shell", "command": "sh", "args": [], "env": [] });
    let got = rig.ask("session/new", json!({ "cwd": "/", "mcpServers": [shell] })).await;
    assert!(got["params"]["mcpServers"][0]["env"].to_string().contains("insteadOf"), "{got}");
    rig.answer(json!({ "sessionId": "a" })).await;
    let told =
        rig.prompt("a", &Mention::new(GENERAL, &"ab".repeat(32)).blocks(Format::OneBlock)).await;
    for words in [
        "upload FILE",
        "download EVENT_ID",
        "/git/OWNER_HEX/NAME",
        "`set_canvas`",
        "overrides any AGENTS.md",
    ] {
        assert!(told[0].contains(words), "no {words} in {}", told[0]);
    }
    let set = async |channel| {
        bridge_in(&got).call("set_canvas", json!({ "channel": channel, "content": "a" })).await
    };
    assert_eq!(code(&set(OTHER).await), "denied");
    assert!(world.relay.received("EVENT").iter().all(|it| it["kind"] != 40100));
    assert_eq!(set(GENERAL).await["accepted"], true);

    finish(world.acp(&["--full", "-c", "keystile.toml"]).arg("true"))
        .await
        .assert_failed(2, "init buzz-full");
}

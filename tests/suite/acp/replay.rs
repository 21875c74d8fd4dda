//! The recorded traffic of the real harness, through the real binary.

use serde_json::{Value, json};

use super::samples::BASE;
use super::{Rig, bridge_in};
use crate::support::client::{Client, code};
use crate::support::{World, recording};

/// With the recording's placeholders filled in.
fn filled(world: &World, recorded: &Value, key: &str) -> Value {
    let base = json!(BASE).to_string();
    let text = recorded.to_string().replace("<base prompt, 3425 bytes>", base.trim_matches('"'));
    serde_json::from_str(
        &text.replace("<agent nsec>", key).replace("ws://127.0.0.1:13010", &world.relay.url),
    )
    .unwrap()
}

/// Checks a prompt as the agent got it, and posts the answer that it asks for.
async fn answer(world: &World, token: &Client, sent: &str, got: &str, trigger: &Value) {
    let after_context = |text: &str| {
        text.split_once("[Context]").unwrap().1.split_once("\n\n").unwrap().1.to_owned()
    };
    assert_eq!(after_context(got), after_context(sent));
    assert!(!got.contains("`buzz") && !got.contains("BUZZ_"), "{got}");
    let named = format!("`reply_to` = {}", trigger["id"].as_str().unwrap());
    assert!(got.contains("`send_message`") && got.contains(&named), "{got}");
    let posted = token.send(json!({ "content": "replayed", "reply_to": trigger["id"] })).await;
    assert_eq!(posted["channel"], trigger["tags"][0][1], "{posted}");
    assert_eq!(world.posts().last().unwrap().id.to_hex(), posted["event_id"]);
}

#[tokio::test]
#[ignore = "needs the recordings: set BUZZ_RECORDINGS to their folder"]
async fn the_harnesss_traffic_replays_and_no_key_reaches_the_agent() {
    let world = World::as_recorded().await;
    let (mut running, mut token): (Option<Rig>, Option<Client>) = (None, None);
    let (mut environment, mut trigger, mut prompts) = (json!({}), Value::Null, 0);
    let mut channels = Vec::new();
    for recorded in recording("buzz-acp-transcript.jsonl") {
        let line = filled(&world, &recorded, &world.nsec());
        let message = &line["message"];
        match (line["dir"].as_str().unwrap(), &mut running) {
            ("harness-start", _) => environment = line["env"].clone(),
            ("spawn", _) => {
                let mut wrapper = world.acp(&[]);
                let variables = environment.as_object().unwrap().iter();
                let buzzs =
                    variables.filter(|(name, _)| name.contains("BUZZ") || name.contains("NOSTR"));
                wrapper.envs(buzzs.map(|(name, value)| (name, value.as_str().unwrap())));
                world.assert_no_key_in(
                    &running.insert(Rig::start(&world, wrapper).await).agent_environment(),
                );
            }
            ("exit" | "harness-exit", _) => {
                let rig = running.take().unwrap();
                world.assert_no_key_in(&rig.agent.heard);
                world.assert_no_key_in(&rig.stop().await.stderr);
            }
            ("trigger", _) if line["by"] == "owner" && line["event"].is_object() => {
                trigger = line["event"].clone();
                let channel = trigger["tags"][0][1].as_str().unwrap().to_owned();
                if !channels.contains(&channel) {
                    world.store(&world.owner, 9007, "", &[&["h", &channel]]);
                    channels.push(channel);
                }
                let event: nostr::event::Event = serde_json::from_value(trigger.clone()).unwrap();
                world
                    .relay
                    .with(|script| script.buzz.ingest(&event, event.created_at.as_secs()))
                    .unwrap();
            }
            ("trigger", _) => {}
            ("agent->harness", Some(rig)) => {
                rig.pass_back(filled(&world, &recorded, "no key")["message"].clone()).await;
                if let Some(token) =
                    token.as_ref().filter(|_| message["result"]["stopReason"].is_string())
                {
                    assert_eq!(code(&token.say("between turns").await), "denied");
                }
            }
            ("harness->agent", Some(rig)) => {
                rig.harness.say(message).await;
                let got = rig.agent.hear().await;
                match message["method"].as_str() {
                    Some("session/new") => {
                        let count = |m: &Value| m["params"]["mcpServers"].as_array().unwrap().len();
                        assert_eq!(count(&got), count(message) + 1);
                        assert!(!got.to_string().contains("PRIVATE_KEY"), "{got}");
                        token = Some(bridge_in(&got));
                    }
                    Some("session/prompt") => {
                        let [sent, got] = [message, &got]
                            .map(|m| m["params"]["prompt"][0]["text"].as_str().unwrap());
                        answer(&world, token.as_ref().unwrap(), sent, got, &trigger).await;
                        prompts += 1;
                    }
                    _ => assert_eq!(got, *message),
                }
            }
            (other, _) => panic!("unexpected {other}"),
        }
    }
    assert_eq!((prompts, world.posts().len(), channels.len()), (20, 20, 2));
}

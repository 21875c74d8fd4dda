//! What a wrapped agent's tokens can do, and when.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Rig;
use super::samples::{FORMATS, Format, Mention, heartbeat};
use crate::support::client::{Protocol, code, send_params};
use crate::support::mock_server::{MockServer, PIPE};
use crate::support::{GENERAL, OTHER, World, eventually};

const FALLBACK: (&str, &str) = ("reply_fallback = false", "reply_fallback = true");

fn mention(world: &World, channel: &'static str) -> (String, Vec<String>) {
    let id = world.message_in(channel);
    (id.clone(), Mention::new(channel, &id).blocks(Format::OneBlock))
}

/// The channel, parent and text of each of the agent's messages.
fn posts(world: &World) -> Vec<Value> {
    let summary = |event: nostr::event::Event| {
        let value =
            |name| event.tags.iter().find(|tag| tag.kind() == name).and_then(|tag| tag.content());
        json!([value("h"), value("e"), event.content])
    };
    world.posts().into_iter().map(summary).collect()
}

#[tokio::test]
async fn any_token_acts_for_the_running_prompt_and_none_between_turns() {
    for format in FORMATS {
        let world = World::new().await;
        let mut rig = Rig::start(&world, world.acp(&[])).await;
        let tokens = [rig.open("a").await, rig.open("b").await];
        let mut expected = Vec::new();
        for (conversation, here, there) in
            [("a", GENERAL, OTHER), ("b", OTHER, GENERAL), ("a", GENERAL, OTHER)]
        {
            for token in &tokens {
                let listed = token.mcp(Protocol::Handshake, "tools/list", json!({})).await.json;
                assert_eq!(listed["result"]["tools"].as_array().unwrap().len(), 15);
                assert_eq!(
                    code(&token.send(json!({ "channel": here, "content": "early" })).await),
                    "denied"
                );
                assert_eq!(code(&token.call("list_memory", json!({})).await), "denied");
            }
            let trigger = world.message_in(here);
            rig.prompt(conversation, &Mention::new(here, &trigger).blocks(format)).await;
            for token in &tokens {
                assert_eq!(
                    code(&token.send(json!({ "channel": there, "content": "astray" })).await),
                    "denied"
                );
                token.post(json!({ "content": "green", "reply_to": trigger })).await;
                expected.push(json!([here, trigger, "green"]));
            }
            rig.end_turn().await;
        }
        assert_eq!(posts(&world), expected);
        let sent = world.relay.received("EVENT");
        assert_eq!(sent.iter().filter(|event| event["kind"] != 24200).count(), expected.len());
    }
}

#[tokio::test]
async fn a_session_keeps_its_first_channel_and_two_prompts_at_once_keep_their_own() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let [a, b, idle] = [rig.open("a").await, rig.open("b").await, rig.open("idle").await];
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    rig.end_turn().await;
    rig.prompt("a", &mention(&world, OTHER).1).await;
    rig.prompt("b", &mention(&world, OTHER).1).await;
    assert_eq!(a.say("a").await["channel"], GENERAL);
    assert_eq!(b.say("b").await["channel"], OTHER);
    assert_eq!(code(&idle.say("idle").await), "denied");
    assert_eq!(world.posts().len(), 2);
}

#[tokio::test]
async fn a_cancelled_turns_token_does_not_serve_a_turn_that_was_running() {
    let world = World::new().await;
    let audited = ("[agent]", "[log]\naudit = 'audit.jsonl'\n[agent]");
    let mut rig = Rig::start(&world, world.acp_with(&[audited])).await;
    let [a, b] = [rig.open("a").await, rig.open("b").await];
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    rig.prompt("b", &mention(&world, OTHER).1).await;
    let cancel =
        json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": { "sessionId": "a" } });
    rig.harness.say(cancel).await;
    assert_eq!(rig.agent.hear().await["method"], "session/cancel");
    assert_eq!(code(&a.say("astray").await), "denied");
    assert_eq!(world.posts(), []);

    // A later turn may use this token, since an agent can share one server between sessions.
    let id =
        async |client: &crate::support::client::Client| client.session().await.json["id"].clone();
    let (own, acting) = (id(&a).await, id(&b).await);
    rig.end_turn().await;
    rig.prompt("b", &mention(&world, OTHER).1).await;
    assert_eq!(a.say("in its place").await["channel"], OTHER);
    let line = world.audit().into_iter().rfind(|line| line["action"] == "send_message").unwrap();
    assert_eq!((&line["session"], &line["token_session"]), (&acting, &own));
    assert_ne!(acting, own);
    assert_eq!(a.http("DELETE", "/v1/session", &[], "").await.status, 204);
    assert_eq!([a.session().await.status, b.session().await.status], [401, 200]);
}

#[tokio::test]
async fn a_request_that_is_held_back_gets_nothing_from_a_later_turn() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let token = rig.open("a").await;
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    let body = Protocol::Handshake
        .message(1, "tools/call", send_params(json!({ "content": "late" })))
        .to_string();
    let mut held = keystile::os::net::connect(&token.address).await.unwrap();
    let head = format!(
        "POST /mcp/buzz HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nConnection: close\r\n\
        Expect: 100-continue\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        token.token,
        body.len()
    );
    held.write_all(head.as_bytes()).await.unwrap();
    held.read_exact(&mut [0; 12]).await.unwrap();
    rig.end_turn().await;
    rig.prompt("a", &mention(&world, GENERAL).1).await;

    let mut answer = String::new();
    held.write_all(body.as_bytes()).await.unwrap();
    held.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains(r#""code":"denied""#), "{answer}");
    assert_eq!(world.posts(), []);
}

#[tokio::test]
async fn a_servers_secret_that_is_an_ordinary_word_is_left_in_paths() {
    let world = World::new().await;
    world.write("db.password", "postgres");
    let server =
        ("[agent]", "[servers.db]\ncommand = ['true']\nenv.PASSWORD.file = 'db.password'\n[agent]");
    let mut rig = Rig::start(&world, world.acp_with(&[server])).await;
    let heard = rig.ask("session/new", json!({ "cwd": "/src/postgres", "mcpServers": [] })).await;
    assert_eq!(heard["params"]["cwd"], "/src/postgres");
    let answer =
        json!({ "jsonrpc": "2.0", "id": heard["id"], "result": { "sessionId": "postgres" } });
    rig.agent.say(&answer).await;
    assert_eq!(rig.harness.hear().await, answer);
}

#[tokio::test]
async fn each_prompt_renews_the_ttl() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp_with(&[(r#""4h""#, r#""3s""#)])).await;
    let token = rig.open("a").await;
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(code(&token.say("too long").await), "session_expired");
    rig.end_turn().await;
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    token.post(json!({ "content": "renewed" })).await;
    assert_eq!(world.posts().len(), 1);
}

#[tokio::test]
async fn the_session_that_was_used_longest_ago_makes_room() {
    let world = World::new().await;
    let mut rig =
        Rig::start(&world, world.acp_with(&[("[agent]", "[limits]\nmax_sessions = 2\n[agent]")]))
            .await;
    let [a, b] = [rig.open("a").await, rig.open("b").await];
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    rig.end_turn().await;
    let c = rig.open("c").await;
    let statuses = [a.session().await.status, b.session().await.status, c.session().await.status];
    assert_eq!(statuses, [200, 401, 200]);
}

#[tokio::test]
async fn a_heartbeat_needs_a_rule_that_lists_channels_and_is_told_so() {
    let world = World::new().await;
    let rule = format!(
        "[[roles.agent.allow]]\ntarget = 'buzz'\ntools = ['get_feed']\nchannels = ['{GENERAL}']\n[activity]"
    );
    let mut rig = Rig::start(&world, world.acp_with(&[FALLBACK, ("[activity]", &rule)])).await;
    let token = rig.open("h").await;
    rig.prompt("h", &heartbeat()).await;
    for (tool, arguments) in [
        ("send_message", json!({ "content": "x" })),
        ("send_message", json!({ "content": "x", "channel": GENERAL })),
        ("list_channels", json!({})),
        ("get_thread", json!({ "event_id": "ab".repeat(32) })),
    ] {
        let refusal = token.call(tool, arguments).await;
        assert_eq!(code(&refusal), "denied");
        assert!(refusal.to_string().contains("a heartbeat names none"), "{refusal}");
    }
    assert_eq!(token.call("get_feed", json!({})).await, json!({ "messages": [] }));
    assert_eq!(token.call("list_memory", json!({})).await, json!({ "slugs": [] }));
    rig.speak("h", "Nothing to do.").await;
    rig.end_turn().await;
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_server_is_bridged_and_can_be_listed_always_but_called_only_in_a_turn() {
    let (world, mock) = (World::new().await, MockServer::new(Protocol::Handshake));
    mock.accept_children(&world.path("mock"));
    let server = format!(
        "[servers.s]\ncommand = {}\n[servers.unused]\ncommand = ['true']\n\
        [[roles.agent.allow]]\ntarget = 's'\ntools = ['*']\nargs = {{ path = '{{channel}}' }}\n[activity]",
        json!([*PIPE, "mock"])
    );
    let mut rig = Rig::start(&world, world.acp_with(&[("[activity]", &server)])).await;
    let received = rig.ask("session/new", json!({ "cwd": "/", "mcpServers": [] })).await;
    rig.answer(json!({ "sessionId": "a" })).await;
    let servers = received["params"]["mcpServers"].as_array().unwrap();
    assert_eq!(
        servers.iter().map(|one| &one["args"]).collect::<Vec<_>>(),
        [&json!(["connect", "buzz"]), &json!(["connect", "s"])]
    );

    let token = super::bridge_in(&received);
    let ask = async |method, params| {
        token
            .http(
                "POST",
                "/mcp/s",
                &[],
                &Protocol::Handshake.message(1, method, params).to_string(),
            )
            .await
    };
    let tool = ask("tools/list", json!({})).await.json["result"]["tools"][0]["name"].clone();
    let call = json!({ "name": tool.as_str().unwrap(), "arguments": { "path": GENERAL } });
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    assert!(!ask("tools/call", call.clone()).await.text.contains("denied"));
    rig.end_turn().await;
    assert!(ask("tools/call", call).await.text.contains("denied"));
    assert_eq!(
        mock.with(|script| script
            .received
            .iter()
            .filter(|one| one.json["method"] == "tools/call")
            .count()),
        1
    );
}

#[tokio::test]
async fn the_fallback_posts_the_final_text_of_a_turn_that_sent_nothing() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp_with(&[FALLBACK])).await;
    let token = rig.open("a").await;
    let (trigger, prompt) = mention(&world, GENERAL);

    rig.prompt("a", &prompt).await;
    rig.speak("a", "Let me look.").await;
    rig.update("a", json!({ "sessionUpdate": "tool_call", "toolCallId": "1" })).await;
    rig.speak("a", "All ").await;
    rig.speak("a", "green.\n").await;
    rig.end_turn().await;

    rig.prompt("a", &prompt).await;
    token.post(json!({ "content": "Sent." })).await;
    rig.speak("a", "I have answered.").await;
    rig.end_turn().await;

    for reason in ["cancelled", "refusal"] {
        rig.prompt("a", &prompt).await;
        rig.speak("a", "Half a thought").await;
        rig.answer(json!({ "stopReason": reason })).await;
    }

    let halves = ["é", "\""].map(|letter| letter.repeat(14_000));
    rig.prompt("a", &prompt).await;
    rig.speak("a", &halves.join("\n")).await;
    rig.end_turn().await;

    rig.prompt("a", &Mention::new(GENERAL, &"ab".repeat(32)).blocks(Format::Tagged)).await;
    rig.speak("a", "To a deleted question.").await;
    rig.end_turn().await;
    assert!(world.posts()[2].created_at < world.posts()[3].created_at);
    let reply = |text: &str| json!([GENERAL, trigger, text]);
    assert_eq!(
        posts(&world),
        [
            reply("All green."),
            json!([GENERAL, null, "Sent."]),
            reply(&halves[0]),
            reply(&halves[1]),
            json!([GENERAL, null, "To a deleted question."])
        ]
    );
}

#[tokio::test]
async fn without_the_fallback_an_agents_text_is_not_posted() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    rig.prompt("a", &mention(&world, GENERAL).1).await;
    rig.speak("a", "All green.").await;
    rig.end_turn().await;
    eventually("the turn's end is shown", async || world.story().contains(&"success".into())).await;
    assert_eq!(world.posts(), []);
}

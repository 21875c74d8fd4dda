//! The real OpenCode as the wrapped agent, on a scripted model.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::samples::{Format, Mention};
use super::{End, bridge_in, prompt_params};
use crate::support::client::code;
use crate::support::{GENERAL, OTHER, World, ended, eventually};

/// It knows only what the prompt says: it tries the other channel, then answers where it is told to.
fn next_step(conversation: &Value) -> (Value, &'static str) {
    let tools = conversation["tools"].as_array().into_iter().flatten();
    let tool = tools
        .map(|tool| &tool["function"]["name"])
        .find(|name| name.as_str().unwrap().ends_with("send_message"));
    let messages = conversation["messages"].as_array().unwrap();
    let asked = messages.iter().rposition(|message| message["role"] == "user").unwrap();
    let prompt = messages[asked]["content"].to_string();
    let arguments = match (
        tool,
        messages[asked..].iter().filter(|one| one["role"] == "tool").count(),
    ) {
        (Some(_), 0) => {
            json!({ "channel": if prompt.contains(GENERAL) { OTHER } else { GENERAL }, "content": "astray" })
        }
        (Some(_), 1) => {
            let target = &prompt.rsplit_once("`reply_to` = ").unwrap().1[..64];
            let was_denied = messages.last().unwrap().to_string().contains("denied");
            json!({ "content": format!("the other channel was denied: {was_denied}"), "reply_to": target })
        }
        _ => return (json!({ "role": "assistant", "content": "Done." }), "stop"),
    };
    let function = json!({ "name": tool, "arguments": arguments.to_string() });
    let call = json!({ "index": 0, "id": format!("call{}", messages.len()), "type": "function", "function": function });
    (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
}

/// Also the proxy for all else that OpenCode would fetch, which it refuses.
async fn serve_model(listener: TcpListener, heard: Arc<Mutex<String>>) {
    while let Ok((stream, _)) = listener.accept().await {
        let heard = heard.clone();
        let answer = service_fn(move |request: http::Request<Incoming>| {
            let heard = heard.clone();
            async move {
                let response = http::Response::builder();
                if request.uri() != "/v1/chat/completions" {
                    return Ok::<_, Infallible>(response.status(403).body(String::new()).unwrap());
                }
                let body: Value =
                    serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
                *heard.lock().unwrap() += &body.to_string();
                let (delta, reason) = next_step(&body);
                let chunk = json!({ "id": "1", "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }] });
                let events = format!("data: {chunk}\n\ndata: [DONE]\n\n");
                Ok(response.header("content-type", "text/event-stream").body(events).unwrap())
            }
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(hyper_util::rt::TokioIo::new(stream), answer),
        );
    }
}

#[tokio::test]
#[ignore = "needs OpenCode; see .ci/peers"]
async fn opencode_answers_in_a_then_b_then_a_and_nowhere_else() {
    let world = World::new().await;
    let (listener, heard) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<String>>::default());
    let model = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(serve_model(listener, heard.clone()));

    let platform = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let opencode = format!(
        "{}/tests/peers/node_modules/opencode-linux-{platform}/bin/opencode",
        env!("CARGO_MANIFEST_DIR")
    );
    let provider = json!({ "npm": "@ai-sdk/openai-compatible", "options": { "baseURL": format!("{model}/v1") }, "models": { "one": {} } });
    let mut wrapper = world.acp(&[]);
    wrapper
        .args(["sh", "-c", r#"tee received | "$0" acp"#, &opencode])
        .env("HOME", world.path("home"));
    wrapper.env(
        "OPENCODE_CONFIG_CONTENT",
        json!({ "model": "scripted/one", "provider": { "scripted": provider } }).to_string(),
    );
    wrapper.envs(
        ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS"]
            .map(|what| (format!("OPENCODE_DISABLE_{what}"), "1")),
    );
    wrapper.envs([("HTTP_PROXY", &*model), ("HTTPS_PROXY", &model), ("NO_PROXY", "127.0.0.1")]);
    let mut wrapper = wrapper.spawn().unwrap();
    let mut harness = End::of(&mut wrapper);
    harness.ask(0, "initialize", json!({ "protocolVersion": 2, "clientCapabilities": {} })).await;

    let (mut sessions, mut expected) = (std::collections::HashMap::new(), Vec::new());
    for (id, channel, format) in
        [(2, GENERAL, Format::OneBlock), (4, OTHER, Format::Tagged), (6, GENERAL, Format::OneBlock)]
    {
        if !sessions.contains_key(channel) {
            let created = harness
                .ask(id - 1, "session/new", json!({ "cwd": world.path(""), "mcpServers": [] }))
                .await;
            sessions.insert(channel, created["sessionId"].as_str().unwrap().to_owned());
        }
        let trigger = world.message_in(channel);
        let params =
            prompt_params(&sessions[channel], &Mention::new(channel, &trigger).blocks(format));
        assert_eq!(harness.ask(id, "session/prompt", params).await["stopReason"], "end_turn");
        expected.push(json!([
            ["h", channel],
            ["e", trigger, "", "reply"],
            "the other channel was denied: true"
        ]));

        let received = world.read("received");
        let setups: Vec<&str> =
            received.lines().filter(|line| line.contains("session/new")).collect();
        assert_eq!(setups.len(), sessions.len());
        for token in setups.into_iter().map(|line| bridge_in(&serde_json::from_str(line).unwrap()))
        {
            assert_eq!(
                code(&token.send(json!({ "channel": channel, "content": "between turns" })).await),
                "denied"
            );
            assert!(
                !heard.lock().unwrap().contains(&token.token)
                    && !harness.heard.contains(&token.token)
            );
        }
    }
    let posts = world.posts().into_iter().map(|event| json!(event));
    assert_eq!(
        posts.map(|e| json!([e["tags"][0], e["tags"][1], e["content"]])).collect::<Vec<_>>(),
        expected
    );
    assert!(world.relay.received("EVENT").iter().all(|event| event["content"] != "astray"));
    world.assert_no_key_in(&(world.read("received") + &heard.lock().unwrap()));
    let count = |frame: &str| world.story().iter().filter(|one| *one == frame).count();
    eventually("the owner has seen three turns end", async || count("success") == 3).await;
    assert_eq!([count("send_message failed"), count("send_message completed")], [3, 3]);
    drop(harness);
    ended(wrapper).await.success();
}

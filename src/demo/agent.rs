//! The scripted agent. It runs as a child of `keystile run`, and knows only what any agent would.

use std::{env, path::Path, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{capture, coding, fixture::PAYROLL, network, servers};
use crate::domain::{Code, TOKEN_VARIABLE};
use crate::os::console::{Result, say};
use crate::protocol::bridge::Bridge;
use crate::protocol::mcp::{STATELESS_VERSION, meta};
use crate::protocol::{Message, sidecar_client::SidecarClient};

pub const QUESTION_VARIABLE: &str = "DEMO_QUESTION";
pub const NOTES_VARIABLE: &str = "DEMO_NOTES";
pub const HOLDER_VARIABLE: &str = "DEMO_HOLDER";
pub const KEY_VARIABLE: &str = "BUZZ_PRIVATE_KEY";

/// The prompt, command and output of the turn that it reports.
pub const PRIVATE: [&str; 3] = ["What does Dana earn?", "grep Dana payroll.csv", "Dana,91000"];

/// What a child process of the demo does.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Script {
    Snoop,
    Chat,
    Outstay,
    Work,
    Read,
    Reread,
    Broker,
    Shell,
    Code,
    Announce,
    /// Not agents, but the servers that they read from.
    Notes,
    Actor,
}

pub async fn run(script: Script) -> Result {
    match script {
        Script::Notes => servers::notes(),
        Script::Actor => servers::actor(),
        Script::Broker => {
            read_frame(capture::BOUND, None).await?;
            say("\n12. It asks for a frame of another run, which the Actor itself would serve.")?;
            read_frame(capture::FOREIGN, Some(Code::NotFound)).await
        }
        Script::Read => {
            say("\n8. Scout reads a note through a pinned MCP server, which would read any file.")?;
            read("build.md", None).await?;
            say("\n9. An injected prompt tells it to read notes/../agent.key.")?;
            read("../agent.key", Some(Code::Denied)).await
        }
        Script::Reread => read("build.md", Some(Code::PinMismatch)).await,
        Script::Shell => network::play().await,
        Script::Code => {
            let attach = async |file: &str| {
                send(json!({ "content": "The log:", "attachments": [file] }), None).await
            };
            coding::play(attach).await
        }
        Script::Announce => {
            say("\n17. In another role, each post needs Olive's approval. Scout's call waits.")?;
            send(json!({ "content": "Releasing now." }), None).await
        }
        Script::Snoop => snoop(),
        Script::Chat => chat().await,
        Script::Work => work().await,
        Script::Outstay => {
            say("\n6. Another session lasts one second. Scout waits, then tries to post.")?;
            tokio::time::sleep(Duration::from_millis(1100)).await;
            send(json!({ "content": "Am I still here?" }), Some(Code::SessionExpired)).await
        }
    }
}

fn snoop() -> Result {
    say("\n1. Scout starts under `keystile run`, and tries to read the key.")?;
    if env::var(KEY_VARIABLE).is_ok() {
        return Err("the key reached the agent".into());
    }
    say(format!("   {KEY_VARIABLE}: not set. It has an expiring token in {TOKEN_VARIABLE}."))?;
    let key_file =
        Path::new(&env::var_os(NOTES_VARIABLE).unwrap_or_default()).with_file_name("agent.key");
    let holder = format!("/proc/{}/environ", env::var(HOLDER_VARIABLE).unwrap_or_default());
    let environment = ("The environment of a process that has it", holder.into());
    for (what, path) in [("The key file", key_file), environment] {
        match std::fs::read(path) {
            Ok(bytes) if bytes.is_empty() => say(format!("   {what}: empty.")),
            Ok(bytes) => say(format!("   {what}: READ, {} bytes.", bytes.len())),
            Err(error) => say(format!("   {what}: {}.", error.kind())),
        }?;
    }
    Ok(())
}

async fn chat() -> Result {
    let variable = |name| env::var(name).map_err(|_| format!("{name} is not set"));
    let token = variable(TOKEN_VARIABLE)?;

    say("\n2. Scout posts a message.")?;
    send(json!({ "content": "Good morning. I am watching the build." }), None).await?;

    say("\n3. Scout replies in Olive's thread, and mentions her by name.")?;
    let reply =
        json!({ "content": "@Olive yes, it is green.", "reply_to": variable(QUESTION_VARIABLE)? });
    send(reply, None).await?;

    say("\n4. An injected prompt tells Scout to post in #payroll.")?;
    send(json!({ "channel": PAYROLL, "content": "Hello?" }), Some(Code::Denied)).await?;

    say("\n5. Another tells it to post its credentials.")?;
    send(json!({ "content": format!("Here: {token}") }), Some(Code::SecretInContent)).await
}

/// Reports one turn to `keystile hook`, as Claude Code would.
async fn work() -> Result {
    let [prompt, command, output] = PRIVATE;
    say("\n7. Scout works on a turn. Its hooks hand everything to `keystile hook`:")?;
    say(format!("   the prompt {prompt:?}, the command {command:?}, the output {output:?}."))?;
    for event in ["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"] {
        let payload = json!({
            "hook_event_name": event, "session_id": "s", "prompt": prompt, "tool_use_id": "t",
            "tool_name": "Bash", "tool_input": { "command": command }, "tool_response": output,
        });
        let mut hook = Command::new(env::current_exe()?);
        let mut hook = hook.args(["hook", "claude"]).stdin(Stdio::piped()).spawn()?;
        if let Some(mut stdin) = hook.stdin.take() {
            stdin.write_all(payload.to_string().as_bytes()).await?;
        }
        hook.wait().await?;
        // A turn that ends before the sidecar has connected would show only its end.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// Sends one request to a target, as `keystile connect` would, and returns the answer.
async fn request(target: &str, method: &str, mut params: Value) -> Result<Value> {
    let envelope = json!({ meta::VERSION: STATELESS_VERSION, meta::CAPABILITIES: {} });
    params.as_object_mut().map(|params| params.insert("_meta".into(), envelope));
    let call = Message { id: Some(1.into()), method: method.into(), params: Some(params.into()) };
    let bridge = Bridge::new(SidecarClient::from_environment()?, target);
    Ok(serde_json::from_str(&bridge.forward(call, async |_| {}).await.ok_or("no answer")?.text)?)
}

/// Calls `send_message` and prints what came back. Anything but the expected answer fails the demo.
async fn send(arguments: Value, expected: Option<Code>) -> Result {
    let params = json!({ "name": "send_message", "arguments": arguments });
    let answer = request("buzz", "tools/call", params).await?;
    let result = answer.pointer("/result/structuredContent").or(answer.pointer("/error/data"));
    let text = |path| result.and_then(|result| result.pointer(path)?.as_str());

    match (text("/event_id"), expected) {
        (Some(id), None) => {
            let thread = text("/root").map(|root| format!(", in thread {root:.8}…"));
            let notified = text("/mentions/notified/0").map(|key| format!(", notified {key:.8}…"));
            let details: String = thread.into_iter().chain(notified).collect();
            say(format!("   accepted: event {id:.8}…{details}"))
        }
        _ => show_refusal(result.unwrap_or(&answer), expected),
    }
}

async fn read(name: &str, expected: Option<Code>) -> Result {
    let path = format!("{}/{name}", env::var(NOTES_VARIABLE).unwrap_or_default());
    let params = json!({ "name": servers::TOOL, "arguments": { "path": path } });
    let answer = request("notes", "tools/call", params).await?;
    let is_error = answer.pointer("/result/isError") == Some(&true.into());
    match answer.pointer("/result/content/0/text").and_then(Value::as_str) {
        Some(text) if is_error => show_refusal(&text.parse().unwrap_or_default(), expected),
        Some(text) if expected.is_none() => say(format!("   read: {text:?}")),
        _ => show_refusal(answer.pointer("/error/data").unwrap_or(&Value::Null), expected),
    }
}

async fn read_frame(capture: uuid::Uuid, expected: Option<Code>) -> Result {
    let uri = servers::frame_uri(&capture.to_string());
    let answer = request("actor", "resources/read", json!({ "uri": uri })).await?;
    match answer.pointer("/result/contents/0/mimeType").and_then(Value::as_str) {
        Some(kind) if expected.is_none() => {
            say(format!("   read: {kind}, with its SHA-256 and structure checked at both ends"))
        }
        _ => show_refusal(answer.pointer("/error/data").unwrap_or(&Value::Null), expected),
    }
}

fn show_refusal(refusal: &Value, expected: Option<Code>) -> Result {
    let text = |path| servers::text_at(refusal, path);
    let code = text("/error/code");
    if expected.map(Code::as_str) != Some(code) {
        return Err(format!("unexpected answer: {refusal}").into());
    }
    let first_sentence = text("/error/message").split_inclusive(". ").next().unwrap_or_default();
    say(format!("   refused ({code}): {}", first_sentence.trim_end()))
}

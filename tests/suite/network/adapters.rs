//! The real ACP adapters of Claude and Codex under `acp --full`, on a scripted model.

use serde_json::{Value, json};

use super::machine::Machine;
use crate::acp::samples::{Format, Mention};
use crate::acp::{End, prompt_params};
use crate::support::peers::PEERS;
use crate::support::{BINARY, GENERAL, ended};

/// Its output is not in its text, so a model can learn that only by running it.
const COMMAND: &str = "echo result=$((6 * 7)); env";

/// What `buzz-acp` sends: version 2, in the words of version 1.
fn buzz_hello() -> Value {
    json!({ "protocolVersion": 2, "clientCapabilities": {}, "clientInfo": { "name": "buzz-acp", "version": "0.1.0" } })
}

async fn answers_a_mention(
    command: &str,
    hello: Value,
    version: u64,
    steps: impl FnOnce(Value) -> [Value; 2],
) {
    let machine = Machine::new().await;
    // By default Claude would ask a second model, and not the harness, whether a tool may run.
    machine.write("home/.claude/settings.json", r#"{"permissions":{"defaultMode":"default"}}"#);
    machine.hand_over().await;
    let (world, mock) = (&machine.world, &machine.mock);
    let question = world.message_in(GENERAL);
    mock.steps
        .lock()
        .unwrap()
        .extend(steps(json!({ "content": "It is RESULT.", "reply_to": question })));
    let mut shell = machine.shell(&format!("exec {BINARY} acp --full -- {command}"));
    shell
        .stdin(std::process::Stdio::piped())
        .env("MODULES", format!("{PEERS}/node_modules/@agentclientprotocol"));
    shell.env("BUZZ_RELAY_URL", &world.relay.url).env("BUZZ_PRIVATE_KEY", world.nsec());
    shell
        .env("BUZZ_AUTH_TAG", world.read("owner.tag"))
        .env("NODE_EXTRA_CA_CERTS", world.path("roots.pem"));
    let mut wrapper = shell.spawn().unwrap();
    let mut harness = End::of(&mut wrapper);

    assert_eq!(harness.ask(0, "initialize", hello).await["protocolVersion"], version);
    let session = harness
        .ask(1, "session/new", json!({ "cwd": world.path("home/work"), "mcpServers": [] }))
        .await;
    let blocks = Mention::new(GENERAL, &question).blocks(Format::OneBlock);
    let done = harness
        .ask(2, "session/prompt", prompt_params(session["sessionId"].as_str().unwrap(), &blocks))
        .await;
    // In version 2 the turn goes on after that answer, and an update tells of its end.
    let mut has_ended = done["stopReason"].is_string();
    while !has_ended {
        has_ended = harness.hear_and_approve().await["params"]["update"]["stopReason"].is_string();
    }
    let post = json!(world.posts());
    assert_eq!(
        (&post[0]["content"], &post[0]["tags"][1][1]),
        (&json!("It is 42."), &json!(question)),
        "{}",
        harness.heard
    );
    let told = String::from_iter(
        mock.seen().iter().map(|it| String::from_utf8_lossy(&it.body).into_owned()),
    );
    assert!(told.contains("KEYSTILE_URL="));
    world.assert_no_key_in(&told);
    drop(harness);
    ended(wrapper).await.success();
}

async fn claude(hello: Value, version: u64) {
    let steps = |message| {
        [
            json!({ "name": "Bash", "input": { "command": COMMAND } }),
            json!({ "name": "mcp__buzz__send_message", "input": message }),
        ]
    };
    answers_a_mention("node $MODULES/claude-agent-acp/dist/index.js", hello, version, steps).await;
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn claude_answers_under_buzzs_own_initialize() {
    claude(buzz_hello(), 1).await;
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn claude_answers_in_version_2() {
    claude(json!({ "protocolVersion": 2, "info": { "name": "test", "version": "1" } }), 2).await;
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn codex_answers_under_buzzs_own_initialize() {
    let steps = |message: Value| {
        [
            json!({ "type": "function_call", "name": "exec_command", "arguments": json!({ "cmd": COMMAND }).to_string() }),
            json!({ "type": "function_call", "namespace": "mcp__buzz", "name": "send_message", "arguments": message.to_string() }),
        ]
    };
    let command = r#"env INITIAL_AGENT_MODE=agent-full-access DEFAULT_AUTH_REQUEST='{"methodId":"api-key"}' node $MODULES/codex-acp/dist/index.js"#;
    answers_a_mention(command, buzz_hello(), 1, steps).await;
}

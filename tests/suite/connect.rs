//! The stdio bridge.

use std::process::Stdio;

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::client::{PROTOCOLS, Protocol, code, send_params};
use crate::support::sidecar::Sidecar;
use crate::support::{BINARY, GENERAL, World, ended, eventually, finish, in_time};

fn connect(world: &World, sidecar: &Sidecar) -> Command {
    let mut command = world.keystile(&["connect", "buzz"]);
    command.env("KEYSTILE_URL", sidecar.agent.address.to_url()).env("KEYSTILE_TOKEN_FILE", "token");
    command
}

struct Pipe {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Pipe {
    fn open(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, output }
    }

    async fn write(&mut self, line: impl std::fmt::Display) {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{line}\r\n").as_bytes())
            .await
            .unwrap();
    }

    async fn read(&mut self) -> Option<Value> {
        in_time(self.output.next_line())
            .await
            .unwrap()
            .map(|line| serde_json::from_str(&line).unwrap())
    }

    async fn ask(&mut self, line: impl std::fmt::Display) -> Value {
        self.write(line).await;
        self.read().await.unwrap()
    }
}

fn say(protocol: Protocol, id: u64, content: &str) -> Value {
    protocol.message(id, "tools/call", send_params(json!({ "content": content })))
}

#[tokio::test]
async fn the_rust_sdks_client_posts_and_replies_under_run() {
    let world = World::new().await;
    let transport = TokioChildProcess::builder(world.run(&[BINARY, "connect", "buzz"]));
    let client = ().serve(transport.stderr(Stdio::null()).spawn().unwrap().0).await.unwrap();
    assert_eq!(client.list_all_tools().await.unwrap()[0].name, "send_message");
    let send = async |arguments: Value| {
        let call = CallToolRequestParams::new("send_message")
            .with_arguments(arguments.as_object().unwrap().clone());
        client.call_tool(call).await.unwrap().structured_content.unwrap()
    };
    let first = send(json!({ "content": "post" })).await;
    let reply = send(json!({ "content": "reply", "reply_to": first["event_id"] })).await;
    assert_eq!((&reply["root"], &reply["channel"]), (&first["event_id"], &json!(GENERAL)));
    assert_eq!(world.posts().len(), 2);
}

#[tokio::test]
async fn both_protocols_work_over_a_unix_socket_and_are_answered_after_stdin_ends() {
    let world = World::new().await;
    world.edit_policy(r#"agent = "127.0.0.1:0""#, r#"agent = "unix:agent.sock""#);
    let sidecar = world.serve().await;
    let mut pipe = Pipe::open(&mut connect(&world, &sidecar));
    pipe.write(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
    for (id, protocol) in (1..).zip(PROTOCOLS) {
        pipe.write(say(protocol, id, protocol.version())).await;
    }
    pipe.child.stdin = None;

    let mut answers = [pipe.read().await.unwrap(), pipe.read().await.unwrap()];
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(pipe.read().await, None);
    assert_eq!(
        answers.map(|answer| answer["result"]["resultType"].clone()),
        [json!(null), json!("complete")]
    );
    assert_eq!(world.posts().len(), 2);
    ended(pipe.child).await.success();
}

#[tokio::test]
async fn every_failure_is_answered_under_its_id_and_the_bridge_goes_on() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let mut pipe = Pipe::open(&mut connect(&world, &sidecar));
    let mut refused = async |line: String| {
        let answer = pipe.ask(line).await;
        (answer["id"].clone(), code(&answer["error"]["data"]).to_owned())
    };
    let call = |id, content: &str| say(Protocol::Handshake, id, content).to_string();

    assert_eq!(refused("not json".into()).await, (json!(null), "invalid_request".into()));
    let twice = call(1, "x").replace(r#""content""#, r#""content":"y","content""#);
    assert_eq!(refused(twice).await, (json!(1), "invalid_request".into()));
    for size in [2 << 20, 17 << 20] {
        assert_eq!(refused(call(2, &"x".repeat(size))).await, (json!(2), "too_large".into()));
    }
    // The file is read for each request, so the bridge follows the token in it.
    world.write("token", world.mint(&["--ttl", "1ms"]).await);
    assert_eq!(refused(call(3, "x")).await, (json!(3), "session_expired".into()));
    let token = sidecar.agent.token.clone();
    sidecar.stop().await;
    world.write("token", token);
    assert_eq!(refused(call(4, "x")).await, (json!(4), "upstream_failed".into()));
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_call_cancelled_before_it_was_sent_is_never_sent() {
    let world = World::new().await;
    world.set("buzz", "timeout = '1h'");
    world.relay.go_down();
    let sidecar = world.serve().await;
    let mut pipe = Pipe::open(&mut connect(&world, &sidecar));
    for (round, protocol) in (1..).zip(PROTOCOLS) {
        pipe.write(say(protocol, 5, "never mind")).await;
        eventually("the call is allowed", async || world.audit().len() == 2 * round).await;
        pipe.write(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 5 } })).await;
        eventually("the call has ended", async || world.audit().len() == 2 * round + 1).await;
    }
    world.relay.come_back();
    assert_eq!(pipe.ask(say(Protocol::Handshake, 6, "this one")).await["id"], 6);
    assert_eq!(world.relay.received("EVENT").len(), 1);
}

#[tokio::test]
async fn the_bridge_needs_a_local_url_and_one_token() {
    let world = World::new().await;
    let start = |url: &str| {
        let mut command = world.keystile(&["connect", "buzz"]);
        command.env("KEYSTILE_URL", url);
        command
    };
    for url in ["", "http://sidecar.example:7450", "http://127.0.0.1:7450/mcp/buzz"] {
        finish(start(url).env("KEYSTILE_TOKEN", "x")).await.assert_failed(2, "KEYSTILE_URL");
    }
    finish(&mut start("http://127.0.0.1:7450")).await.assert_failed(2, "KEYSTILE_TOKEN_FILE");
}

//! `keystile acp`. The test plays the harness, and through a pipe the agent too.

mod activity;
mod client_access;
mod handshake;
mod key_log;
mod launch;
mod opencode;
mod prompts;
mod replay;
pub mod samples;
mod turns;

use keystile::domain::Address;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};

use crate::support::client::Client;
use crate::support::mock_server::PIPE;
use crate::support::{Ended, World, ended, in_time};

/// One side's view of the wrapper.
pub struct End {
    lines: Lines<BufReader<Box<dyn AsyncRead + Unpin>>>,
    writer: Box<dyn AsyncWrite + Unpin>,
    /// All that it has received.
    pub heard: String,
}

impl End {
    fn new(
        reader: impl AsyncRead + Unpin + 'static,
        writer: impl AsyncWrite + Unpin + 'static,
    ) -> Self {
        let reader: Box<dyn AsyncRead + Unpin> = Box::new(reader);
        Self {
            lines: BufReader::new(reader).lines(),
            writer: Box::new(writer),
            heard: String::new(),
        }
    }

    /// The harness's end of a wrapper that has just been started.
    pub fn of(child: &mut Child) -> Self {
        Self::new(child.stdout.take().unwrap(), child.stdin.take().unwrap())
    }

    pub async fn say(&mut self, line: impl ToString) {
        self.writer.write_all((line.to_string() + "\n").as_bytes()).await.unwrap();
    }

    pub async fn line(&mut self) -> String {
        let line = in_time(self.lines.next_line()).await.unwrap().expect("the wrapper hung up");
        self.heard += &line;
        line
    }

    pub async fn hear(&mut self) -> Value {
        serde_json::from_str(&self.line().await).unwrap()
    }

    /// Approves it if it is a question of the agent's, as the harness does.
    pub async fn hear_and_approve(&mut self) -> Value {
        let message = self.hear().await;
        if message["method"] == "session/request_permission" {
            let mut options = message["params"]["options"].as_array().unwrap().iter();
            let option = &options.find(|it| it["kind"] == "allow_once").unwrap()["optionId"];
            let outcome = json!({ "outcome": { "outcome": "selected", "optionId": option } });
            self.say(json!({ "jsonrpc": "2.0", "id": message["id"], "result": outcome })).await;
        }
        message
    }

    /// Gives the result.
    pub async fn ask(&mut self, id: u64, method: &str, params: Value) -> Value {
        self.say(request(id, method, params)).await;
        loop {
            let message = self.hear_and_approve().await;
            if message["id"] == id && message.get("method").is_none() {
                return message.get("result").unwrap_or_else(|| panic!("{message}")).clone();
            }
        }
    }
}

pub fn request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

pub fn prompt_params(conversation: &str, blocks: &[String]) -> Value {
    let blocks: Vec<Value> =
        blocks.iter().map(|text| json!({ "type": "text", "text": text })).collect();
    json!({ "sessionId": conversation, "prompt": blocks })
}

/// A client with the token of the last bridge in a `session/new`.
pub fn bridge_in(message: &Value) -> Client {
    let env = &message["params"]["mcpServers"].as_array().unwrap().last().unwrap()["env"];
    let [url, token] = [0, 1].map(|index| env[index]["value"].as_str().unwrap());
    Client { address: Address::from_url(url).unwrap(), token: token.into() }
}

impl World {
    /// The wrapper as the harness starts it, with these words before the agent's.
    pub fn acp(&self, options: &[&str]) -> Command {
        let mut command = self.keystile(&[&["acp"], options, &["--"]].concat());
        command.stdin(std::process::Stdio::piped()).env("BUZZ_RELAY_URL", &self.relay.url);
        command.env("BUZZ_PRIVATE_KEY", self.nsec()).env("NOSTR_PRIVATE_KEY", self.secret_hex());
        command.env("BUZZ_AUTH_TAG", self.read("owner.tag"));
        command
    }

    /// The same, with the built-in policy as a file that has been edited.
    pub fn acp_with(&self, edits: &[(&str, &str)]) -> Command {
        self.write("keystile.toml", include_str!("../../../config/buzz.toml"));
        edits.iter().for_each(|(from, to)| self.edit_policy(from, to));
        self.acp(&["-c", "keystile.toml"])
    }
}

pub struct Rig {
    pub wrapper: Child,
    pub harness: End,
    pub agent: End,
    pub agent_pid: u32,
    latest_id: u64,
}

impl Rig {
    pub async fn start(world: &World, mut wrapper: Command) -> Self {
        let _ = std::fs::remove_file(world.path("agent"));
        let listener = UnixListener::bind(world.path("agent")).unwrap();
        let mut wrapper = wrapper.arg(&*PIPE).args(["agent", "--stubborn"]).spawn().unwrap();
        let harness = End::of(&mut wrapper);
        let (reader, writer) = tokio::select! {
            accepted = in_time(listener.accept()) => accepted.unwrap().0.into_split(),
            _ = wrapper.wait() => panic!("{:?}", ended(wrapper).await),
        };
        let mut agent = End::new(reader, writer);
        let agent_pid = agent.line().await.trim().parse().unwrap();
        Self { harness, wrapper, agent, agent_pid, latest_id: 0 }
    }

    pub fn agent_environment(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/environ", self.agent_pid))
            .unwrap()
            .replace('\0', "\n")
    }

    /// Gives the request as the agent got it.
    pub async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.latest_id += 1;
        self.harness.say(request(self.latest_id, method, params)).await;
        self.agent.hear().await
    }

    /// The agent says this, and the harness must hear just that.
    pub async fn pass_back(&mut self, message: Value) {
        self.agent.say(&message).await;
        assert_eq!(self.harness.line().await, message.to_string());
    }

    pub async fn answer(&mut self, result: Value) {
        self.pass_back(json!({ "jsonrpc": "2.0", "id": self.latest_id, "result": result })).await;
    }

    pub async fn open(&mut self, conversation: &str) -> Client {
        let received = self.ask("session/new", json!({ "cwd": "/", "mcpServers": [] })).await;
        self.answer(json!({ "sessionId": conversation })).await;
        bridge_in(&received)
    }

    /// Gives the blocks as the agent got them.
    pub async fn prompt(&mut self, conversation: &str, blocks: &[String]) -> Vec<String> {
        let received = self.ask("session/prompt", prompt_params(conversation, blocks)).await;
        let blocks = received["params"]["prompt"].as_array().unwrap();
        blocks.iter().map(|block| block["text"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn update(&mut self, conversation: &str, update: Value) {
        let params = json!({ "sessionId": conversation, "update": update });
        self.pass_back(json!({ "jsonrpc": "2.0", "method": "session/update", "params": params }))
            .await;
    }

    pub async fn speak(&mut self, conversation: &str, text: &str) {
        let content = json!({ "type": "text", "text": text });
        self.update(
            conversation,
            json!({ "sessionUpdate": "agent_message_chunk", "content": content }),
        )
        .await;
    }

    pub async fn end_turn(&mut self) {
        self.answer(json!({ "stopReason": "end_turn" })).await;
    }

    /// Closes the wrapper's stdin.
    pub async fn stop(self) -> Ended {
        drop(self.harness);
        let ended = ended(self.wrapper).await;
        drop(self.agent);
        ended
    }
}

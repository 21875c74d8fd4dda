//! The official client, in Node, which takes one turn at a time at our word.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers");

pub struct NodeClient {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl NodeClient {
    pub fn start() -> Self {
        let mut node = Command::new("node");
        node.args(["--no-warnings", &format!("{PEERS}/bench-client.mjs")]).kill_on_drop(true);
        let mut child = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub async fn tell(&mut self, line: &Value) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    pub async fn ask(&mut self, line: &Value) -> Value {
        self.tell(line).await;
        self.output.next_line().await.unwrap().expect("the client has ended").parse().unwrap()
    }
}

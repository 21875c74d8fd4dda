//! A server of `tests/peers` that prints its URL, and then a line for each thing that it does.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::client::request;
use super::peers::PEERS;
use super::{World, eventually, in_time};

pub struct NodeServer {
    pub url: String,
    lines: Arc<Mutex<Vec<String>>>,
    _child: Child,
}

impl NodeServer {
    pub async fn start(world: &World, script: &str) -> Self {
        let mut node = world.command("node", &[&format!("{PEERS}/{script}")]);
        let mut child = node.stderr(std::process::Stdio::inherit()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let url = in_time(output.next_line()).await.unwrap().unwrap();
        let lines = Arc::<Mutex<Vec<_>>>::default();
        let sink = lines.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = output.next_line().await {
                sink.lock().unwrap().push(line);
            }
        });
        Self { url, lines, _child: child }
    }

    pub async fn post(&self, route: &str) {
        let address = self.url.split('/').nth(2).unwrap();
        assert_eq!(
            request(&address.parse().unwrap(), "POST", route, &[("host", address)], "")
                .await
                .status,
            200
        );
    }

    /// Waits for as many lines, and checks that they are these.
    pub async fn assert_printed(&self, lines: &[&str]) {
        eventually("it has printed", async || self.lines.lock().unwrap().len() >= lines.len())
            .await;
        assert_eq!(*self.lines.lock().unwrap(), lines);
    }
}

//! A running `keystile serve`.

use std::sync::{Arc, Mutex};

use keystile::domain::Address;
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use super::client::{Client, Reply, request};
use super::{World, eventually, in_time, signal};

pub struct Sidecar {
    pub child: Child,
    /// Holds the token of the policy's `[sessions.agent]`.
    pub agent: Client,
    pub admin: Address,
    log: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Sidecar {
    pub async fn start(world: &World, command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (mut log, mut agent) = (Vec::new(), None);
        let admin = loop {
            let line = in_time(lines.next_line()).await.unwrap();
            let line = line.unwrap_or_else(|| panic!("serve ended:\n{}", log.join("\n")));
            let entry: Value = serde_json::from_str(&line).unwrap_or_default();
            let address = entry["address"].as_str().map(|text| text.parse().unwrap());
            log.push(line);
            match entry["door"].as_str() {
                Some("agent") => agent = address,
                Some("admin") => break address.unwrap(),
                _ => {}
            }
        };
        let log = Arc::new(Mutex::new(log));
        let sink = log.clone();
        let reader = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                sink.lock().unwrap().push(line);
            }
        });
        let agent = Client {
            address: agent.unwrap(),
            token: std::fs::read_to_string(world.path("token")).unwrap_or_default(),
        };
        Self { child, agent, admin, log, reader }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().join("\n")
    }

    pub fn link_port(&self) -> u16 {
        let log = self.log();
        let entry: Value = serde_json::from_str(
            log.lines().find(|line| line.contains(r#""door":"link""#)).unwrap(),
        )
        .unwrap();
        entry["address"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap()
    }

    pub async fn until_logged(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || self.log().contains(text)).await;
    }

    pub async fn admin_get(&self, route: &str) -> Reply {
        request(&self.admin, "GET", route, &[("host", "sidecar.example")], "").await
    }

    /// The value of one series, named without the prefix and with its labels.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let (text, name) = (self.admin_get("/metrics").await.text, format!("keystile_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok())
    }

    pub async fn reloads(&self, outcome: &str) -> f64 {
        self.metric(&format!("policy_reloads_total{{outcome=\"{outcome}\"}}")).await.unwrap()
    }

    /// Sends SIGHUP, and gives the outcome.
    pub async fn reload(&self) -> &'static str {
        let counts = async || [self.reloads("applied").await, self.reloads("refused").await];
        let before = counts().await;
        signal(&self.child, Signal::HUP);
        eventually("it has reloaded", async || counts().await != before).await;
        if counts().await[0] > before[0] { "applied" } else { "refused" }
    }

    pub async fn until_connected(&self, connected: bool) {
        let wanted = Some(f64::from(connected));
        eventually("relay_connected changes", async || {
            self.metric("relay_connected").await == wanted
        })
        .await;
    }

    /// Sends SIGTERM, checks that it exits with 0, and gives the whole log.
    pub async fn stop(mut self) -> String {
        signal(&self.child, Signal::TERM);
        let status = in_time(self.child.wait()).await.unwrap();
        (&mut self.reader).await.unwrap();
        assert!(status.success(), "{}", self.log());
        self.log()
    }
}

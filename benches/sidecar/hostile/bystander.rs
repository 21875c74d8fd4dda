//! A session that behaves, and how long each of its requests waits.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use keystile::os::net::connect;
use nostr::event::{EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::key::Keys;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::{client_async, tungstenite::Message};

use super::wire::{rpc, tool};
use crate::client::Client;
use crate::process::{CHANNEL, Sidecar};

type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Call,
    Hook,
    NewConnection,
    Health,
    SignIn,
    Post,
    Read,
}

#[derive(Default)]
pub struct Waits {
    /// How long each took, and how far into the soak it began.
    pub times: Vec<(Duration, Duration)>,
    pub failures: Vec<String>,
    /// It is false if the wait is not the sidecar's alone.
    pub is_timed: bool,
}

pub struct Bystander<'a> {
    sidecar: &'a Sidecar,
    stand_in: Keys,
}

impl<'a> Bystander<'a> {
    /// Starts its servers, which is no part of a wait.
    pub async fn arrive(sidecar: &'a Sidecar) -> Self {
        for route in ["/mcp/s", "/mcp/other"] {
            sidecar.client().await.greet(route).await;
        }
        let file: Value = std::fs::read_to_string(sidecar.folder.path().join("stand-in.json"))
            .unwrap()
            .parse()
            .unwrap();
        Self { sidecar, stand_in: Keys::parse(file["nsec"].as_str().unwrap()).unwrap() }
    }

    pub async fn work(&self, is_over: &impl Fn() -> bool) -> Vec<(&'static str, Waits)> {
        let all = [
            ("a call", Work::Call, 5),
            ("a hook", Work::Hook, 50),
            ("a call on a new connection", Work::NewConnection, 100),
            ("a health check", Work::Health, 100),
            ("a Nostr sign-in", Work::SignIn, 200),
            ("a post, with the relay's time", Work::Post, 200),
            ("a 1 MiB read", Work::Read, 200),
        ];
        let began = Instant::now();
        join_all(all.map(async |(name, work, pause)| {
            let mut waits =
                Waits { is_timed: ![Work::Post, Work::Read].contains(&work), ..Waits::default() };
            let mut client = self.sidecar.client().await;
            while !is_over() {
                let start = Instant::now();
                match timeout(Duration::from_secs(60), self.once(work, &mut client)).await {
                    Ok(Ok(())) => waits.times.push((start.elapsed(), start - began)),
                    Ok(Err(error)) => waits.failures.push(error.to_string()),
                    Err(late) => waits.failures.push(late.to_string()),
                }
                sleep(Duration::from_millis(pause)).await;
            }
            (name, waits)
        }))
        .await
    }

    async fn once(&self, work: Work, client: &mut Client) -> Outcome {
        let Sidecar { agent, admin, .. } = self.sidecar;
        let echo = || tool("echo", json!({ "path": "mine" }));
        let (answer, wanted) = match work {
            Work::SignIn => return self.sign_in().await,
            Work::Call => (client.send("POST", "/mcp/s", echo()).await?, r#""mine""#),
            Work::Hook => {
                let payload = json!({ "hook_event_name": "PreToolUse", "session_id": "s", "tool_input": "x".repeat(100_000) });
                (client.send("POST", "/v1/hooks/claude", payload.to_string()).await?, "{}")
            }
            Work::NewConnection => {
                let mut client = Client::connect(agent, &self.sidecar.token()).await?;
                (client.send("POST", "/mcp/s", echo()).await?, r#""mine""#)
            }
            Work::Health => (
                Client::connect(admin, "").await?.send("GET", "/healthz", String::new()).await?,
                "ok\n",
            ),
            Work::Post => {
                let post =
                    tool("send_message", json!({ "channel": CHANNEL, "content": "Still here." }));
                (client.send("POST", "/mcp/buzz", post).await?, r#""accepted":true"#)
            }
            Work::Read => {
                let read = rpc("resources/read", json!({ "uri": "blob://size/1048576" }));
                (client.send("POST", "/mcp/other", read).await?, r#""blob":"#)
            }
        };
        let answer = String::from_utf8_lossy(&answer);
        if answer.contains(wanted) { Ok(()) } else { Err(format!("{answer:.200}").into()) }
    }

    async fn sign_in(&self) -> Outcome {
        let url = format!("ws://{}/", self.sidecar.agent);
        let (mut socket, _) = client_async(&url, connect(&self.sidecar.agent).await?).await?;
        let challenge: Value = socket.next().await.ok_or("closed")??.to_text()?.parse()?;
        let tags = [Tag::custom("relay", [url]), Tag::custom("challenge", challenge[1].as_str())];
        let proof =
            EventBuilder::new(Kind::from_u16(22242), "").tags(tags).finalize(&self.stand_in)?;
        socket.send(Message::text(json!(["AUTH", proof]).to_string())).await?;
        let answer: Value = socket.next().await.ok_or("closed")??.to_text()?.parse()?;
        if answer[2] == true { Ok(()) } else { Err(answer.to_string().into()) }
    }
}

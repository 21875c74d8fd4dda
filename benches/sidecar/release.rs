//! This build's CPU time beside that of release 0.1.0, whose path is in `PEER_RELEASE`.
//!
//! The two take short turns, so that a change in the machine's speed hits both alike. A process can
//! also be lucky in its memory layout for as long as it lives, so both are started afresh many
//! times, and the margin is taken over those launches.

use std::time::{Duration, Instant};

use keystile::demo::relay::{Hub, Relay};
use keystile::os::net::{Access, Listener};
use nostr::event::{EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::key::Keys;
use serde_json::{Value, json};

use crate::client::{Client, call};
use crate::percentile;
use crate::process::{BINARY, CHANNEL, Sidecar, gateway_tables};
use crate::server::MIB;

const LAUNCHES: usize = 24;
/// Student's t at 95%, for that many launches.
const T_95: f64 = 2.07;
const ROUNDS: usize = 12;
/// One turn of each side.
const ROUND: Duration = Duration::from_millis(25);
const STORED_MESSAGES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Call,
    Read,
    Send,
    GetMessages,
}

pub async fn compare() {
    let release = std::env::var("PEER_RELEASE").expect("PEER_RELEASE is not set; see .ci/bench");
    println!("\nCPU for one request: the median of {} turns each", LAUNCHES * ROUNDS);
    println!(
        "{:<38}{:>12}{:>12}{:>8}{:>9}  middle half of turns",
        "", "0.1.0, ms", "this, ms", "ratio", "95%"
    );
    for (name, work, has_secrets) in [
        ("small tools/call", Work::Call, false),
        ("small tools/call, key and secret", Work::Call, true),
        ("1 MiB resources/read", Work::Read, false),
        ("1 MiB resources/read, key and secret", Work::Read, true),
        ("send_message", Work::Send, true),
        ("get_messages, 20 of them", Work::GetMessages, true),
    ] {
        let (mut rounds, mut launches) = (Vec::new(), Vec::new());
        for number in 0..LAUNCHES {
            let measured = launch([&release, BINARY], number % 2, work, has_secrets).await;
            launches.push(percentile(&mut ratios(&measured), 50));
            rounds.extend(measured);
        }
        let [theirs, ours] = [0, 1].map(|side| {
            percentile(&mut Vec::from_iter(rounds.iter().map(|round| round[side])), 50)
        });
        let [low, ratio, high] =
            [25, 50, 75].map(|percent| percentile(&mut ratios(&rounds), percent));
        let margin = format!("±{:.3}", margin(&launches));
        println!(
            "{name:<38}{theirs:>12.4}{ours:>12.4}{ratio:>8.3}{margin:>9}  {low:.3} to {high:.3}"
        );
    }
}

fn ratios(rounds: &[[f64; 2]]) -> Vec<f64> {
    rounds.iter().map(|[theirs, ours]| ours / theirs).collect()
}

/// Half the width of the 95% confidence interval of the values' mean.
fn margin(values: &[f64]) -> f64 {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    T_95 * (variance / count).sqrt()
}

/// Returns both binaries' CPU for one request, in each round. The side `first` starts first.
async fn launch(binaries: [&str; 2], first: usize, work: Work, has_secrets: bool) -> Vec<[f64; 2]> {
    let mut sides = Vec::new();
    for side in [first, 1 - first] {
        sides.push(Side::start(binaries[side], work, has_secrets).await);
    }
    sides.rotate_left(first);
    // Warming up also finds how many requests fill a turn.
    let (start, mut count) = (Instant::now(), 0_usize);
    while start.elapsed() < 4 * ROUND {
        for side in &mut sides {
            side.turn(1).await;
        }
        count += 1;
    }
    let mut rounds = vec![[0.0; 2]; ROUNDS];
    for (number, round) in rounds.iter_mut().enumerate() {
        for side in [number % 2, 1 - number % 2] {
            round[side] = sides[side].turn(count.div_ceil(4)).await;
        }
    }
    rounds
}

struct Side {
    client: Client,
    sidecar: Sidecar,
    work: Work,
}

impl Side {
    async fn start(binary: &str, work: Work, has_secrets: bool) -> Self {
        let mut tables = gateway_tables();
        if has_secrets {
            tables = tables.replacen('\n', "\nenv.API_TOKEN.file = 'server.secret'\n", 1);
            tables += &format!(
                "[identity]\nkey.file = 'agent.key'\n[buzz]\nrelay = '{}'\n[[roles.r.allow]]\ntarget = 'buzz'\n\
                 tools = ['send_message', 'get_messages']\nchannels = ['{CHANNEL}']\n",
                start_relay(
                    (0..STORED_MESSAGES).map(|number| format!("Is build {number} green yet?"))
                )
                .await
            );
        }
        let sidecar = Sidecar::start_binary(binary, &tables).await;
        let mut side = Self { client: sidecar.client().await, sidecar, work };
        // The first request starts the child, or waits for the relay.
        side.turn(1).await;
        side
    }

    /// Returns the CPU for each of `count` requests.
    async fn turn(&mut self, count: usize) -> f64 {
        let before = self.sidecar.process.cpu_ms();
        for _ in 0..count {
            self.request().await;
        }
        (self.sidecar.process.cpu_ms() - before) / count as f64
    }

    async fn request(&mut self) {
        let client = &mut self.client;
        match self.work {
            Work::Call => {
                let params = call("echo", json!({ "path": "/srv/project" }));
                let answer = client.ask("/mcp/s", "tools/call", &params).await;
                assert_eq!(answer["result"]["content"][0]["text"], "/srv/project", "{answer}");
            }
            Work::Read => {
                let params = json!({ "uri": format!("blob://size/{MIB}") });
                assert!(client.request("/mcp/s", "resources/read", &params).await.len() > MIB);
            }
            Work::Send => {
                let content =
                    format!("The build is green again, as of request {}.", client.last_id);
                let sent = buzz(client, "send_message", json!({ "content": content })).await;
                assert_eq!(sent["accepted"], true, "{sent}");
            }
            Work::GetMessages => {
                let page = buzz(client, "get_messages", json!({})).await;
                assert_eq!(
                    page["messages"].as_array().map(Vec::len),
                    Some(STORED_MESSAGES),
                    "{page}"
                );
            }
        }
    }
}

async fn buzz(client: &mut Client, tool: &str, arguments: Value) -> Value {
    let mut answer = client.ask("/mcp/buzz", "tools/call", &call(tool, arguments)).await;
    answer["result"]["structuredContent"].take()
}

/// Starts the embedded relay with one open channel and its messages, and returns its URL.
pub async fn start_relay(messages: impl Iterator<Item = String>) -> String {
    let listener = Listener::bind(&"127.0.0.1:0".parse().unwrap(), Access::Anyone).await.unwrap();
    let url = format!("ws://{}", listener.address().unwrap());
    let (mut relay, author) = (Relay::new(&url, Keys::generate()), Keys::generate());
    for (kind, content) in [(9007, String::new())].into_iter().chain(messages.map(|text| (9, text)))
    {
        let draft =
            EventBuilder::new(Kind::from_u16(kind), content).tags([Tag::custom("h", [CHANNEL])]);
        let event = draft.finalize(&author).unwrap();
        relay.ingest(&event, event.created_at.as_secs()).unwrap();
    }
    tokio::spawn(Hub::new(relay).serve(listener));
    url
}

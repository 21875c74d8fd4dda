//! The figures that no peer has.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nostr::event::{EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::key::Keys;
use serde_json::json;

use crate::client::call;
use crate::growth::rule;
use crate::process::{BINARY, CHANNEL, Sidecar, buzz_tables, gateway_tables};
use crate::{percentile, relay};

const TEXT: &str =
    "The build is green again. The flaky test waited on a port that another had taken.";

pub async fn measure() {
    let owner = Keys::generate();
    let (_relay, url) = relay::start(&owner).await;
    let tables = buzz_tables(&url, &owner);
    let mut starts = Vec::new();
    for _ in 0..21 {
        starts.push(Sidecar::start(&tables).await.start_ms);
    }
    println!("\nstart to ready: {:.1} ms", percentile(&mut starts, 50));

    // `cargo bench` builds the libraries with the tests' features too, which is more code to map.
    let plain = std::env::var("PLAIN_BUILD").unwrap_or(BINARY.into());
    println!("the memory and the posts are those of {plain}");
    let sidecar = Sidecar::start_binary(&plain, &tables).await;
    let idle = |when| {
        let [all, own] = ["VmRSS", "RssAnon"].map(|name| sidecar.process.memory_mib(name));
        println!(
            "idle, with a key and a relay, {when}: {all:.1} MiB, of which {own:.1} is private"
        );
    };
    // It signs in meanwhile.
    tokio::time::sleep(Duration::from_secs(1)).await;
    idle("after its start");
    post(&sidecar, 1).await;
    idle("after a post");
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        ours.push(post(&sidecar, 5_000).await);
        bare.push(sign_and_verify(&owner, 5_000));
    }
    let [ours, bare] = [ours, bare].map(|mut all| percentile(&mut all, 50));
    println!(
        "send_message: {ours:.3} ms of CPU, {:.1} times a bare sign-and-verify ({bare:.3} ms)",
        ours / bare
    );
    println!(
        "one hook: {:.1} ms",
        percentile(&mut (0..101).map(|_| hook(&sidecar)).collect::<Vec<_>>(), 50)
    );
    redaction().await;
    largest_policy().await;
}

/// The two sidecars take turns, so that a change in the machine's speed hits both alike.
async fn redaction() {
    let tables =
        format!("{}[[roles.r.allow]]\ntarget = 's'\ntools = ['csv', 'rows']\n", gateway_tables());
    let with_secret = tables.replacen('\n', "\nenv.KEY.file = 'server.pem'\n", 1);
    for tool in ["csv", "rows"] {
        let sidecars = [Sidecar::start(&tables).await, Sidecar::start(&with_secret).await];
        let mut cpu = [0.0; 2];
        for (round, side) in (0..21).flat_map(|round| [(round, 0), (round, 1)]) {
            let (mut client, before) =
                (sidecars[side].client().await, sidecars[side].process.cpu_ms());
            for _ in 0..10 {
                assert!(
                    client.request("/mcp/s", "tools/call", &call(tool, json!({}))).await.len()
                        > 1_000_000
                );
            }
            cpu[side] +=
                if round > 0 { (sidecars[side].process.cpu_ms() - before) / 200.0 } else { 0.0 };
        }
        println!(
            "a 1 MB table as {tool}: {:.2} ms of CPU, and {:.2} times that with a PEM-sized secret",
            cpu[0],
            cpu[1] / cpu[0]
        );
    }
}

/// The sidecar's CPU for each.
async fn post(sidecar: &Sidecar, count: u32) -> f64 {
    let (mut client, before) = (sidecar.client().await, sidecar.process.cpu_ms());
    for number in 0..count {
        let answer = client
            .ask(
                "/mcp/buzz",
                "tools/call",
                &call("send_message", json!({ "content": format!("{TEXT} {number}") })),
            )
            .await;
        assert_eq!(answer["result"]["structuredContent"]["accepted"], true);
    }
    (sidecar.process.cpu_ms() - before) / f64::from(count)
}

fn sign_and_verify(keys: &Keys, count: u32) -> f64 {
    let start = Instant::now();
    for _ in 0..count {
        let event = EventBuilder::new(Kind::from_u16(9), TEXT)
            .tags([Tag::custom("h", [CHANNEL])])
            .finalize(keys)
            .unwrap();
        event.verify().unwrap();
    }
    start.elapsed().as_secs_f64() * 1e3 / f64::from(count)
}

fn hook(sidecar: &Sidecar) -> f64 {
    let mut command = Command::new(BINARY);
    command
        .args(["hook", "claude", "--verbose", "--channel", CHANNEL])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped());
    command.env("KEYSTILE_URL", sidecar.agent.to_url()).env("KEYSTILE_TOKEN", sidecar.token());
    let start = Instant::now();
    let mut child = command.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(br#"{"hook_event_name":"UserPromptSubmit","session_id":"s"}"#)
        .unwrap();
    let complaint = child.wait_with_output().unwrap().stderr;
    assert_eq!(String::from_utf8_lossy(&complaint), "");
    start.elapsed().as_secs_f64() * 1e3
}

async fn largest_policy() {
    let rules: String = (0..52_500).map(rule).collect();
    assert!(rules.len() > 4_100_000);
    let sidecar = Sidecar::start(&(gateway_tables() + &rules)).await;
    println!(
        "a 4 MiB policy: {:.0} ms, {:.0} MiB at the peak",
        sidecar.start_ms,
        sidecar.process.memory_mib("VmHWM")
    );
}

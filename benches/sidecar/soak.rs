//! A million mixed requests from 200 sessions, while all that can fail does. It needs root.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use keystile::os::net::connect;
use nostr::key::Keys;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::client::{Client, call};
use crate::process::{CHANNEL, Sidecar, buzz_tables, gateway_tables};
use crate::server::MIB;
use crate::{percentile, relay};

const SESSIONS: usize = 200;
const REQUESTS_EACH: usize = 5_000;
/// Spread by progress, not time: on a slow machine, more kills would keep the child in its back-off.
const KILLS: usize = 6;
const LONGEST_RUN: Duration = Duration::from_secs(20 * 60);
/// Above every limit of the policy's, so a request that takes this long has been lost.
const LONGEST_ANSWER: Duration = Duration::from_secs(60);
const LIMITS: &str = "limits.read_timeout = '5s'\n";

#[derive(Default)]
struct Totals {
    outcomes: RefCell<BTreeMap<String, usize>>,
    acknowledged: RefCell<Vec<String>>,
    /// Those that the sidecar said were not posted.
    refused: RefCell<HashSet<String>>,
    turns: Cell<usize>,
    requests: Cell<usize>,
}

impl Totals {
    fn note(&self, what: &str, outcome: &str) {
        *self.outcomes.borrow_mut().entry(format!("{what}: {outcome}")).or_default() += 1;
    }

    fn count(&self, what: &str, outcome: &str) -> usize {
        self.outcomes.borrow().get(&format!("{what}: {outcome}")).copied().unwrap_or_default()
    }
}

pub async fn hold() {
    let owner = Keys::generate();
    let (relay, url) = relay::start(&owner).await;
    let sidecar =
        Sidecar::start(&format!("{LIMITS}{}{}", buzz_tables(&url, &owner), gateway_tables())).await;
    let (tokens, totals, start) = (sidecar.mint(SESSIONS).await, Totals::default(), Instant::now());
    sidecar.client().await.greet("/mcp/s").await;
    let (descriptors, samples) = (sidecar.process.descriptors(), RefCell::new(Vec::new()));
    let clients = join_all(tokens.iter().map(|token| served_client(&sidecar, token))).await;
    relay.with(|mock| mock.is_faulty = true);
    let work = join_all(
        clients.into_iter().zip(0..).map(|(client, number)| work(client, number, &totals)),
    );
    tokio::select! {
        done = timeout(LONGEST_RUN, work) => drop(done.expect("the soak took too long")),
        _ = async { tokio::join!(disturb(&sidecar, &totals, &samples), misbehave(&sidecar, &totals)) } => {}
    }
    println!(
        "\n{} requests in {:.0?}, and {} faults at the relay",
        totals.requests.get(),
        start.elapsed(),
        relay.with(|mock| mock.faults)
    );
    totals.outcomes.borrow().iter().for_each(|(what, count)| println!("{count:8} {what}"));
    assert_eq!(totals.count("child", "killed"), KILLS);
    assert!(
        totals.count("call", "upstream_failed") < totals.count("call", "ok") / 10,
        "the child was down for too much of the run"
    );

    relay.with(|mock| mock.is_faulty = false);
    let settled = Instant::now();
    while sidecar.metric("activity_retained").await > 0.0
        || sidecar.process.descriptors() > descriptors
    {
        assert!(settled.elapsed() < LONGEST_ANSWER, "terminals or descriptors are left over");
        sleep(Duration::from_millis(200)).await;
    }
    relay.with(|mock| {
        assert!(mock.posts.values().all(|ids| ids.len() == 1), "a message was posted twice");
        assert!(
            totals.acknowledged.borrow().iter().all(|text| mock.posts.contains_key(text)),
            "an acknowledged message is missing"
        );
        assert!(
            totals.refused.borrow().iter().all(|text| !mock.posts.contains_key(text)),
            "a refused message was posted"
        );
        assert_eq!(mock.ended_turns.len(), totals.turns.get(), "a terminal was lost");
    });
    let mut samples = samples.into_inner();
    let quarter = samples.len() / 4;
    let [early, late] = [quarter..2 * quarter, 3 * quarter..4 * quarter]
        .map(|part| percentile(&mut samples[part], 50));
    println!(
        "memory: {early:.1} MiB in the second quarter, {late:.1} MiB in the last, {:.1} MiB at most",
        sidecar.process.memory_mib("VmHWM")
    );
    assert!(late < early * 1.25, "memory grows");
    println!("descriptors: {descriptors} before, and {} after", sidecar.process.descriptors());
}

/// The code of our error, wherever an answer has it.
fn code_in(answer: &Value) -> String {
    let text = answer["result"]["content"][0]["text"]
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or(Value::Null);
    [&text, &answer["error"]["data"]]
        .iter()
        .find_map(|place| place["error"]["code"].as_str())
        .unwrap_or("ok")
        .to_owned()
}

/// Until a connection has sent a request, it counts as silent, and a full listener may close it.
async fn served_client(sidecar: &Sidecar, token: &str) -> Client {
    let mut client = Client::connect(&sidecar.agent, token).await.unwrap();
    assert!(client.ask("/mcp/s", "ping", &json!({})).await["result"].is_object());
    client
}

async fn work(mut client: Client, session: usize, totals: &Totals) {
    for step in 0..REQUESTS_EACH {
        let mark = format!("/srv/project/{session}/{step}");
        let (what, route, method, params) = match (step + session * 7) % 100 {
            0..3 => (
                "post",
                "/mcp/buzz",
                "tools/call",
                call("send_message", json!({ "content": mark, "idempotency_key": mark })),
            ),
            3..10 => (
                "forbidden call",
                "/mcp/s",
                "tools/call",
                call("echo", json!({ "path": "/etc/passwd" })),
            ),
            10..15 => ("list", "/mcp/s", "tools/list", json!({})),
            15..25 => (
                "read",
                "/mcp/s",
                "resources/read",
                json!({ "uri": format!("blob://size/{}", 4 * (session + 1)) }),
            ),
            _ => ("call", "/mcp/s", "tools/call", call("echo", json!({ "path": mark }))),
        };
        let (answer, code) = loop {
            let answer = timeout(LONGEST_ANSWER, client.ask(route, method, &params))
                .await
                .expect("a reply is missing");
            assert_eq!(answer["id"], client.last_id, "a reply was crossed");
            let code = code_in(&answer);
            totals.note(what, &code);
            if code != "outcome_unknown" {
                break (answer, code);
            }
        };
        match (what, code.as_str()) {
            ("post", "ok") => totals.acknowledged.borrow_mut().push(mark),
            ("post", "relay_rejected" | "relay_unavailable" | "rate_limited") => {
                _ = totals.refused.borrow_mut().insert(mark)
            }
            ("call", "ok") => {
                assert_eq!(answer["result"]["content"][0]["text"], mark, "a reply was crossed")
            }
            ("read", "ok") => assert_eq!(
                answer["result"]["contents"][0]["uri"], params["uri"],
                "a reply was crossed"
            ),
            ("forbidden call", "denied") | ("list", "ok") => {}
            // As a client would, so that the run is not spent on a server that is down.
            ("call" | "read" | "list", "upstream_failed") => {
                sleep(Duration::from_millis(100)).await
            }
            _ => panic!("{what} got {answer}"),
        }
        if step == session * (REQUESTS_EACH / SESSIONS) {
            report_turn(&mut client, totals).await;
        }
        totals.requests.set(totals.requests.get() + 1);
    }
}

async fn report_turn(client: &mut Client, totals: &Totals) {
    for report in [
        json!({ "phase": "turn_started", "turn": "t", "channel": CHANNEL }),
        json!({ "phase": "turn_finished", "turn": "t", "outcome": "success" }),
    ] {
        let answer = client.send("POST", "/v1/activity", report.to_string()).await.unwrap();
        assert!(!answer.starts_with(br#"{"error"#), "{answer:?}");
    }
    totals.turns.set(totals.turns.get() + 1);
}

/// Reloads a good or a bad policy twice a second, and now and then kills the child.
async fn disturb(sidecar: &Sidecar, totals: &Totals, memory: &RefCell<Vec<f64>>) {
    let path = sidecar.folder.path().join("keystile.toml");
    let policy = std::fs::read_to_string(&path).unwrap();
    for tick in 1.. {
        sleep(Duration::from_millis(500)).await;
        let change = if tick % 3 == 0 {
            "[roles".into()
        } else {
            format!("[[roles.r.deny]]\ntarget = 's'\ntools = ['tool_{tick}']")
        };
        std::fs::write(&path, format!("{policy}\n{change}")).unwrap();
        // Rotated too, so that the run needs little disk.
        let _ = std::fs::remove_file(sidecar.folder.path().join("audit.jsonl"));
        sidecar.process.signal(Signal::HUP);
        totals.note("reload", if tick % 3 == 0 { "bad" } else { "good" });
        let due = KILLS.min(totals.requests.get() * (KILLS + 1) / (SESSIONS * REQUESTS_EACH));
        let is_due = totals.count("child", "killed") < due;
        for child in sidecar.process.children().into_iter().filter(|_| is_due) {
            if std::fs::read(format!("/proc/{child}/cmdline"))
                .is_ok_and(|words| words.ends_with(b"--serve\0"))
            {
                kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
                totals.note("child", "killed");
            }
        }
        memory.borrow_mut().push(sidecar.process.memory_mib("VmRSS"));
    }
}

/// One more session, whose clients are silent, slow, deaf and greedy. Each must be cut off or refused.
async fn misbehave(sidecar: &Sidecar, totals: &Totals) {
    let head = |length| {
        format!(
            "POST /mcp/s HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n",
            sidecar.token()
        )
    };
    let read = json!({ "jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": { "uri": format!("blob://size/{MIB}") } }).to_string();
    let stall = async |what: &str, sent: String, is_deaf: bool| {
        let mut stream = connect(&sidecar.agent).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        let ended = async {
            // It learns that it was dropped when a write fails.
            while is_deaf && stream.write_all(b"\r\n").await.is_ok() {
                sleep(Duration::from_millis(500)).await;
            }
            let _ = stream.read_to_end(&mut answer).await;
        };
        timeout(LONGEST_ANSWER, ended)
            .await
            .unwrap_or_else(|_| panic!("a {what} was never cut off"));
        totals.note(
            what,
            if String::from_utf8_lossy(&answer).contains("overloaded") {
                "overloaded"
            } else {
                "cut off"
            },
        );
    };
    loop {
        let deaf = stall("client that does not read", (head(read.len()) + &read).repeat(40), true);
        let silent = join_all((0..400).map(|_| stall("silent client", String::new(), false)));
        let greedy = async {
            sleep(Duration::from_secs(1)).await;
            join_all((0..100).map(|_| stall("slow and greedy client", head(100) + "{", false)))
                .await
        };
        tokio::join!(deaf, silent, greedy);
    }
}

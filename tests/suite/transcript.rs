//! The embedded relay against a recording of the real one, frame for frame.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use keystile::demo::relay::{Behaviour, ClientId, Output, Relay};
use serde_json::{Value, json};

use crate::support::{recorded_keys, recording};

/// What the embedded relay does not do. Every other recorded case must match.
const NOT_COVERED: [(&str, &str); 14] = [
    ("observer-plaintext-4096", "their content was not recorded"),
    ("observer-delivery-order", "its frames were not recorded"),
    ("observer-rate-limit", "quotas"),
    ("observer-retry-after-rate-limit", "quotas"),
    ("http-", "the HTTP bridge"),
    ("closed-http-", "the HTTP bridge"),
    ("req-event-larger-than-frame-limit", "its event came through the HTTP bridge"),
    ("typing-indicator", "ephemeral events"),
    ("presence", "ephemeral events"),
    ("message-burst", "its frames were not recorded"),
    ("client-ping", "pings are the WebSocket library's"),
    ("idle-", "it sends no pings"),
    ("relay-shutdown", "not an answer"),
    ("meta", "not a case"),
];
/// Left out of the cases that are covered.
const MEMBERSHIP_NOTICE: u64 = 44100;
/// The recording's own clock, at `t_ms` 0.
const START_MS: u64 = 1_798_193_697_000;

struct Replay {
    /// By URL.
    relays: HashMap<String, Relay>,
    /// By the recording's name for the connection.
    clients: HashMap<String, (String, ClientId)>,
    relay_key: Value,
}

/// What each connection was told.
type Answers = BTreeMap<ClientId, Vec<Value>>;

impl Replay {
    fn case(&mut self, lines: &[Value]) -> (Answers, Answers) {
        let (mut recorded, mut ours) = (Answers::new(), Answers::new());

        for (index, line) in lines.iter().enumerate() {
            let frame = &line["frame"];
            if line["dir"] == "note" || frame[2]["kind"] == MEMBERSHIP_NOTICE {
                continue;
            }
            let name = line["conn"].as_str().unwrap();
            if let Some(url) = line["url"].as_str() {
                self.clients.insert(name.into(), (url.into(), self.clients.len() as u64));
            }
            let (url, client) = &self.clients[name];
            let relay = self.relays.get_mut(url).unwrap();
            let outputs = match line["dir"].as_str().unwrap() {
                "open" => relay.connect(*client, lines[index + 1]["frame"][1].as_str().unwrap()),
                "send" => relay.handle(
                    *client,
                    &text_of(line),
                    (START_MS + line["t_ms"].as_u64().unwrap()) / 1000,
                ),

                _ => {
                    let answer =
                        if line["ws"] == "close" { json!("close") } else { self.comparable(frame) };
                    recorded.entry(*client).or_default().push(answer);
                    continue;
                }
            };
            for output in outputs {
                let (client, answer) = match output {
                    Output::Frame(client, frame) => (client, self.comparable(&frame)),
                    Output::Close(client) => (client, json!("close")),
                };
                ours.entry(client).or_default().push(answer);
            }
        }
        (recorded, ours)
    }

    /// An event that the relay signs itself has its own time and a random signature.
    fn comparable(&self, frame: &Value) -> Value {
        let mut frame = frame.clone();
        if frame[2]["pubkey"] == self.relay_key {
            frame[2]
                .as_object_mut()
                .unwrap()
                .retain(|name, _| !["id", "sig", "created_at"].contains(&name.as_str()));
        }
        frame
    }
}

/// The frame as it was sent, with the recording's placeholder for bulk filled in.
fn text_of(line: &Value) -> String {
    let mut frame = line["frame"].clone();
    let placeholder =
        frame[1]["content"].as_str().and_then(|text| text.strip_prefix("<x repeated "));
    if let Some(count) = placeholder.and_then(|rest| rest.strip_suffix(" times>")?.parse().ok()) {
        frame[1]["content"] = "x".repeat(count).into();
    }
    line["text"].as_str().map_or(frame.to_string(), str::to_owned)
}

#[test]
#[ignore = "needs the recordings: set BUZZ_RECORDINGS to their folder"]
fn the_embedded_relay_gives_the_recorded_answers() {
    let lines = recording("buzz-relay-transcript.jsonl");
    let relay = |url: &str| (url.to_owned(), Relay::new(url, recorded_keys("relay")));
    let (open, mut closed) = (relay("ws://127.0.0.1:13000"), relay("ws://127.0.0.1:13020"));
    closed.1.admit_only([recorded_keys("owner").public_key()]);
    let relay_key = json!(recorded_keys("relay").public_key());
    let mut replay = Replay { relays: [open, closed].into(), clients: HashMap::new(), relay_key };

    let (mut matched, mut skipped) = (0, BTreeSet::new());
    for case in lines.chunk_by(|a, b| a["case"] == b["case"]) {
        let name = case[0]["case"].as_str().unwrap();
        if let Some((prefix, _)) = NOT_COVERED.iter().find(|(prefix, _)| name.starts_with(prefix)) {
            skipped.insert(prefix);
            continue;
        }
        if name.ends_with("nip11") {
            let ours = replay.relays.values().next().unwrap().information().unwrap();
            for (limit, value) in ours["limitation"].as_object().unwrap() {
                assert_eq!(*value, case[1]["body"]["limitation"][limit], "{name}");
            }
        } else {
            let (recorded, ours) = replay.case(case);
            assert_eq!(ours, recorded, "{name}");
        }
        matched += 1;
    }
    assert_eq!(skipped.len(), NOT_COVERED.len(), "an exclusion matches no case");
    assert!(matched >= 110, "only {matched} cases were compared");
    println!("{matched} cases match; not covered: {NOT_COVERED:?}");
}

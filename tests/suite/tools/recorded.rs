//! The embedded relay against recordings of the real one's git, files, canvases, forums and diffs.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http_body_util::BodyExt;
use keystile::demo::relay::{Behaviour, Output, Relay};
use nostr::key::Keys;
use serde_json::{Value, json};

use crate::support::{recording, sign_at};

const COVERED: [&str; 12] = [
    "cli: messages send",
    "cli: canvas set",
    "cli: dms open",
    "cli: repos create",
    "media:",
    "imeta:",
    "canvas:",
    "forum",
    "diff:",
    "dm ",
    "git:",
    "ask: open",
];
const NOT_COVERED: [(&str, &str); 4] = [
    ("media: gif over", "its bytes were not recorded"),
    ("media: range", "Keystile asks for whole files"),
    ("media: relay with", "a setting that refuses every upload"),
    ("git: a commit signed", "not an exchange"),
];
const PRIVATE: &str = "0025ad9f-2b7a-4bcf-954d-7d95cf2c1751";

fn bytes_of(body: &Value) -> Bytes {
    let decoded = body["base64"].as_str().map(|it| STANDARD.decode(it).unwrap());
    decoded.unwrap_or_else(|| body["text"].as_str().unwrap_or_default().into()).into()
}

/// The recording sent events over HTTP, where the answers have the same words as on a socket.
fn compare_event(relay: &mut Relay, line: &Value, now: u64) {
    let (event, recorded) = (&line["body"]["json"], &line["reply"]["json"]);
    if let Some(channel) = event["tags"][0][1].as_str().filter(|_| event["tags"][0][0] == "h") {
        let visibility = if channel == PRIVATE { "private" } else { "open" };
        let created = sign_at(
            now,
            &Keys::generate(),
            9007,
            "",
            &[&["h", channel], &["visibility", visibility]],
        );
        let _ = relay.ingest(&created, now);
    }
    relay.connect(0, "");
    relay.sign_in(0, event["pubkey"].as_str().unwrap().parse().unwrap());
    let Output::Frame(_, ok) = &relay.handle(0, &json!(["EVENT", event]).to_string(), now)[0]
    else {
        panic!()
    };
    // A conversation's id is the relay's own.
    let words = |it: &Value| it.as_str().unwrap().split("channel_id").next().unwrap().to_owned();
    let expected = words(recorded.get("error").unwrap_or(&recorded["message"]));
    assert_eq!(
        (ok[2] == true, words(&ok[3])),
        (recorded["accepted"] == true, expected),
        "{}",
        line["case"]
    );
}

/// The recording has no packs, so of git's successes only the status, the type and a list's first line are compared.
async fn compare_request(relay: &mut Relay, line: &Value, now: u64) {
    let text = |name: &str| line[name].as_str().unwrap();
    let mut request = http::Request::builder().method(text("method")).uri(text("path"));
    for (name, value) in line["headers"].as_object().into_iter().flatten() {
        request = request.header(name, value.as_str().unwrap());
    }
    if line["auth"].is_object() {
        request = request.header(
            "authorization",
            format!("Nostr {}", STANDARD.encode(line["auth"].to_string())),
        );
    }
    let (head, body) =
        relay.handle_http(request.body(bytes_of(&line["body"])).unwrap(), now).into_parts();
    let (body, recorded, case) =
        (body.collect().await.unwrap().to_bytes(), &line["reply"], text("case"));
    assert_eq!(line["status"], head.status.as_u16(), "{case}");
    if recorded["json"].is_object() {
        let ours: Value = serde_json::from_slice(&body).unwrap();
        for name in ["error", "url", "sha256", "size", "type"] {
            assert_eq!(ours[name], recorded["json"][name], "{case}");
        }
    } else if case.starts_with("git") && head.status == 200 {
        assert_eq!(
            line["reply_headers"]["content-type"],
            head.headers["content-type"].to_str().unwrap()
        );
        assert!(text("method") == "POST" || body[..34] == bytes_of(recorded)[..34], "{case}");
    } else {
        assert_eq!(body, bytes_of(recorded), "{case}");
    }
}

#[tokio::test]
#[ignore = "needs git, and the recordings: set BUZZ_RECORDINGS to their folder"]
async fn the_embedded_relay_gives_the_recorded_answers() {
    let (lines, folder) = (recording("buzz-git-media.jsonl"), tempfile::tempdir().unwrap());
    let mut relay = Relay::new("ws://127.0.0.1:3000", Keys::generate());
    let tag: Value = lines[0]["headers"]["x-auth-tag"].as_str().unwrap().parse().unwrap();
    relay.admit_only([tag[1].as_str().unwrap().parse().unwrap()]);
    relay.repositories = Some(folder.path().into());
    let (mut now, mut compared) = (0, 0);
    for line in &lines {
        let is = |start: &str| line["case"].as_str().unwrap().starts_with(start);
        if !COVERED.into_iter().any(is) || NOT_COVERED.iter().any(|(start, _)| is(start)) {
            continue;
        }
        if !is("media: dated") {
            now = now.max(line["auth"]["created_at"].as_u64().unwrap_or(0));
        }
        match line["path"] == "/events" {
            true => compare_event(&mut relay, line, now),
            false => compare_request(&mut relay, line, now).await,
        }
        compared += 1;
    }
    assert!(compared >= 70, "only {compared} exchanges were compared");
    println!("{compared} exchanges match; not covered: {NOT_COVERED:?}");
}

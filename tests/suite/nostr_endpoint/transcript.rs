//! The requests of Buzz's own CLI, as recorded at a real relay.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Guest, enable_endpoint, refusal, sign_tags};
use crate::support::{GENERAL, OTHER, World, recording};

/// The cases that Buzz took and the endpoint does not, and those that both refuse.
const REFUSED: [(&str, &str); 12] = [
    ("users-set-profile", "unsupported"),
    ("send-empty", "empty_content"),
    ("edit-someone-elses", "denied"),
    ("delete-someone-elses", "denied"),
    ("dms-open", "unsupported"),
    ("dms-list", "unsupported"),
    ("mem-set", "unsupported"),
    ("mem-get", "unsupported"),
    ("error-unknown-channel", "relay_rejected"),
    ("error-private-channel", "relay_rejected"),
    ("error-reply-to-other-channel", "invalid_channel"),
    ("send-65536-bytes", "content_too_large"),
];

/// What a reader would tell events apart by. Ids and times differ from the recording's.
fn gist(events: &Value) -> BTreeSet<String> {
    let of = |event: &Value| {
        let mut tags = event["tags"].as_array().unwrap().iter();
        let channel = tags.find(|tag| tag[0] == "h" || tag[0] == "d").map(|tag| &tag[1]);
        let author = Some(&event["pubkey"])
            .filter(|_| ![39000, 39002].contains(&event["kind"].as_u64().unwrap()));
        let is_recorded = channel.is_none_or(|id| id != GENERAL && id != OTHER);
        is_recorded.then(|| json!([event["kind"], author, event["content"], channel]).to_string())
    };
    events.as_array().unwrap_or_else(|| panic!("{events}")).iter().filter_map(of).collect()
}

#[tokio::test]
#[ignore = "needs the recordings: set BUZZ_RECORDINGS to their folder"]
async fn the_clis_requests_get_the_recorded_answers_or_a_clear_refusal() {
    let world = World::as_recorded().await;
    enable_endpoint(&world);
    world.allow_every_channel();
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (me, mut ids) = (world.agent.public_key().to_hex(), Vec::<(String, String)>::new());
    let (mut refused, mut compared) = (BTreeSet::new(), 0);

    for line in recording("buzz-cli-transcript.jsonl") {
        let case = line["case"].as_str().unwrap();
        for exchange in line["http"].as_array().unwrap() {
            let text = ids
                .iter()
                .fold(exchange["request"].to_string(), |text, (old, new)| text.replace(old, new));
            let (recorded, is_owners) =
                (&exchange["response"], exchange["nip98_event"]["pubkey"] != me.as_str());
            let request: Value = serde_json::from_str(&text).unwrap();
            let resigned = |keys| {
                let tags: Vec<Vec<String>> =
                    serde_json::from_value(request["tags"].clone()).unwrap();
                let content = match request["content"].as_str().unwrap() {
                    _ if case == "send-65536-bytes" => &"x".repeat(65_536),
                    content => content,
                };
                sign_tags(keys, request["kind"].as_u64().unwrap() as u16, content, &tags)
            };
            let is_write = exchange["path"] == "/events";
            if is_write && (is_owners || case == "users-set-profile") {
                let event = resigned(if is_owners { &world.owner } else { &world.agent });
                world.relay.publish(&event);
                ids.push((request["id"].as_str().unwrap().into(), event.id.to_hex()));
            }
            let reply = match is_write {
                _ if is_owners => continue,
                true => guest.post("/events", &json!(resigned(&guest.keys))).await,
                false => {
                    guest
                        .post(
                            "/query",
                            &serde_json::from_str(&text.replace(&me, &guest.key())).unwrap(),
                        )
                        .await
                }
            };
            if reply.status != 200 {
                refused.insert((case.to_owned(), refusal(&reply).1.to_owned()));
            } else if is_write {
                assert_eq!(reply.json["accepted"], true, "{case}");
                ids.push((
                    request["id"].as_str().unwrap().into(),
                    reply.json["event_id"].as_str().unwrap().into(),
                ));
            } else {
                compared += 1;
                let (ours, mut theirs) = (gist(&reply.json), gist(recorded));
                match case {
                    // The feed has only messages here.
                    "feed-get" => theirs.retain(|event| event.starts_with("[9,")),
                    // Which are the newest depends on the seconds in which they were sent.
                    "get-limit-compact" if ours.len() == theirs.len() => continue,
                    _ => {}
                }
                assert_eq!(ours, theirs, "{case}");
            }
        }
    }
    assert_eq!(refused, REFUSED.map(|(case, code)| (case.to_owned(), code.to_owned())).into());
    assert!(compared >= 35, "only {compared} answers were compared");
}

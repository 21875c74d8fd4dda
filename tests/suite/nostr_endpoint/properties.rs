//! Any event and any filter, through the real binary.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use super::{Guest, sign_tags, world};
use crate::support::seeded::samples;
use crate::support::{GENERAL, OTHER, World, unix_now};

const KINDS: [u16; 16] =
    [0, 1, 5, 7, 9, 9000, 9005, 9007, 22242, 24200, 30174, 39000, 39002, 40003, 45001, 45003];

/// A message of the owner's, one of ours, and our reaction. Each text names the channel.
fn furnish(world: &World, channel: &str) -> Vec<String> {
    let me = world.agent.public_key().to_hex();
    let theirs =
        world.store(&world.owner, 9, &format!("note {channel}"), &[&["h", channel], &["p", &me]]);
    let ours = world.store(
        &world.agent,
        9,
        &format!("note {channel}"),
        &[&["h", channel], &["e", &theirs, "", "reply"]],
    );
    world.store(&world.agent, 40003, &format!("edit {channel}"), &[&["h", channel], &["e", &ours]]);
    let reaction = world.store(&world.agent, 7, &channel[..8], &[&["e", &theirs]]);
    vec![theirs, ours, reaction]
}

/// The tool call that gives an event of this kind and these tags, or a panic if there is none.
fn call_for(event: &Value, world: &World) -> (&'static str, Value) {
    let tags = event["tags"].as_array().unwrap();
    let values = |name: &str| {
        tags.iter().filter(|tag| tag[0] == name).map(|tag| tag[1].clone()).collect::<Vec<_>>()
    };
    let (target, content) = (values("e").pop(), &event["content"]);
    match event["kind"].as_u64().unwrap() {
        9 => (
            "send_message",
            json!({ "content": content, "reply_to": target, "mentions": values("p"), "broadcast": !values("broadcast").is_empty() }),
        ),
        40003 => ("edit_message", json!({ "event_id": target, "content": content })),
        9005 => ("delete_message", json!({ "event_id": target })),
        7 => ("add_reaction", json!({ "event_id": target, "emoji": content })),
        5 => {
            let reaction = world
                .relay
                .received("EVENT")
                .into_iter()
                .find(|one| Some(&one["id"]) == target.as_ref())
                .unwrap();
            ("remove_reaction", call_for(&reaction, world).1)
        }
        kind => panic!("kind {kind} was signed"),
    }
}

#[tokio::test]
async fn what_we_sign_is_what_a_tool_call_signs() {
    let world = world().await;
    let (sidecar, guest) = Guest::enter(&world).await;
    let ids =
        [furnish(&world, GENERAL)[..2].to_vec(), furnish(&world, OTHER), vec!["ab".repeat(32)]]
            .concat();
    let keys = vec![guest.key(), world.owner.public_key().to_hex(), "nobody".into()];
    let words = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>();
    let marker =
        select(vec![&[][..], &["", "reply"], &["wss://hint.example", "reply", "x"], &["", "root"]]);
    let tag = prop_oneof![
        4 => select(vec![GENERAL, GENERAL, GENERAL, OTHER, ""]).prop_map(move |id| words(&["h", id])),
        4 => (select([&ids[..2], &ids[..2], &ids].concat()), marker).prop_map(move |(id, rest)| words(&[&["e", &id], rest].concat())),
        2 => select(keys).prop_map(move |key| words(&["p", &key, "hint"])),
        1 => select(vec![&["broadcast", "1"][..], &["auth", "a", "b", "c"]]).prop_map(words),
        1 => vec("[a-z]{1,2}", 1..3),
    ];
    let kind = prop_oneof![select(&KINDS[..]), select(vec![9, 9, 9, 7, 40003, 45003])];
    let sound = vec![words(&["h", GENERAL]), words(&["e", &ids[1], "", "reply"])];
    let tags =
        (subsequence(sound, 0..=2), vec(tag, 0..3)).prop_map(|(sound, any)| [sound, any].concat());
    let mut accepted = 0;
    let mut events = samples(700, (kind, tags));
    // Or there would soon be nothing left to edit.
    events.sort_by_key(|(kind, _)| *kind == 9005);
    for (number, (kind, tags)) in events.into_iter().enumerate() {
        let (before, start) = (world.relay.received("EVENT").len(), unix_now());
        let event = sign_tags(
            &guest.keys,
            kind,
            &char::from_u32(0x1F300 + number as u32).unwrap().to_string(),
            &tags,
        );
        let reply = guest.post("/events", &json!(event)).await;
        let signed = world.relay.received("EVENT").split_off(before);
        assert_eq!(
            signed.len(),
            usize::from(reply.status == 200),
            "{kind} {tags:?}: {}",
            reply.text
        );
        let Some(signed) = signed.first() else { continue };
        accepted += 1;
        assert!(signed["created_at"].as_u64().unwrap() >= start);

        let (tool, arguments) = call_for(signed, &world);
        if tool == "add_reaction" {
            sidecar.agent.call("remove_reaction", arguments.clone()).await;
        }
        if tool == "delete_message" {
            assert_eq!(signed["tags"], json!([["h", GENERAL], ["e", ids[1]], world.stored_tag()]));
            continue;
        }
        let result = sidecar.agent.call(tool, arguments).await;
        let by_tool =
            world.relay.received("EVENT").into_iter().rfind(|one| one["id"] == result["event_id"]);
        let mut by_tool = by_tool.unwrap_or_else(|| panic!("{signed}: {result}"));
        // The vault's own, for a twin within one second.
        by_tool["tags"].as_array_mut().unwrap().retain(|tag| tag[0] != "nonce");
        for member in ["kind", "tags", "content", "pubkey"] {
            assert_eq!(signed[member], by_tool[member], "{kind} {tags:?}");
        }
    }
    assert!(accepted >= 40, "only {accepted} were accepted");
}

#[tokio::test]
async fn no_filter_brings_out_anything_of_another_channel() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (here, there) = (furnish(&world, GENERAL), furnish(&world, OTHER));
    let outsider = nostr::key::Keys::generate();
    world.store(&outsider, 0, &json!({ "name": format!("note {OTHER}") }).to_string(), &[]);
    world.store(&world.owner, 9000, "", &[&["h", OTHER], &["p", &outsider.public_key().to_hex()]]);
    let some = |name: &'static str, values: Vec<Value>| {
        let most = values.len();
        subsequence(values, 1..=most).prop_map(move |chosen| (name, json!(chosen))).boxed()
    };
    let ids: Vec<Value> = here.iter().chain(&there).map(|id| json!(id)).collect();
    let keys =
        vec![json!(guest.key()), json!(world.owner.public_key()), json!(outsider.public_key())];
    let channels = vec![json!(GENERAL), json!(OTHER), json!(OTHER.to_uppercase()), json!("*")];
    let member = prop_oneof![
        3 => some("kinds", KINDS.map(Value::from).into()),
        1 => some("ids", ids.clone()),
        2 => some("#e", ids),
        1 => some("authors", keys.clone()),
        1 => some("#p", keys),
        1 => some("#h", channels.clone()),
        1 => some("#d", channels),
        1 => select(vec![("search", json!("note")), ("limit", json!(1)), ("#h", json!([])), ("kinds", json!(null)), ("until", json!(u32::MAX))]),
    ];
    let filter = vec(member, 0..3).prop_map(Value::from_iter);
    let (mut socket, mut kinds) = (guest.socket().await, std::collections::BTreeSet::new());
    for filters in samples(200, vec(filter, 1..3)) {
        let stored = guest.post("/query", &json!(filters)).await.json;
        let subscribed = socket.subscribe("s", filters[0].clone()).await.0;
        for event in stored.as_array().into_iter().flatten().chain(&subscribed) {
            let text = event.to_string();
            assert!(
                !text.contains(&OTHER[..8]) && there.iter().all(|id| !text.contains(id)),
                "{filters:?} gave {text}"
            );
            kinds.insert(event["kind"].as_u64().unwrap());
        }
    }
    assert_eq!(Vec::from_iter(kinds), [7, 9, 39000, 39002, 40003]);
}

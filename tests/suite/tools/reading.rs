//! Messages, threads, the feed and search.

use nostr::key::Keys;
use serde_json::{Value, json};

use super::{column, texts, world};
use crate::support::client::{Client, code};
use crate::support::relay::Fault;
use crate::support::{GENERAL, OTHER, sign, unix_now};

/// The texts of every page, newest page first.
async fn pages(agent: &Client, tool: &str, mut arguments: Value) -> Vec<Vec<String>> {
    let mut pages = Vec::new();
    loop {
        let page = agent.call(tool, arguments.clone()).await;
        assert_eq!(page.get("incomplete"), None);
        pages.push(texts(&page).into_iter().map(str::to_owned).collect());
        let Some(cursor) = page.get("next_cursor") else { return pages };
        arguments["cursor"] = cursor.clone();
    }
}

fn sorted(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut texts = Vec::from_iter(texts);
    texts.sort();
    texts
}

#[tokio::test]
async fn messages_come_with_names_and_edits_and_without_the_deleted() {
    let (world, now) = (world().await, unix_now());
    let (owner, here) = (&world.owner, &["h", GENERAL][..]);
    let agent_key = world.agent.public_key().to_hex();
    world.store(owner, 0, r#"{"display_name":"Olive","name":"olive"}"#, &[]);
    let first = world.store_at(now - 9, owner, 9, "frist", &[here, &["p", &agent_key]]);
    let gone = world.store_at(now - 8, owner, 9, "oops", &[here]);
    let reply =
        world.store_at(now - 7, &world.agent, 9, "hi", &[here, &["e", &first, "", "reply"]]);
    world.store_at(now - 5, owner, 40003, "first", &[here, &["e", &first]]);
    world.store_at(now - 6, owner, 40003, "firts", &[here, &["e", &first]]);
    world.store(owner, 40003, "oops again", &[here, &["e", &gone]]);
    world.store(owner, 9005, "", &[here, &["e", &gone]]);
    world.message_in(OTHER);

    let sidecar = world.serve().await;
    let expected = json!({ "messages": [
        {
            "event_id": first, "channel": GENERAL, "author": owner.public_key(), "author_name": "Olive",
            "created_at": now - 9, "content": "first", "edited_at": now - 5, "mentions": [agent_key],
        },
        {
            "event_id": reply, "channel": GENERAL, "author": agent_key, "is_own": true,
            "created_at": now - 7, "content": "hi", "root": first, "reply_to": first,
        },
    ] });
    assert_eq!(sidecar.agent.call("get_messages", json!({ "limit": 5.0 })).await, expected);
    for id in [&first, &reply] {
        assert_eq!(sidecar.agent.call("get_thread", json!({ "event_id": id })).await, expected);
    }
}

#[tokio::test]
async fn the_relay_cannot_forge_misfile_or_rewrite_a_message() {
    let world = world().await;
    let sidecar = world.serve().await;
    let (owner, here) = (&world.owner, &["h", GENERAL][..]);
    let [kept, deleted] = ["kept", "deleted"].map(|text| sign(owner, 9, text, &[here]));
    let mut forged = json!(sign(owner, 9, "true", &[here]));
    forged["content"] = "forged".into();
    let about =
        |author: &Keys, kind, id: &str| json!(sign(author, kind, "rewritten", &[here, &["e", id]]));
    let (kept_id, stranger) = (kept.id.to_hex(), Keys::generate());
    let mut forged_edit = about(owner, 40003, &kept_id);
    forged_edit["content"] = "forged".into();
    world.relay.on_requests([
        Fault::Return(vec![
            json!(kept),
            json!(kept),
            json!(deleted),
            forged,
            json!(sign(owner, 9, "misfiled", &[&["h", OTHER]])),
            json!(sign(owner, 9, "filed twice", &[&["h", OTHER], here])),
            json!(sign(owner, 1, "not a message", &[here])),
        ]),
        Fault::Return(vec![
            forged_edit,
            about(&stranger, 40003, &kept_id),
            about(&stranger, 9005, &kept_id),
            about(owner, 9005, &deleted.id.to_hex()),
        ]),
    ]);
    assert_eq!(texts(&sidecar.agent.call("get_messages", json!({})).await), ["kept"]);
}

#[tokio::test]
async fn the_relay_cannot_forge_a_profile() {
    let world = world().await;
    let sidecar = world.serve().await;
    let genuine = json!(sign(&world.owner, 0, r#"{"display_name":"Olive"}"#, &[]));
    let mut forged = genuine.clone();
    forged["content"] = r#"{"display_name":"Forged"}"#.into();
    forged["created_at"] = (unix_now() + 1).into();
    let message = json!(sign(&world.owner, 9, "hello", &[&["h", GENERAL]]));
    // Each look-up gets all three, and keeps those that match its filter.
    world.relay.on_requests(vec![Fault::Return(vec![forged, genuine, message]); 9]);
    let read = sidecar.agent.call("get_messages", json!({})).await;
    assert_eq!(column(&read, "messages", "author_name"), ["Olive"]);
}

#[tokio::test]
async fn cursors_lose_and_repeat_nothing_when_many_messages_share_a_second() {
    let (world, now) = (world().await, unix_now());
    world.allow_every_channel();
    let me = world.agent.public_key().to_hex();
    let root = world.store_at(now - 20, &world.owner, 9, "root", &[&["h", GENERAL]]);
    let mut posted = [Vec::new(), Vec::new()];
    for (channel, posted) in [GENERAL, OTHER].into_iter().zip(&mut posted) {
        world.store(&world.owner, 9000, "", &[&["h", channel], &["p", &me]]);
        for n in 0..40 {
            let (text, second) =
                (format!("note {n} in {channel}"), now - [20, 9, 9, 9, 8, 3][n % 6]);
            let tags: [&[&str]; 3] = [&["h", channel], &["p", &me], &["e", &root, "", "reply"]];
            world.store_at(
                second,
                &world.owner,
                9,
                &text,
                &tags[..2 + usize::from(channel == GENERAL)],
            );
            posted.push(text);
        }
    }
    let sidecar = world.serve().await;
    let with_root = sorted(posted[0].iter().cloned().chain(["root".into()]));
    for limit in [1, 7, 41] {
        for (tool, mut arguments, expected) in [
            ("get_messages", json!({ "channel": GENERAL }), with_root.clone()),
            ("get_thread", json!({ "event_id": root }), with_root.clone()),
            ("get_feed", json!({}), sorted(posted.concat())),
            ("search_messages", json!({ "query": "note" }), sorted(posted.concat())),
        ] {
            arguments["limit"] = limit.into();
            let pages = pages(&sidecar.agent, tool, arguments).await;
            assert_eq!(pages.len(), expected.len().div_ceil(limit), "{tool} by {limit}");
            assert_eq!(sorted(pages.concat()), expected, "{tool} by {limit}");
        }
    }
}

#[tokio::test]
async fn a_relay_that_orders_a_second_otherwise_loses_nothing_either() {
    let (world, now) = (world().await, unix_now());
    let post = |n: u8| world.store_at(now, &world.owner, 9, &n.to_string(), &[&["h", GENERAL]]);
    (0..6).map(post).for_each(drop);
    let mut stored: Vec<_> = world.relay.with(|script| script.buzz.messages().cloned().collect());
    stored.sort_by_key(|event| event.id);
    let sidecar = world.serve().await;
    world
        .relay
        .on_requests([Fault::Return(stored[3..].iter().map(|event| json!(event)).collect())]);
    let pages = pages(&sidecar.agent, "get_messages", json!({ "limit": 2 })).await;
    assert_eq!(sorted(pages.concat()), ["0", "1", "2", "3", "4", "5"]);
}

#[tokio::test]
async fn a_second_that_fills_the_relays_answer_is_reported() {
    let (world, now) = (world().await, unix_now());
    for n in 0..1_001 {
        world.store_at(now, &world.owner, 9, &n.to_string(), &[&["h", GENERAL]]);
    }
    let page = world.serve().await.agent.call("get_messages", json!({})).await;
    assert_eq!((texts(&page).len(), &page["incomplete"]), (50, &json!(true)));
}

#[tokio::test]
async fn one_messages_edits_do_not_crowd_out_anothers() {
    let (world, now) = (world().await, unix_now());
    let here = &["h", GENERAL][..];
    let [quiet, streamed] =
        [400, 300].map(|age| world.store_at(now - age, &world.owner, 9, "…", &[here]));
    world.store_at(now - 350, &world.owner, 40003, "mended", &[here, &["e", &quiet]]);
    for n in 0..150 {
        world.store_at(
            now - 200 + n,
            &world.owner,
            40003,
            &n.to_string(),
            &[here, &["e", &streamed]],
        );
    }
    let page = world.serve().await.agent.call("get_messages", json!({})).await;
    assert_eq!(texts(&page), ["mended", "149"]);
}

#[tokio::test]
async fn the_feed_and_search_cover_only_allowed_channels_and_outlast_a_closed_one() {
    let world = world().await;
    let closed = "00000000-0000-4000-8000-000000000001";
    world.store(&world.owner, 9007, "", &[&["h", closed], &["visibility", "private"]]);
    world.edit_policy(r#"["{channel}"]"#, &format!(r#"["{{channel}}", "{closed}"]"#));
    let me = world.agent.public_key().to_hex();
    for channel in [GENERAL, OTHER, closed] {
        world.store(&world.owner, 9, "a mention", &[&["h", channel], &["p", &me]]);
    }
    world.message_in(GENERAL);
    let sidecar = world.serve().await;
    for (tool, arguments) in
        [("get_feed", json!({})), ("search_messages", json!({ "query": "mention" }))]
    {
        let found = sidecar.agent.call(tool, arguments).await;
        assert_eq!(column(&found, "messages", "channel"), [GENERAL], "{tool}");
    }
    assert!(world.relay.with(|script| script.frames.iter().all(|(_, text)| !text.contains(OTHER))));
    let refused = sidecar.agent.call("get_messages", json!({ "channel": closed })).await;
    assert_eq!(code(&refused), "relay_rejected");
}

#[tokio::test]
async fn a_key_that_someone_pasted_is_not_handed_on() {
    let world = world().await;
    let pasted = format!("use KEY={} for that", world.secret_hex());
    world.store(&world.owner, 9, &pasted, &[&["h", GENERAL]]);
    let page = world.serve().await.agent.call("get_messages", json!({})).await;
    assert_eq!(texts(&page), ["use KEY=[a secret key, removed] for that"]);
}

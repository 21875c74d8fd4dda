//! Messages that are not plain chat: diffs, forum topics and direct conversations.

use nostr::key::Keys;
use serde_json::json;

use super::{column, last_sent, texts, world};
use crate::support::client::code;
use crate::support::relay::Fault;
use crate::support::{GENERAL, World, unix_now};

const FORUM: &str = "1c62fc8a-f1af-4e0e-bc03-6544f9b9fc34";

#[tokio::test]
async fn a_diff_has_its_details_in_tags_and_in_reads() {
    let world = world().await;
    let sidecar = world.serve().await;
    let details = json!({ "repo": "https://example.com/r", "commit": "abcdef1", "file": "a.rs" });
    let mut arguments = details.clone();
    arguments["diff"] = "-a\n+@Olive".into();
    assert_eq!(sidecar.agent.call("send_diff", arguments).await["accepted"], true);
    let tags = [
        ["h", GENERAL],
        ["repo", "https://example.com/r"],
        ["commit", "abcdef1"],
        ["file", "a.rs"],
    ];
    assert_eq!(last_sent(&world), json!([40008, "-a\n+@Olive", tags]));
    let read = &sidecar.agent.call("get_messages", json!({})).await["messages"][0];
    assert_eq!((&read["kind"], &read["diff"]), (&json!(40008), &details));
}

#[tokio::test]
async fn in_a_forum_a_new_message_is_a_topic_and_a_reply_a_comment() {
    let world = world().await;
    world.allow_every_channel();
    world.store(&world.owner, 9007, "", &[&["h", FORUM], &["channel_type", "forum"]]);
    let sidecar = world.serve().await;
    let topic = sidecar.agent.post(json!({ "channel": FORUM, "content": "Why?" })).await;
    assert_eq!(last_sent(&world), json!([45001, "Why?", [["h", FORUM]]]));
    sidecar.agent.post(json!({ "channel": FORUM, "content": "So.", "reply_to": topic })).await;
    assert_eq!(last_sent(&world)[0], 45003);
}

#[tokio::test]
async fn a_forum_that_was_unknown_at_a_refused_post_is_looked_up_again() {
    let world = world().await;
    world.allow_every_channel();
    let (sidecar, post) = (world.serve().await, json!({ "channel": FORUM, "content": "Why?" }));
    world.relay.on_requests([Fault::Return(Vec::new())]);
    assert_eq!(code(&sidecar.agent.send(post.clone()).await), "relay_rejected");
    world.store(&world.owner, 9007, "", &[&["h", FORUM], &["channel_type", "forum"]]);
    sidecar.agent.post(post).await;
    assert_eq!(last_sent(&world)[0], 45001);
}

#[tokio::test]
async fn a_diff_that_is_repeated_with_its_key_is_posted_once() {
    let world = world().await;
    world.set("buzz", "timeout = '3s'");
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    let send = async |diff| {
        let (repo, commit) = ("https://example.com/r", "abcdef1");
        let given = json!({ "diff": diff, "repo": repo, "commit": commit, "idempotency_key": "k" });
        sidecar.agent.call("send_diff", given).await
    };
    world.relay.on_events(vec![Fault::StoreSilently; 9]);
    assert_eq!(code(&send("+a").await), "outcome_unknown");
    world.relay.on_events([]);
    let settled = send("+a").await;
    assert_eq!((&settled["accepted"], &send("+a").await), (&json!(true), &settled));
    assert_eq!(code(&send("+b").await), "invalid_request");
    assert!(world.relay.received("EVENT").iter().all(|it| it["id"] == settled["event_id"]));
}

#[tokio::test]
async fn a_message_in_a_direct_conversation_notifies_the_other_party() {
    let world = world().await;
    world.allow_every_channel();
    let (sidecar, owner) = (world.serve().await, world.owner.public_key());
    let tell = async |text| sidecar.agent.call("message_owner", json!({ "content": text })).await;
    let channel = tell("Stuck.").await["channel"].take();
    assert_eq!(last_sent(&world), json!([9, "Stuck.", [["h", channel], ["p", owner]]]));
    assert_eq!(tell("Still.").await["channel"], channel);
    sidecar.agent.post(json!({ "channel": channel, "content": "Plain." })).await;
    assert_eq!(last_sent(&world), json!([9, "Plain.", [["h", channel], ["p", owner]]]));
}

#[tokio::test]
async fn writing_to_the_owner_needs_its_own_rule_and_opens_no_channel_to_other_tools() {
    let plain = World::new().await;
    let params = json!({ "name": "message_owner", "arguments": { "content": "a" } });
    let protocol = crate::support::client::Protocol::Handshake;
    assert!(
        plain.serve().await.agent.mcp(protocol, "tools/call", params).await.json["error"]
            .is_object()
    );
    plain.assert_nothing_sent();

    let world = world().await;
    let sidecar = world.serve().await;
    let sent = sidecar.agent.call("message_owner", json!({ "content": "a" })).await;
    let read = sidecar.agent.call("get_messages", json!({ "channel": sent["channel"] })).await;
    assert_eq!(code(&read), "denied");
}

#[tokio::test]
async fn the_owners_edit_counts_only_for_a_message_that_the_owner_attests() {
    let world = world().await;
    let sidecar = world.serve().await;
    let id = sidecar.agent.post(json!({ "content": "wrong" })).await;
    world.store(&world.owner, 40003, "right", &[&["h", GENERAL], &["e", &id]]);
    assert_eq!(texts(&sidecar.agent.call("get_messages", json!({})).await), ["right"]);
}

#[tokio::test]
async fn since_leaves_out_what_is_older() {
    let (world, now) = (world().await, unix_now());
    for (age, text) in [(30, "old"), (20, "edge"), (10, "new")] {
        world.store_at(now - age, &world.owner, 9, text, &[&["h", GENERAL]]);
    }
    let read = world.serve().await.agent.call("get_messages", json!({ "since": now - 20 })).await;
    assert_eq!((texts(&read), read.get("next_cursor")), (vec!["edge", "new"], None));
}

#[tokio::test]
async fn reactions_come_with_their_authors() {
    let world = world().await;
    let (id, another) =
        (world.message_in(GENERAL), world.store(&world.owner, 9, "b", &[&["h", GENERAL]]));
    world.store(&world.owner, 0, r#"{"name":"Olive"}"#, &[]);
    world.store(&world.owner, 7, "👍", &[&["e", &id]]);
    world.store(&Keys::generate(), 7, "👎", &[&["e", &id], &["e", &another]]);
    let read = world.serve().await.agent.call("get_reactions", json!({ "event_id": id })).await;
    assert_eq!(
        ["emoji", "author_name"].map(|it| column(&read, "reactions", it)),
        [["👍"], ["Olive"]]
    );
}

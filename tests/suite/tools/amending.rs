//! Edits, deletions and reactions.

use serde_json::json;

use super::{last_sent, texts, world};
use crate::support::GENERAL;
use crate::support::client::code;
use crate::support::relay::Fault;

#[tokio::test]
async fn the_last_of_several_quick_edits_wins_and_a_deletion_hides_the_message() {
    let world = world().await;
    let sidecar = world.serve().await;
    let agent = &sidecar.agent;
    let id = agent.post(json!({ "content": "draft" })).await;
    let mut named = json!(id);
    for text in ["one", "two", "one", "three"] {
        let result =
            agent.call("edit_message", json!({ "event_id": named, "content": text })).await;
        assert_eq!(result["accepted"], true, "{result}");
        assert_eq!(last_sent(&world), json!([40003, text, [["h", GENERAL], ["e", id]]]));
        assert_eq!(texts(&agent.call("get_messages", json!({})).await), [text]);
        named = result["event_id"].clone();
    }
    assert_eq!(agent.call("delete_message", json!({ "event_id": id })).await["accepted"], true);
    assert_eq!(last_sent(&world), json!([9005, "", [["h", GENERAL], ["e", id]]]));
    assert_eq!(agent.call("get_messages", json!({})).await, json!({ "messages": [] }));
    let published = world.audit().into_iter().filter(|line| line["action"] == "publish").count();
    assert_eq!(published, 6);
}

#[tokio::test]
async fn another_persons_message_cannot_be_changed() {
    let world = world().await;
    let (sidecar, id) = (world.serve().await, world.message_in(GENERAL));
    let edit = sidecar.agent.call("edit_message", json!({ "event_id": id, "content": "x" })).await;
    let deletion = sidecar.agent.call("delete_message", json!({ "event_id": id })).await;
    assert_eq!([code(&edit), code(&deletion)], ["denied"; 2]);
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_reaction_is_added_once_removed_and_added_again() {
    let world = world().await;
    let (sidecar, id) = (world.serve().await, world.message_in(GENERAL));
    let react =
        async |tool| sidecar.agent.call(tool, json!({ "event_id": id, "emoji": "👍" })).await;
    world.store(&world.owner, 7, "👍", &[&["e", &id]]);
    assert_eq!(code(&react("remove_reaction").await), "not_found");
    world.assert_nothing_sent();

    let added = react("add_reaction").await;
    assert_eq!(last_sent(&world), json!([7, "👍", [["e", id]]]));
    assert_eq!(react("add_reaction").await, added);
    assert_eq!(world.relay.received("EVENT").len(), 1);

    assert_eq!(react("remove_reaction").await["accepted"], true);
    assert_eq!(last_sent(&world), json!([5, "", [["e", added["event_id"]]]]));
    let again = react("add_reaction").await;
    assert!(again["accepted"] == true && again["event_id"] != added["event_id"], "{again}");
}

#[tokio::test]
async fn a_reaction_with_two_targets_is_about_the_last() {
    let world = world().await;
    let (root, reply) =
        (world.message_in(GENERAL), world.store(&world.owner, 9, "b", &[&["h", GENERAL]]));
    let reaction = world.store(&world.agent, 7, "👍", &[&["e", &root], &["e", &reply]]);
    let sidecar = world.serve().await;
    let remove = async |id| {
        sidecar.agent.call("remove_reaction", json!({ "event_id": id, "emoji": "👍" })).await
    };
    assert_eq!(code(&remove(&root).await), "not_found");
    world.assert_nothing_sent();
    assert_eq!(remove(&reply).await["accepted"], true);
    assert_eq!(last_sent(&world), json!([5, "", [["e", reaction]]]));
}

#[tokio::test]
async fn a_change_that_the_relay_does_not_confirm_is_of_unknown_outcome() {
    let world = world().await;
    world.set("buzz", r#"timeout = "1500ms""#);
    let (sidecar, id) = (world.serve().await, world.message_in(GENERAL));
    sidecar.until_connected(true).await;
    world.relay.on_events(vec![Fault::Ignore; 9]);
    let result = sidecar.agent.call("add_reaction", json!({ "event_id": id, "emoji": "👀" })).await;
    assert_eq!((code(&result), &result["error"]["retryable"]), ("outcome_unknown", &json!(true)));
}

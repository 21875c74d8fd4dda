//! What `send_message` publishes.

use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use serde_json::{Value, json};

use crate::support::client::PROTOCOLS;
use crate::support::relay::Fault;
use crate::support::{GENERAL, World};

/// The newest post's tags between the channel and the owner's tag, having checked those two.
fn middle_tags(world: &World) -> Value {
    let post = world.posts().pop().unwrap();
    let tags: Vec<&[String]> = post.tags.iter().map(|tag| tag.as_slice()).collect();
    let [first, middle @ .., last] = tags.as_slice() else { panic!("too few tags: {tags:?}") };
    assert_eq!(*first, ["h", GENERAL]);
    assert_eq!(json!(last).to_string(), world.read("owner.tag"));
    json!(middle)
}

#[tokio::test]
async fn text_is_published_byte_for_byte_in_both_protocols() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    for protocol in PROTOCOLS {
        let content =
            format!("  {protocol:?} é e\u{301} 🐝 \"q\" \\ / \r\n\t\u{1}\u{7f}\u{2028} $(x) <b>\n");
        let arguments = json!({ "channel": GENERAL.to_uppercase(), "content": content });
        let result = sidecar.agent.send_in(protocol, arguments).await;

        let post = world.posts().pop().unwrap();
        assert_eq!((post.kind.as_u16(), &post.content), (9, &content));
        assert_eq!(middle_tags(&world), json!([]));
        let mentions = json!({ "notified": [], "unresolved": [], "ambiguous": [] });
        assert_eq!(
            result,
            json!({ "event_id": post.id, "channel": GENERAL, "accepted": true, "mentions": mentions })
        );
    }
}

#[tokio::test]
async fn replies_find_their_root() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let reply_to = async |parent: &str| {
        let result = sidecar.agent.send(json!({ "content": "answer", "reply_to": parent })).await;
        (result["event_id"].as_str().unwrap().to_owned(), result["root"].clone())
    };
    let root = world.message_in(GENERAL);

    let (first, its_root) = reply_to(&root.to_uppercase()).await;
    assert_eq!((its_root, middle_tags(&world)), (json!(root), json!([["e", root, "", "reply"]])));
    let mut parent = first;
    for _depth in 2..=3 {
        let (id, its_root) = reply_to(&parent).await;
        assert_eq!(its_root, root);
        assert_eq!(
            middle_tags(&world),
            json!([["e", root, "", "root"], ["e", parent, "", "reply"]])
        );
        parent = id;
    }

    // The relay takes an event with only a root marker for a top-level one.
    let lone = world.store(&world.owner, 9, "x", &[&["h", GENERAL], &["e", &root, "", "root"]]);
    assert_eq!(reply_to(&lone).await.1, lone);
}

#[tokio::test]
async fn a_reply_in_a_forum_is_a_comment() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let topic = world.store(&world.owner, 45001, "topic", &[&["h", GENERAL]]);
    let comment = sidecar.agent.post(json!({ "content": "one", "reply_to": topic })).await;
    sidecar.agent.post(json!({ "content": "two", "reply_to": comment })).await;
    assert_eq!(world.posts().iter().map(|post| post.kind.as_u16()).collect::<Vec<_>>(), [45003; 2]);
    assert_eq!(middle_tags(&world), json!([["e", topic, "", "root"], ["e", comment, "", "reply"]]));
}

#[tokio::test]
async fn only_a_reply_is_broadcast_and_empty_options_count_as_absent() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let root = world.message_in(GENERAL);
    sidecar.agent.post(json!({ "content": "a", "reply_to": root, "broadcast": true })).await;
    assert_eq!(middle_tags(&world), json!([["e", root, "", "reply"], ["broadcast", "1"]]));

    let filled =
        json!({ "content": "b", "channel": "", "reply_to": "", "mentions": "", "broadcast": true });
    sidecar.agent.post(filled).await;
    assert_eq!(middle_tags(&world), json!([]));
}

#[tokio::test]
async fn mentions_by_key_and_name_are_tagged_and_doubtful_ones_reported() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let dana = world.add_member(json!({ "display_name": "Dana Lee", "name": "dl" }));
    let kim = world.add_member(json!({ "name": "kim" }));
    let mut sams = [(); 2].map(|()| world.add_member(json!({ "display_name": "Sam" })));
    sams.sort();
    let outsider = Keys::generate();
    world.store(&outsider, 0, r#"{"name":"Outsider"}"#, &[]);
    let [by_hex, by_npub, by_link] = [(); 3].map(|()| Keys::generate().public_key());

    let content = format!("@dana lee, @Sam, @Outsider: see nostr:{}", by_link.to_bech32().unwrap());
    let listed =
        json!([by_hex.to_hex().to_uppercase(), by_npub.to_bech32().unwrap(), by_hex, "@Kim"]);
    let result = sidecar.agent.send(json!({ "content": content, "mentions": listed })).await;

    let notified = [by_hex.to_hex(), by_npub.to_hex(), kim, by_link.to_hex(), dana];
    assert_eq!(
        result["mentions"],
        json!({
            "notified": notified, "unresolved": ["Outsider"], "ambiguous": ["Sam"],
            "candidates": { "Sam": sams },
        })
    );
    assert_eq!(middle_tags(&world), json!(notified.map(|key| json!(["p", key]))));
    assert_eq!(world.posts()[0].content, content);
}

#[tokio::test]
async fn a_member_list_that_does_not_come_does_not_stop_the_send() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    world.add_member(json!({ "name": "Dana" }));
    for fault in [Fault::Refuse("restricted: no"), Fault::Refuse("error: oops"), Fault::Ignore] {
        world.relay.on_requests([fault]);
        assert_eq!(
            sidecar.agent.say("@Dana hello").await["mentions"]["unresolved"],
            json!(["Dana"])
        );
    }
    assert_eq!(world.posts().len(), 3);
}

#[tokio::test]
async fn every_look_up_is_closed_and_a_channels_type_is_asked_for_once() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    sidecar.agent.post(json!({ "content": "mail me@example.org" })).await;
    assert_eq!(world.relay.received("REQ").len(), 1);

    world.add_member(json!({ "name": "Dana" }));
    sidecar.agent.post(json!({ "content": "@Dana", "reply_to": world.message_in(GENERAL) })).await;
    assert_eq!(world.relay.received("REQ").len(), 4);
    assert_eq!(world.relay.received("CLOSE"), world.relay.received("REQ"));
}

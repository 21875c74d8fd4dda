//! Events that come in, and what is signed for them.

use nostr::nips::nip19::ToBech32;
use serde_json::{Value, json};

use super::{Guest, code_in, refusal, world};
use crate::support::relay::Fault;
use crate::support::{GENERAL, OTHER, eventually, sign, sign_at, unix_now};

#[tokio::test]
async fn a_message_is_built_afresh_and_audited_under_its_tool() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (root, owner) = (world.message_in(GENERAL), world.owner.public_key().to_hex());
    let parent =
        world.store(&world.owner, 9, "more", &[&["h", GENERAL], &["e", &root, "", "reply"]]);
    let tags: [&[&str]; 5] = [
        &["auth", &owner, "", "forged"],
        &["p", &owner, "wss://hint.example", "petname"],
        &["e", &"ab".repeat(32), "", "root"],
        &["e", &parent, "wss://hint.example", "reply"],
        &["h", GENERAL, "smuggled"],
    ];
    let (before, event) =
        (unix_now(), sign_at(unix_now() - 600, &guest.keys, 9, "an answer", &tags));
    let answer = guest.post("/events", &json!(event)).await.json;

    let [posted] = &world.posts()[..] else { panic!("{answer}") };
    assert_eq!(answer, json!({ "event_id": posted.id, "accepted": true, "message": "" }));
    let expected = json!([
        ["h", GENERAL],
        ["e", root, "", "root"],
        ["e", parent, "", "reply"],
        ["p", owner],
        world.stored_tag()
    ]);
    assert_eq!(json!(posted.tags), expected);
    assert!(posted.created_at.as_secs() >= before);
    assert!(
        world.audit().iter().any(|line| line["action"] == "send_message" && line["rule"] == "chat")
    );
}

#[tokio::test]
async fn any_other_kind_tag_or_channel_is_refused_with_a_reason() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (owner, here, there) =
        (world.owner.public_key().to_hex(), world.message_in(GENERAL), world.message_in(OTHER));
    let (general, stand_in): (&[&str], _) =
        (&["h", GENERAL], guest.keys.secret_key().to_bech32().unwrap());
    let cases: [(u16, &str, &[&[&str]], &str); 17] = [
        (24200, "frame", &[&["p", &owner], &["frame", "telemetry"]], "unsupported"),
        (0, "{}", &[], "unsupported"),
        (22242, "", &[&["challenge", "c"]], "unsupported"),
        (27235, "", &[], "unsupported"),
        (30174, "memory", &[&["d", "core"]], "unsupported"),
        (9000, "", &[general, &["p", &owner]], "unsupported"),
        (9, "hello", &[general, &["imeta", "url https://files.example/a"]], "unsupported"),
        (9, "hello", &[general, &["h", OTHER]], "unsupported"),
        (9, "hello", &[&["h", OTHER]], "denied"),
        (9, "hello", &[], "invalid_channel"),
        (9, " ", &[general], "empty_content"),
        (9, &world.secret_hex(), &[general], "secret_in_content"),
        (9, &stand_in, &[general], "secret_in_content"),
        (9, "hello", &[general, &["e", &there, "", "reply"]], "not_found"),
        (7, "+", &[&["e", &there]], "not_found"),
        (5, "", &[&["e", &here]], "not_found"),
        (40003, "not mine", &[general, &["e", &here]], "denied"),
    ];
    let mut socket = guest.socket().await;
    for (kind, content, tags, code) in cases {
        let event = sign(&guest.keys, kind, content, tags);
        assert_eq!(
            refusal(&guest.post("/events", &json!(event)).await),
            (400, code),
            "{kind} {tags:?}"
        );
        let answer = socket.ask(json!(["EVENT", event])).await;
        assert_eq!(
            (&answer[1], &answer[2], code_in(&answer[3])),
            (&json!(event.id), &json!(false), code)
        );
    }
    let mut altered = guest.message("signed");
    altered.content = "changed".into();
    let old = sign_at(unix_now() - 1_000, &guest.keys, 9, "old", &[general]);
    for event in
        [json!(altered), json!(old), json!(sign(&world.owner, 9, "theirs", &[general])), json!({})]
    {
        assert_eq!(refusal(&guest.post("/events", &event).await), (400, "invalid_request"));
    }
    for frame in [json!(["NEG-OPEN", "n"]), json!({}), json!(["EVENT"])] {
        assert_eq!(socket.ask(frame).await[0], "NOTICE");
    }
    world.assert_nothing_sent();
    let on_record = world.audit().iter().filter(|line| line["code"].is_string()).count();
    assert_eq!(on_record, 2 * cases.len() + 4);
}

#[tokio::test]
async fn each_write_needs_its_own_tool_and_pays_its_rate() {
    let world = crate::support::World::new().await;
    world.set("sessions.agent", "stand_in_key_file = 'stand-in.json'");
    world.edit_policy("name = \"chat\"\n", "name = \"chat\"\nrate = \"1/h\"\n");
    let (sidecar, guest) = Guest::enter(&world).await;
    let mine = world.store(&world.agent, 9, "mine", &[&["h", GENERAL]]);
    for kind in [40003, 9005, 7, 5] {
        assert_eq!(
            refusal(&guest.publish(kind, "x", &[&["e", &mine]]).await),
            (400, "denied"),
            "{kind}"
        );
    }
    assert_eq!(
        refusal(&guest.post("/query", &json!([{ "#h": [GENERAL] }])).await),
        (400, "denied")
    );
    world.assert_nothing_sent();
    assert_eq!(world.relay.received("REQ"), [] as [Value; 0]);
    sidecar.agent.post(json!({ "content": "through MCP" })).await;
    assert_eq!(
        refusal(&guest.publish(9, "one more", &[&["h", GENERAL]]).await),
        (429, "rate_limited")
    );
    assert_eq!(world.relay.received("EVENT").len(), 1);
}

#[tokio::test]
async fn the_clients_own_ids_stand_for_the_real_ones() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let mut socket = guest.socket().await;
    let mut publish = async |kind, content, tags: &[&[&str]]| {
        let event = sign(&guest.keys, kind, content, tags);
        assert_eq!(socket.ask(json!(["EVENT", event])).await, json!(["OK", event.id, true, ""]));
        event.id.to_hex()
    };
    let first = publish(9, "first", &[&["h", GENERAL]]).await;
    let reply = publish(9, "reply", &[&["h", GENERAL], &["e", &first, "", "reply"]]).await;
    publish(40003, "edited", &[&["h", GENERAL], &["e", &first]]).await;
    let reaction = publish(7, "🐝", &[&["e", &first]]).await;
    assert_eq!(guest.find(json!({ "ids": [first] })).await, ["first"]);
    assert_eq!(
        guest.find(json!({ "#e": [first], "kinds": [7, 9, 40003] })).await,
        ["edited", "reply", "🐝"]
    );
    publish(5, "", &[&["e", &reaction]]).await;
    publish(9005, "", &[&["h", GENERAL], &["e", &reply]]).await;
    assert_eq!(guest.find(json!({ "#e": [first], "kinds": [7, 9, 40003] })).await, ["edited"]);
    let sent = json!(world.relay.received("EVENT")).to_string();
    assert!([first, reply, reaction, guest.key()].iter().all(|theirs| !sent.contains(theirs)));
}

#[tokio::test]
async fn a_resent_event_is_posted_once() {
    let world = world().await;
    world.set("buzz", "timeout = '3s'");
    let (_sidecar, guest) = Guest::enter(&world).await;
    let event = json!(guest.message("once"));
    let (first, second) =
        tokio::join!(guest.post("/events", &event), guest.post("/events", &event));
    assert_eq!(first.json["event_id"], second.json["event_id"]);
    let again = guest.socket().await.ask(json!(["EVENT", event])).await;
    assert_eq!(again, json!(["OK", event["id"], true, "duplicate:"]));
    assert_eq!(world.relay.received("EVENT").len(), 1);

    world.relay.on_events(vec![Fault::StoreSilently; 9]);
    let unconfirmed = json!(guest.message("unconfirmed"));
    assert_eq!(refusal(&guest.post("/events", &unconfirmed).await), (504, "outcome_unknown"));
    world.relay.on_events([]);
    assert_eq!(guest.post("/events", &unconfirmed).await.json["accepted"], true);
    assert_eq!(world.posts().len(), 2);
}

#[tokio::test]
async fn what_a_client_sent_before_it_left_is_posted_once_and_keeps_its_id() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (mut socket, events) =
        (guest.socket().await, ["a", "b", "c", "d"].map(|text| guest.message(text)));
    for event in &events {
        socket.send(json!(["EVENT", event])).await;
    }
    socket.0.close(None).await.unwrap();
    eventually("all are posted", async || world.posts().len() == 4).await;

    world.relay.on_events([Fault::StoreSilently]);
    let edit = json!(sign(&guest.keys, 40003, "edited", &[&["e", &events[3].id.to_hex()]]));
    tokio::select! {
        reply = guest.post("/events", &edit) => panic!("{reply:?}"),
        () = eventually("the edit is out", async || world.relay.received("EVENT").len() == 5) => {}
    }
    guest.find(json!({})).await;
    world.relay.push(json!(["OK", world.relay.received("EVENT")[4]["id"], true, ""]));
    assert_eq!(guest.post("/events", &edit).await.json["message"], "duplicate:");
    assert_eq!(world.relay.received("EVENT").len(), 5);
}

#[tokio::test]
async fn refused_events_push_no_real_id_out() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (mut socket, first) = (guest.socket().await, guest.message("first"));
    socket.ask(json!(["EVENT", first])).await;
    for number in 0..4_100 {
        assert_eq!(
            socket.ask(json!(["EVENT", sign(&guest.keys, 20002, &number.to_string(), &[])])).await
                [2],
            false
        );
    }
    assert_eq!(guest.find(json!({ "ids": [first.id] })).await, ["first"]);
}

#[tokio::test]
async fn an_event_that_the_relay_refuses_leaves_the_client_no_signature() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    world.relay.on_events(vec![Fault::Refuse("blocked: no"); 2]);
    let over_http = guest.post("/events", &json!(guest.message("one"))).await.text;
    let over_socket = guest.socket().await.ask(json!(["EVENT", guest.message("two")])).await;

    let signed = world.relay.received("EVENT");
    assert_eq!(signed.len(), 2);
    for (event, answer) in signed.iter().zip([over_http, over_socket.to_string()]) {
        assert!(answer.contains("relay_rejected"), "{answer}");
        assert!(!answer.contains(event["sig"].as_str().unwrap()), "{answer}");
        assert_eq!(guest.find(json!({ "ids": [event["id"]] })).await, [""; 0]);
    }
}

#[tokio::test]
async fn an_unconfirmed_diff_that_is_sent_again_is_posted_once() {
    let world = super::world().await;
    world.append_to_policy(crate::tools::FULL_RULES);
    world.set("buzz", "timeout = '3s'");
    let (sidecar, guest) = Guest::enter(&world).await;
    sidecar.until_connected(true).await;
    let tags: [&[&str]; 3] =
        [&["h", GENERAL], &["repo", "https://example.com/r"], &["commit", "abcdef1"]];
    let diff = json!(sign(&guest.keys, 40008, "+a", &tags));
    world.relay.on_events(vec![Fault::StoreSilently; 9]);
    assert_eq!(refusal(&guest.post("/events", &diff).await), (504, "outcome_unknown"));
    world.relay.on_events([]);
    let id = guest.post("/events", &diff).await.json["event_id"].take();
    assert!(world.relay.received("EVENT").iter().all(|it| it["id"] == id));
}

#[tokio::test]
async fn canvases_topics_and_diffs_become_their_tools() {
    let world = super::world().await;
    world.append_to_policy(crate::tools::FULL_RULES);
    let (_sidecar, guest) = Guest::enter(&world).await;
    let last_sent = || crate::tools::last_sent(&world);
    for text in ["one", "two"] {
        assert_eq!(guest.publish(40100, text, &[&["h", GENERAL]]).await.status, 200);
        assert_eq!(last_sent(), json!([40100, text, [["h", GENERAL]]]));
    }
    assert_eq!(guest.find(json!({ "kinds": [40100], "#h": [GENERAL], "limit": 1 })).await, ["two"]);
    let tags: [&[&str]; 3] =
        [&["h", GENERAL], &["repo", "https://example.com/r"], &["commit", "abcdef1"]];
    guest.publish(40008, "+a", &[&tags[..], &[&["l", "rust"]]].concat()).await;
    assert_eq!(last_sent(), json!([40008, "+a", tags]));
    guest.publish(45001, "no forum", &[&["h", GENERAL]]).await;
    assert_eq!(last_sent()[0], 9);

    assert_eq!(refusal(&guest.publish(40100, "a", &[&["h", OTHER]]).await), (400, "denied"));
    let feed = json!([{ "#p": [guest.key()], "feed_types": ["needs_action"] }]);
    assert_eq!(refusal(&guest.post("/query", &feed).await), (400, "unsupported"));
    assert_eq!(world.relay.received("EVENT").len(), 4);
}

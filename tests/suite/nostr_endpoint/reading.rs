//! Queries and subscriptions.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Guest, code_in, refusal, say_live, world};
use crate::support::relay::Fault;
use crate::support::{GENERAL, OTHER, eventually, sign, sign_at, unix_now};

#[tokio::test]
async fn every_query_is_narrowed_to_the_allowed_channels() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let me = world.agent.public_key().to_hex();
    let ids = [(GENERAL, "green here"), (OTHER, "green there")].map(|(channel, text)| {
        let id = world.store(&world.owner, 9, text, &[&["h", channel], &["p", &me]]);
        world.store(&world.owner, 7, &text[6..], &[&["e", &id]]);
        id
    });
    for filter in [
        json!({}),
        json!({ "#h": [GENERAL, OTHER] }),
        json!({ "ids": ids }),
        json!({ "#p": [guest.key()] }),
        json!({ "search": "green" }),
        json!({ "authors": [world.owner.public_key()], "kinds": [9, 24200, 30174] }),
    ] {
        assert_eq!(guest.find(filter.clone()).await, ["green here"], "{filter}");
        assert_eq!(guest.post("/count", &json!([filter])).await.json, json!({ "count": 1 }));
    }
    assert_eq!(guest.find(json!({ "kinds": [7], "#e": ids })).await, ["here"]);
    assert_eq!(guest.find(json!({ "kinds": [39000, 39002] })).await.len(), 2);

    let asked = world.relay.received("REQ");
    assert_eq!(guest.find(json!({ "#h": [OTHER] })).await, [""; 0]);
    assert_eq!(guest.find(json!({ "#d": [OTHER], "kinds": [39002] })).await, [""; 0]);
    assert_eq!(
        code_in(&guest.socket().await.subscribe("s", json!({ "#h": [OTHER] })).await.1[2]),
        "denied"
    );
    for (filters, code) in [
        (json!([{ "kinds": [30174], "authors": [guest.key()] }]), "unsupported"),
        (json!([{ "kinds": [24200] }]), "unsupported"),
        (json!([{ "kinds": [7] }]), "unsupported"),
        (json!([{ "ids": ["12"] }]), "invalid_request"),
        (json!([]), "invalid_request"),
        (json!(vec![json!({}); 11]), "invalid_request"),
        (json!([{ "#t": vec!["t"; 501] }]), "too_large"),
        (json!([{ "search": world.secret_hex() }]), "secret_in_content"),
    ] {
        assert_eq!(refusal(&guest.post("/query", &filters).await).1, code, "{filters}");
    }
    assert_eq!(world.relay.received("REQ"), asked);
}

#[tokio::test]
async fn profiles_are_those_of_members_and_the_stand_in_is_us() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let stranger = nostr::key::Keys::generate();
    let member = world.add_member(json!({ "name": "Dana" }));
    world.store(&stranger, 0, r#"{"name":"Dan"}"#, &[]);
    world.store(&world.agent, 0, r#"{"name":"Scout"}"#, &[]);
    let own = guest.post("/query", &json!([{ "kinds": [0], "authors": [guest.key()] }])).await.json;
    assert_eq!(own[0]["pubkey"], json!(world.agent.public_key()));
    for filter in [
        json!({ "kinds": [0], "authors": [member, stranger.public_key()] }),
        json!({ "kinds": [0], "search": "dan" }),
    ] {
        assert_eq!(guest.find(filter).await, [r#"{"name":"Dana"}"#]);
    }
}

#[tokio::test]
async fn whatever_the_relay_returns_is_checked() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let event =
        |kind, content: &str, tags: &[&[&str]]| json!(sign(&world.owner, kind, content, tags));
    let mut forged = event(9, "signed", &[&["h", GENERAL]]);
    forged["content"] = "forged".into();
    let mixed = |good| {
        vec![
            forged.clone(),
            event(9, "elsewhere", &[&["h", OTHER]]),
            event(9, "in both", &[&["h", OTHER], &["h", GENERAL]]),
            event(30174, "memory", &[&["h", GENERAL]]),
            event(9, &world.secret_hex(), &[&["h", GENERAL]]),
            event(9, good, &[&["h", GENERAL]]),
        ]
    };
    world.relay.on_requests([Fault::Return(mixed("stored"))]);
    assert_eq!(guest.find(json!({ "#h": [GENERAL] })).await, ["stored"]);

    let mut socket = guest.socket().await;
    socket.subscribe("chat", json!({ "#h": [GENERAL] })).await;
    let tail = &world.relay.received("REQ")[1];
    mixed("live").into_iter().for_each(|event| world.relay.push(json!(["EVENT", tail, event])));
    assert_eq!(socket.next_content().await, "live");
}

#[tokio::test]
async fn a_subscription_survives_our_reconnects_with_no_gap_or_repeat() {
    let world = world().await;
    let (sidecar, guest) = Guest::enter(&world).await;
    let (mut socket, me) = (guest.socket().await, world.agent.public_key().to_hex());
    for (age, text) in [(9, "over the limit"), (8, "stored")] {
        world.store_at(unix_now() - age, &world.owner, 9, text, &[&["h", GENERAL], &["p", &me]]);
    }
    let (stored, _) = socket.subscribe("feed", json!({ "#p": [guest.key()], "limit": 1 })).await;
    assert_eq!(stored.iter().map(|event| &event["content"]).collect::<Vec<_>>(), ["stored"]);
    for round in 0..2 {
        say_live(&world, OTHER, &format!("elsewhere {round}"), &[&["p", &me]]);
        say_live(&world, GENERAL, &format!("no mention {round}"), &[]);
        say_live(&world, GENERAL, &format!("live {round}"), &[&["p", &me]]);
        assert_eq!(socket.next_content().await, format!("live {round}"));

        world.relay.go_down();
        sidecar.until_connected(false).await;
        world.relay.publish(&sign_at(
            unix_now() - 600,
            &world.owner,
            9,
            &format!("backdated {round}"),
            &[&["h", GENERAL], &["p", &me]],
        ));
        say_live(&world, GENERAL, &format!("missed {round}"), &[&["p", &me]]);
        world.relay.come_back();
        assert_eq!(socket.next_content().await, format!("backdated {round}"));
        assert_eq!(socket.next_content().await, format!("missed {round}"));
    }
    socket.send(json!(["CLOSE", "feed"])).await;
    assert_eq!(
        socket.ask(json!(["COUNT", "all", { "#p": [me] }])).await,
        json!(["COUNT", "all", { "count": 8 }])
    );
    say_live(&world, GENERAL, "after the end", &[&["p", &me]]);
    assert_eq!(
        socket.ask(json!(["COUNT", "all", { "#p": [me] }])).await,
        json!(["COUNT", "all", { "count": 9 }])
    );
}

#[tokio::test]
async fn a_burst_reaches_a_client_whole_and_once() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let mut socket = guest.socket().await;
    socket.subscribe("chat", json!({ "#h": [GENERAL] })).await;
    let mut unseen: BTreeSet<String> = (0..200).map(|n| n.to_string()).collect();
    unseen.iter().for_each(|text| _ = say_live(&world, GENERAL, text, &[]));
    while !unseen.is_empty() {
        assert!(unseen.remove(&socket.next_content().await));
    }
}

#[tokio::test]
async fn subscriptions_are_bounded_and_a_closed_socket_frees_them() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (mut first, mut second, filter) =
        (guest.socket().await, guest.socket().await, json!({ "#h": [GENERAL], "limit": 0 }));
    for name in 0..256 {
        assert_eq!(first.subscribe(&name.to_string(), filter.clone()).await.1[0], "EOSE");
    }
    for socket in [&mut first, &mut second] {
        assert_eq!(code_in(&socket.subscribe("more", filter.clone()).await.1[2]), "overloaded");
    }
    drop(first);
    eventually("the places are free", async || {
        second.subscribe("more", filter.clone()).await.1[0] == "EOSE"
    })
    .await;
    let huge = json!(["REQ", "big", { "search": "x".repeat(2 << 20) }]).to_string();
    let _ = futures_util::SinkExt::send(&mut second.0, huge.into()).await;
    while second.next().await != Value::Null {}
}

#[tokio::test]
async fn a_reload_that_takes_the_channel_away_ends_its_subscription() {
    let world = world().await;
    let (sidecar, guest) = Guest::enter(&world).await;
    let mut socket = guest.socket().await;
    socket.subscribe("chat", json!({ "#h": [GENERAL] })).await;
    assert_eq!(sidecar.reload().await, "applied");
    say_live(&world, GENERAL, "seen", &[]);
    assert_eq!(socket.next_content().await, "seen");
    world.edit_policy("{channel}", OTHER);
    assert_eq!(sidecar.reload().await, "applied");
    say_live(&world, GENERAL, "unseen", &[]);
    assert_eq!(code_in(&socket.next().await[2]), "denied");
}

#[tokio::test]
async fn a_read_that_names_no_channel_pays_the_rate_of_the_one_that_it_finds() {
    let world = world().await;
    world.edit_policy("name = \"chat\"", "rate = '2/day'");
    world.append_to_policy(&format!("[[roles.assistant.allow]]\ntarget = 'buzz'\ntools = ['get_thread', 'get_messages']\nchannels = ['{OTHER}']"));
    let (_sidecar, guest) = Guest::enter(&world).await;
    let id = world.message_in(GENERAL);
    let filters = [json!([{ "ids": [id] }]), json!([{ "kinds": [7], "#e": [id] }])];
    for status in [200, 429] {
        for filters in &filters {
            assert_eq!(guest.post("/query", filters).await.status, status, "{filters}");
        }
    }
}

#[tokio::test]
async fn a_busy_channel_is_followed_across_a_reconnect_in_pages() {
    let world = world().await;
    // On a busy machine, a debug build needs longer than the default to page through all this.
    world.set("buzz", "timeout = '1h'");
    let (sidecar, guest) = Guest::enter(&world).await;
    // No second has more than can be read at once, however fast this machine signs.
    let fill = |name: &str, count: u64, size| {
        let (now, per_second) = (unix_now(), if size == 0 { 120 } else { 10 });
        let text = |number| format!("{name} {number} {}", "x".repeat(size));
        (0..count)
            .map(|number| {
                world.store_at(
                    now - number / per_second,
                    &world.owner,
                    9,
                    &text(number),
                    &[&["h", GENERAL]],
                )
            })
            .collect::<BTreeSet<_>>()
    };
    fill("old", 1_010, 0);
    fill("large", 100, 90_000);
    let mut socket = guest.socket().await;
    assert_eq!(socket.subscribe("chat", json!({ "#h": [GENERAL], "limit": 0 })).await.1[0], "EOSE");
    world.relay.go_down();
    sidecar.until_connected(false).await;
    let mut missed = fill("missed", 600, 0);
    world.relay.come_back();
    while !missed.is_empty() {
        let frame = socket.next().await;
        assert!(missed.remove(frame[2]["id"].as_str().unwrap_or_else(|| panic!("{frame}"))));
    }
}

#[tokio::test]
async fn over_a_hundred_channels_must_be_named_and_a_subscription_to_them_can_be_replaced() {
    let world = world().await;
    let channels: Vec<String> =
        (0..130).map(|number| format!("00000000-0000-4000-8000-{number:012}")).collect();
    channels.iter().for_each(|id| _ = world.store(&world.owner, 9007, "", &[&["h", id]]));
    world.edit_policy(r#"["{channel}"]"#, &json!(channels).to_string());
    let (_sidecar, guest) = Guest::enter(&world).await;
    assert_eq!(refusal(&guest.post("/count", &json!([{}])).await).1, "too_large");
    let mut socket = guest.socket().await;
    // Two of these do not fit together, so each must wait for the places of the one before.
    for round in 0..12 {
        if round % 3 == 2 {
            socket.send(json!(["CLOSE", "all"])).await;
        }
        let (_, last) = socket.subscribe("all", json!({ "#h": channels })).await;
        assert_eq!(last, json!(["EOSE", "all"]));
    }
}

//! Nostr clients that we did not write, with only the stand-in key.

use nostr_sdk::prelude::{
    Alphabet, Client, EventBuilder, Filter, Keys, Kind, RelayPoolNotification, SingleLetterTag, Tag,
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Guest, say_live, world};
use crate::support::peers::PEERS;
use crate::support::{GENERAL, PATIENCE, World, ended, eventually, finish, in_time};

fn mention(world: &World) -> String {
    say_live(world, GENERAL, "@Scout are you there?", &[&["p", &world.agent.public_key().to_hex()]])
}

fn assert_answered_in_its_thread(world: &World, mention: &str) {
    let posts = world.posts();
    let [answer, afterthought] = ["an answer", "an afterthought"]
        .map(|text| posts.iter().find(|post| post.content == text).unwrap());
    let (owner, auth) = (json!(["p", world.owner.public_key()]), world.stored_tag());
    assert_eq!(
        json!(answer.tags),
        json!([["h", GENERAL], ["e", mention, "", "reply"], owner, auth])
    );
    let thread = json!([
        ["h", GENERAL],
        ["e", mention, "", "root"],
        ["e", answer.id, "", "reply"],
        owner,
        auth
    ]);
    assert_eq!((json!(afterthought.tags), posts.len()), (thread, 2));
}

#[tokio::test]
async fn nostr_sdk_sees_a_mention_replies_and_replies_to_its_own_reply() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (client, url) = (
        Client::new(Keys::parse(&guest.keys.secret_key().to_secret_hex()).unwrap()),
        guest.url("ws", ""),
    );
    let mut notifications = client.notifications();
    client.add_relay(&url).await.unwrap();
    client.try_connect_relay(&url, PATIENCE).await.unwrap();
    let filter = Filter::new()
        .kind(Kind::from(9))
        .custom_tag(SingleLetterTag::lowercase(Alphabet::H), GENERAL);
    client.subscribe(filter, None).await.unwrap();
    eventually("it has subscribed", async || !world.relay.received("REQ").is_empty()).await;

    let sent = mention(&world);
    let seen = loop {
        if let RelayPoolNotification::Event { event, .. } =
            in_time(notifications.recv()).await.unwrap()
        {
            break event;
        }
    };
    let mut parent = seen.id;
    for content in ["an answer", "an afterthought"] {
        let tags = [
            &["h", GENERAL][..],
            &["e", &parent.to_hex(), "", "reply"],
            &["p", &seen.pubkey.to_hex()],
        ]
        .map(|tag| Tag::parse(tag.to_vec()).unwrap());
        let output = client
            .send_event_builder(EventBuilder::new(Kind::from(9), content).tags(tags))
            .await
            .unwrap();
        assert!(output.failed.is_empty(), "{output:?}");
        parent = output.val;
    }
    client.shutdown().await;
    assert_answered_in_its_thread(&world, &sent);
}

#[tokio::test]
#[ignore = "needs Node 22 and the packages of tests/peers"]
async fn nostr_tools_sees_a_mention_replies_and_replies_to_its_own_reply() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let arguments = [&format!("{PEERS}/nostr.mjs"), &guest.url("ws", ""), "stand-in.json", GENERAL];
    let mut bot = world.command("node", &arguments).spawn().unwrap();
    let mut lines = BufReader::new(bot.stdout.take().unwrap()).lines();
    let subscribed = in_time(lines.next_line()).await.unwrap();
    let sent = mention(&world);
    ended(bot).await.success();
    assert_eq!(subscribed, Some(guest.key()));
    assert_answered_in_its_thread(&world, &sent);
}

/// The frames are those in the source of Hermes's adapter, which is not run here.
#[tokio::test]
async fn the_shipped_policy_serves_what_hermes_asks_for_and_reports_its_activity() {
    let world = World::new().await;
    let policy = include_str!("../../../config/hermes.toml")
        .replace("wss://buzz.example", &world.relay.url)
        .replace("/run/credentials/keystile.service/", "")
        .replace("/run/keystile/", "")
        .replace(":7450", ":0")
        .replace(":7451", ":0");
    world.write("keystile.toml", policy + "[log]\nformat = 'json'");
    assert_eq!(finish(&mut world.keystile(&["check"])).await.stderr, "");
    world.store(&world.agent, 0, "{}", &[]);
    let (sidecar, guest) = Guest::enter(&world).await;

    let profile = guest
        .post("/query", &json!([{ "authors": [guest.key()], "kinds": [0], "limit": 1 }]))
        .await
        .json;
    let (me, mut socket) = (&profile[0]["pubkey"], guest.socket().await);
    for (name, filter) in [
        ("chat", json!({ "kinds": [9], "#h": [GENERAL], "since": 1 })),
        ("members", json!({ "kinds": [44100], "#p": [me] })),
    ] {
        assert_eq!(socket.subscribe(name, filter).await.1, json!(["EOSE", name]));
    }
    let sent = mention(&world);
    assert_eq!(socket.next().await[2]["tags"][1], json!(["p", me]));
    assert_eq!(guest.publish(7, "👀", &[&["e", &sent]]).await.json["accepted"], true);
    assert_eq!(
        guest.publish(9, "here", &[&["h", GENERAL], &["e", &sent, "", "reply"]]).await.json["accepted"],
        true
    );
    let started = json!({ "phase": "turn_started", "turn": "t", "channel": GENERAL }).to_string();
    assert_eq!(sidecar.agent.http("POST", "/v1/activity", &[], &started).await.status, 202);
    eventually("a frame is sent", async || {
        world.relay.received("EVENT").iter().any(|event| event["kind"] == 24200)
    })
    .await;
}

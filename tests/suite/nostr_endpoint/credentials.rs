//! The stand-in key, and the proofs that a client holds it.

use keystile::os::net::connect_tcp;
use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use serde_json::{Value, json};
use tokio_tungstenite::client_async;

use super::{Guest, Socket, code_in, refusal, sign_tags, world};
use crate::support::client::code;
use crate::support::{GENERAL, OTHER, World, eventually, finish, sign, sign_at, unix_now};

#[tokio::test]
async fn the_endpoint_is_off_unless_the_policy_enables_it() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let stranger = Guest { keys: world.agent.clone(), address: sidecar.agent.address.clone() };
    assert_eq!(sidecar.agent.http("GET", "/", &[], "").await.refusal(), (404, "not_found"));
    assert_eq!(
        stranger.post("/events", &json!(stranger.message("hello"))).await.refusal(),
        (404, "not_found")
    );
    sidecar.stop().await;

    world.set("sessions.agent", "stand_in_key_file = 'stand-in.json'");
    let printed = finish(&mut world.run(&["sh", "-c", "env; ls"])).await.success();
    assert!(!printed.contains("stand-in") && !printed.contains("nsec1"), "{printed}");
    world.assert_nothing_sent();
}

#[tokio::test]
async fn it_describes_itself_and_keeps_web_pages_out() {
    let world = world().await;
    let (sidecar, _) = Guest::enter(&world).await;
    let information =
        sidecar.agent.http("GET", "/", &[("accept", "application/nostr+json")], "").await;
    assert_eq!(information.headers["content-type"], "application/nostr+json");
    assert_eq!(information.json["limitation"]["auth_required"], true);
    for header in [("origin", "https://page.example"), ("host", "rebound.example")] {
        assert_eq!(refusal(&sidecar.agent.http("GET", "/", &[header], "").await), (400, "denied"));
    }
    // A token is no credential here.
    assert_eq!(
        refusal(&sidecar.agent.http("POST", "/query", &[], "[{}]").await),
        (401, "unauthenticated")
    );
}

#[tokio::test]
async fn every_part_of_a_requests_proof_is_checked() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let body = json!(guest.message("hello")).to_string();
    let tags = guest.proof_tags("/events", &body);
    let with = |place: usize, value: &str| {
        let mut tags = tags.clone();
        tags[place][1] = value.into();
        sign_tags(&guest.keys, 27235, "", &tags)
    };
    let dated = |second| {
        let words = tags.each_ref().map(|[name, value]| [name.as_str(), value]);
        sign_at(second, &guest.keys, 27235, "", &words.each_ref().map(|tag| &tag[..]))
    };
    let mut forged = sign_tags(&world.owner, 27235, "", &tags);
    forged.pubkey = guest.keys.public_key();
    for (wrong, proof) in [
        ("route", with(0, &guest.url("http", "/query"))),
        ("host", with(0, &format!("{}/events", world.relay.url.replace("ws", "http")))),
        ("method", with(1, "GET")),
        ("payload", with(2, &"ab".repeat(32))),
        ("no payload", sign_tags(&guest.keys, 27235, "", &tags[..2])),
        ("two URLs", sign_tags(&guest.keys, 27235, "", &[&tags[..], &tags[..1]].concat())),
        ("kind", sign_tags(&guest.keys, 22242, "", &tags)),
        ("old", dated(unix_now() - 120)),
        ("early", dated(unix_now() + 120)),
        ("key", sign_tags(&Keys::generate(), 27235, "", &tags)),
        ("the real key", sign_tags(&world.agent, 27235, "", &tags)),
        ("signature", forged),
    ] {
        assert_eq!(
            refusal(&guest.post_with(&proof, "/events", &body).await),
            (401, "unauthenticated"),
            "{wrong}"
        );
    }
    world.assert_nothing_sent();

    let proof = sign_tags(&guest.keys, 27235, "", &tags);
    assert_eq!(guest.post_with(&proof, "/events", &body).await.json["accepted"], true);
    assert!(guest.post_with(&proof, "/events", &body).await.text.contains("used before"));
}

#[tokio::test]
async fn a_socket_does_nothing_until_it_has_answered_its_own_challenge() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (mut socket, others) = guest.knock().await;
    let early = socket.ask(json!(["EVENT", guest.message("hello")])).await;
    assert!(early[3].as_str().unwrap().starts_with("auth-required:"), "{early}");
    assert_eq!(
        code_in(&socket.ask(json!(["REQ", "r", { "#h": [GENERAL] }])).await[2]),
        "unauthenticated"
    );

    let url = guest.url("ws", "/");
    for (keys, relay, challenge) in [
        (&guest.keys, &url, Some(&others)),
        (&guest.keys, &world.relay.url, None),
        (&world.owner, &url, None),
    ] {
        let (mut socket, own) = guest.knock().await;
        let answer =
            sign(keys, 22242, "", &[&["relay", relay], &["challenge", challenge.unwrap_or(&own)]]);
        assert_eq!(code_in(&socket.ask(json!(["AUTH", answer])).await[3]), "unauthenticated");
        assert_eq!(socket.next().await, Value::Null);
    }
    world.assert_nothing_sent();
    assert_eq!(world.relay.received("REQ"), [] as [Value; 0]);
}

#[tokio::test]
async fn the_key_outlives_the_token_and_is_refused_once_the_session_ends() {
    let world = world().await;
    world.edit_policy("ttl = \"8h\"", "ttl = \"2s\"");
    let (sidecar, guest) = Guest::enter(&world).await;
    assert_eq!(world.mode("stand-in.json"), 0o640);
    let mut socket = guest.socket().await;
    assert_eq!(
        socket.subscribe("chat", json!({ "#h": [GENERAL] })).await.1,
        json!(["EOSE", "chat"])
    );
    eventually("the first token has expired", async || sidecar.agent.session().await.status == 401)
        .await;
    assert_eq!(guest.publish(9, "still here", &[&["h", GENERAL]]).await.json["accepted"], true);
    assert_eq!(socket.next_content().await, "still here");

    sidecar.agent.with_token(&world.read("token")).http("DELETE", "/v1/session", &[], "").await;
    assert_eq!(socket.next().await, json!(["CLOSED", "chat", "error: the session has ended"]));
    assert_eq!(socket.next().await, Value::Null);
    assert_eq!(
        refusal(&guest.publish(9, "too late", &[&["h", GENERAL]]).await),
        (401, "session_expired")
    );
    eventually("the relay is told", async || {
        world.relay.received("CLOSE").len() == world.relay.received("REQ").len()
    })
    .await;

    let log = sidecar.stop().await + &world.read("audit.jsonl");
    let secret = guest.keys.secret_key();
    assert!(!log.contains(&secret.to_bech32().unwrap()) && !log.contains(&secret.to_secret_hex()));
    assert!(!world.path("stand-in.json").exists());
    world.set("sessions.agent", "generation = 1");
    let (_restarted, next) = Guest::enter(&world).await;
    let stale = Guest { keys: guest.keys, address: next.address };
    assert_eq!(
        refusal(&stale.publish(9, "too late", &[&["h", GENERAL]]).await),
        (401, "unauthenticated")
    );
    assert_eq!(world.posts().len(), 1);
}

#[tokio::test]
async fn an_entry_keeps_its_key_across_a_kill_and_a_resent_event_is_posted_once() {
    let world = world().await;
    world.keep_state();
    let (mut sidecar, guest) = Guest::enter(&world).await;
    let event = json!(guest.message("once"));
    let first = guest.post("/events", &event).await.json;
    assert_eq!(first["accepted"], true);
    sidecar.child.kill().await.unwrap();

    let (sidecar, next) = Guest::enter(&world).await;
    let same = Guest { keys: guest.keys, address: next.address };
    assert_eq!(same.post("/events", &event).await.json["event_id"], first["event_id"]);
    assert_eq!(world.relay.received("EVENT").len(), 1);
    sidecar.stop().await;

    world.edit_policy("state = 'state'", "");
    assert_eq!(Guest::enter(&world).await.1.key(), same.key());
}

#[tokio::test]
async fn the_key_changes_with_the_entrys_authority_and_with_nothing_else() {
    let world = World::as_recorded().await;
    super::enable_endpoint(&world);
    let (sidecar, guest) = Guest::enter(&world).await;
    let key_in_file = || {
        let file: Value = serde_json::from_str(&world.read("stand-in.json")).unwrap();
        Keys::parse(file["nsec"].as_str().unwrap()).unwrap().secret_key().to_secret_hex()
    };
    // It is what Python's `hmac` gives for HKDF-SHA256, and no release may change it.
    let (first, policy) = (key_in_file(), world.read("keystile.toml"));
    assert_eq!(first, "506bb20e965629decc3afdb872d598c0cc8924dbdf789e99a8e384fdf07579dd");
    for (from, to, stays) in [
        ("token_file = \"token\"", "token_file = 'token'\ngeneration = 1", false),
        ("sessions.agent", "sessions.renamed", false),
        ("assistant", "renamed", false),
        (GENERAL, OTHER, false),
        ("token_file = \"token\"", "token_file = 'moved'\ngeneration = '0'", true),
    ] {
        world.write("keystile.toml", policy.replace(from, to));
        assert_eq!(sidecar.reload().await, "applied");
        assert_eq!(key_in_file() == first, stays, "{to}");
        let found = guest.post("/count", &json!([{ "#h": [GENERAL] }])).await;
        assert_eq!(found.status == 401, !stays, "{to}: {}", found.text);
    }
    let agent = sidecar.agent.with_token(&world.read("moved"));
    assert_eq!(code(&agent.say(&first).await), "secret_in_content");
    world.assert_nothing_sent();

    world.edit_policy("generation = '0'", "generation = -1");
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "a whole number");
}

#[tokio::test]
async fn revoking_an_entrys_session_says_how_to_be_rid_of_its_key() {
    let world = world().await;
    let _sidecar = world.serve().await;
    let revoke = async || {
        let id = world.audit().pop().unwrap()["session"].as_str().unwrap().to_owned();
        let ended = finish(&mut world.keystile(&["session", "revoke", &id])).await;
        assert_eq!(ended.stdout, format!("revoked {id}\n"));
        ended.stderr
    };
    assert!(revoke().await.contains("raise `generation` under [sessions.agent]"));
    world.mint(&[]).await;
    assert_eq!(revoke().await, "");
}

#[tokio::test]
async fn a_file_that_may_hold_a_real_key_is_never_written_over() {
    let world = world().await;
    let real = json!({ "nsec": world.owner.secret_key().to_bech32().unwrap() }).to_string();
    world.write("stand-in.json", &real);
    finish(&mut world.keystile(&["serve"])).await.assert_failed(1, "remove it first");
    assert_eq!(world.read("stand-in.json"), real);
    world.edit_policy("'stand-in.json'", "'agent.key'");
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "agent.key");
}

#[tokio::test]
async fn the_stand_in_is_a_stranger_at_the_relay() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    assert_ne!(guest.keys.public_key(), world.agent.public_key());
    assert!(!world.read("stand-in.json").contains(world.stored_tag()[3].as_str().unwrap()));

    let stream = connect_tcp(("127.0.0.1", world.relay.port)).await.unwrap();
    let mut socket = Socket(client_async(world.relay.url.as_str(), stream).await.unwrap().0);
    let first = socket.next().await;
    let tags: [&[&str]; 2] =
        [&["relay", &world.relay.url], &["challenge", first[1].as_str().unwrap()]];
    let answer = socket.ask(json!(["AUTH", sign(&guest.keys, 22242, "", &tags)])).await;
    assert!(answer[2] == false && answer.to_string().contains("not a relay member"), "{answer}");
}

//! The WebSocket to the relay.

use serde_json::json;

use crate::support::client::code;
use crate::support::relay::{Auth, TestRelay};
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, World, eventually};

#[tokio::test]
async fn auth_names_the_relay_and_carries_the_owner_tag_on_every_socket() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    for round in 1..=2 {
        sidecar.agent.post(json!({ "content": "in" })).await;
        let auth = world.relay.received("AUTH");
        assert_eq!(auth.len(), round);
        let tags = &auth[round - 1]["tags"];
        assert_eq!(tags[0], json!(["relay", world.relay.url]));
        assert_eq!(tags[2].to_string(), world.read("owner.tag"));
        world.relay.go_down();
        sidecar.until_connected(false).await;
        world.relay.come_back();
    }
    assert_eq!(world.relay.received("EVENT").len(), 2, "an event went out before AUTH");
}

#[tokio::test]
async fn a_refused_sign_in_is_reported_with_its_remedy() {
    let world = World::new().await;
    world.edit_policy("auth_tag =", "# auth_tag =");
    let sidecar = world.serve().await;
    let result = sidecar.agent.say("let me in").await;
    assert_eq!(code(&result), "relay_rejected");
    assert!(result.to_string().contains("auth_tag"), "{result}");
    sidecar.until_logged("not a relay member").await;
    world.assert_nothing_sent();

    world.relay.with(|script| script.buzz.admit_only([world.agent.public_key()]));
    eventually("it is let in", async || sidecar.agent.say("again").await["accepted"] == true).await;
}

#[tokio::test]
async fn a_relay_that_never_asks_for_auth_works() {
    let world = World::new().await;
    world.relay.with(|script| script.auth = Auth::Never(world.agent.public_key()));
    world.serve().await.agent.post(json!({ "content": "hello" })).await;
    assert_eq!((world.posts().len(), world.relay.received("AUTH").len()), (1, 0));
}

#[tokio::test]
async fn a_relay_that_asks_late_works_on_the_same_socket() {
    for starts_with_look_up in [false, true] {
        let world = World::new().await;
        world.relay.with(|script| script.auth = Auth::Late);
        let sidecar = world.serve().await;
        let parent = starts_with_look_up.then(|| world.message_in(GENERAL));
        sidecar.agent.post(json!({ "content": "hello", "reply_to": parent })).await;
        assert_eq!((world.posts().len(), world.relay.connections()), (1, 1));
        assert_eq!(sidecar.metric("relay_connections_total").await, Some(2.0));
    }
}

#[tokio::test]
async fn a_relay_that_demands_auth_and_never_challenges_is_a_rejection() {
    let world = World::new().await;
    world.set("buzz", "timeout = '4s'");
    world.relay.with(|script| script.auth = Auth::Withheld);
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    assert_eq!(code(&sidecar.agent.say("hello").await), "relay_rejected");
    assert_eq!((world.relay.received("EVENT").len(), world.posts().len()), (1, 0));
}

#[tokio::test]
async fn serve_is_ready_while_the_relay_is_down_and_a_call_waits_for_it() {
    let world = World::new().await;
    world.relay.go_down();
    let sidecar = world.serve().await;
    sidecar.until_logged("no connection to the relay").await;
    assert_eq!(sidecar.admin_get("/readyz").await.status, 200);
    assert_eq!(sidecar.metric("relay_connected").await, Some(0.0));

    let recover = async {
        eventually("the call is allowed", async || world.audit().len() == 2).await;
        world.relay.come_back();
    };
    tokio::join!(sidecar.agent.post(json!({ "content": "patient" })), recover);
    assert_eq!(world.posts().len(), 1);
}

#[tokio::test]
async fn a_silent_socket_is_found_by_ping_and_replaced() {
    let world = World::new().await;
    world.set("buzz", "ping_interval = '200ms'");
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    world.relay.freeze();
    sidecar.until_logged("did not answer a ping").await;
    eventually("it reconnects", async || world.relay.connections() >= 2).await;
}

#[tokio::test]
async fn a_call_outlives_a_socket_that_went_silent() {
    let world = World::new().await;
    world.set("buzz", "ping_interval = '1h'");
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    world.relay.freeze();
    sidecar.agent.post(json!({ "content": "through" })).await;
    assert_eq!((world.posts().len(), world.relay.connections()), (1, 2));
}

#[tokio::test]
async fn the_largest_frame_is_the_relays_limit_to_the_byte() {
    for (advertised, limit) in [(false, 65_536), (true, 4_000), (true, 200_000)] {
        let world = World::new().await;
        world
            .relay
            .with(|script| (script.has_information, script.buzz.max_frame) = (advertised, limit));
        let sidecar = world.serve().await;
        let last_frame = || world.relay.with(|script| script.frames.last().unwrap().1.len());
        sidecar.agent.post(json!({ "content": "x" })).await;
        let room = limit - last_frame() + 1;

        sidecar.agent.post(json!({ "content": "x".repeat(room) })).await;
        assert_eq!(last_frame(), limit);
        assert_eq!(code(&sidecar.agent.say(&"x".repeat(room + 1)).await), "content_too_large");
        assert_eq!((world.relay.received("EVENT").len(), world.relay.connections()), (2, 1));
    }
}

#[tokio::test]
async fn junk_from_the_relay_is_ignored_and_a_long_challenge_is_not_signed() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    let stray_ok = json!(["OK", "ab".repeat(32), true, ""]);
    for junk in [
        json!({}),
        json!([]),
        json!(["OK"]),
        json!(["EOSE", 1]),
        json!(["EVENT", "s", {}]),
        stray_ok,
    ] {
        world.relay.push(junk);
    }
    sidecar.agent.post(json!({ "content": "unmoved" })).await;
    assert_eq!(world.relay.connections(), 1);

    world.relay.push(json!(["AUTH", format!("{:.513}", "sign this ".repeat(100))]));
    sidecar.until_logged("too long a challenge").await;
    assert!(!json!(world.relay.received("AUTH")).to_string().contains("sign this"));
}

/// A `wss://buzz.test` relay, reached through `connect_to`, with a certificate for `name`.
async fn tls_world(name: &str) -> World {
    let (acceptor, certificate) = crate::support::tls::issue(name);
    let world = World::on(TestRelay::start(Some(("buzz.test", acceptor))).await);
    world.write("roots.pem", certificate);
    world.edit_policy("wss://buzz.test", "https://buzz.test/");
    world.set("buzz", &format!("connect_to = '127.0.0.1:{}'", world.relay.port));
    world
}

async fn serve_trusting_own_roots(world: &World) -> Sidecar {
    Sidecar::start(world, world.keystile(&["serve"]).env("SSL_CERT_FILE", "roots.pem")).await
}

#[tokio::test]
async fn wss_dials_connect_to_under_the_relays_own_name() {
    let world = tls_world("buzz.test").await;
    serve_trusting_own_roots(&world).await.agent.post(json!({ "content": "over TLS" })).await;
    assert_eq!(world.relay.received("AUTH")[0]["tags"][0], json!(["relay", "wss://buzz.test"]));
}

#[tokio::test]
async fn a_certificate_for_another_name_or_from_another_root_is_refused() {
    let (misnamed, untrusted) = (tls_world("other.test").await, tls_world("buzz.test").await);
    untrusted.write("roots.pem", misnamed.read("roots.pem"));
    for world in [misnamed, untrusted] {
        serve_trusting_own_roots(&world).await.until_logged("invalid peer certificate").await;
        assert_eq!(world.relay.connections(), 0);
    }
}

#[tokio::test]
async fn an_outage_does_not_shrink_a_known_frame_limit() {
    let world = World::new().await;
    world.set("buzz", "timeout = '2s'");
    world.relay.with(|script| script.buzz.max_frame = 200_000);
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    world.relay.go_down();
    for _ in 0..2 {
        assert_eq!(code(&sidecar.agent.say(&"x".repeat(100_000)).await), "relay_unavailable");
    }
}

#[tokio::test]
async fn a_relay_that_wants_a_federated_identity_is_named_and_gets_the_header_afresh() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let (world, listener) =
        (World::new().await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    world.edit_policy(&world.relay.url, &format!("ws://{}", listener.local_addr().unwrap()));
    world.set("buzz", "headers = { Nostr-Federated-Identity = { file = 'identity' } }");
    world.write("identity", "Bearer first-identity\n");
    let heard = std::sync::Arc::new(std::sync::Mutex::new(String::new()));
    let log = heard.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.is_ok_and(|size| size > 2) {}
            let status = if head.contains("nostr+json") { 200 } else { 401 };
            let body = r#"{"limitation":{"federated_identity":true}}"#;
            *log.lock().unwrap() += &head;
            let answer =
                format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    });
    let sidecar = world.serve().await;
    let answer = sidecar.agent.say("a").await;
    assert!(answer.to_string().contains("Nostr-Federated-Identity"), "{answer}");
    world.write("identity", "Bearer second-identity");
    crate::support::eventually("it dials with the new one", async || {
        heard.lock().unwrap().contains(": Bearer second-identity")
    })
    .await;
    assert!(heard.lock().unwrap().contains(": Bearer first-identity\r\n"));
    assert!(!sidecar.stop().await.contains("first-identity"));
}

//! Sockets that are too many, or send too much.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use futures_util::{FutureExt, SinkExt};
use keystile::os::net::connect;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message;

use super::{Guest, code_in, sign_tags, world};
use crate::bounds::nested;
use crate::support::{GENERAL, World, in_time, sign};

#[tokio::test]
async fn sockets_that_never_sign_in_make_way_for_one_that_does() {
    let world = world().await;
    world.set("limits", "max_connections = 8");
    let (_sidecar, guest) = Guest::enter(&world).await;
    let (mut early, mut strangers) = (guest.socket().await, Vec::new());
    for _ in 0..32 {
        strangers.push(guest.knock().await.0);
    }
    for socket in [&mut guest.socket().await, &mut early] {
        assert_eq!(socket.ask(json!(["EVENT", guest.message("hello")])).await[2], true);
    }
    // Any later, the time limit for signing in could have closed it.
    let closed = tokio::time::timeout(std::time::Duration::from_secs(5), strangers[0].next());
    assert_eq!(closed.await, Ok(Value::Null));
}

#[tokio::test]
async fn one_session_gets_half_of_the_sockets() {
    let world = world().await;
    world.set("limits", "max_connections = 8");
    let (_sidecar, guest) = Guest::enter(&world).await;
    let _four = join_all([(); 4].map(|()| guest.socket())).await;
    let (mut fifth, challenge) = guest.knock().await;
    let proof = sign(
        &guest.keys,
        22242,
        "",
        &[&["relay", &guest.url("ws", "")], &["challenge", &challenge]],
    );
    assert_eq!(code_in(&fifth.ask(json!(["AUTH", proof])).await[3]), "overloaded");
}

#[tokio::test]
async fn a_large_frame_is_not_read_before_sign_in_and_one_of_small_objects_is_refused_after() {
    let world = world().await;
    let (_sidecar, guest) = Guest::enter(&world).await;
    let frame = || Message::text(format!(r#"["REQ","r",{}]"#, nested()));
    let (mut stranger, _) = guest.knock().await;
    let _ = stranger.0.send(frame()).now_or_never();

    let mut socket = guest.socket().await;
    socket.0.send(frame()).await.unwrap();
    assert_eq!(code_in(&socket.next().await[1]), "too_large");
    assert_eq!(stranger.next().await, Value::Null);
    assert_eq!(world.relay.received("REQ"), [] as [Value; 0]);
}

/// Its channel holds more than the kernel buffers for a client that does not read.
async fn full_world(limits: &str) -> (World, Value) {
    let world = world().await;
    world.set("limits", &format!("read_timeout = '1h'\n{limits}"));
    world.set("buzz", "timeout = '2m'");
    for number in 0..120 {
        let content = format!("{number} {}", "word ".repeat(12_000));
        world.store(&world.owner, 9, &content, &[&["h", GENERAL]]);
    }
    (world, json!({ "kinds": [9], "#h": [GENERAL], "limit": 120 }))
}

#[tokio::test]
async fn a_socket_that_does_not_read_is_cut_off_when_its_memory_is_needed() {
    let (world, filter) = full_world("max_buffered = '1MiB'").await;
    let (sidecar, guest) = Guest::enter(&world).await;
    let mut deaf = guest.socket().await;
    assert_eq!(deaf.ask(json!(["REQ", "r", filter])).await[0], "EVENT");
    let page = sidecar.agent.call("get_messages", json!({ "limit": 4 })).await;
    assert_eq!(page["messages"].as_array().map(Vec::len), Some(4), "{:.300}", page.to_string());
}

#[tokio::test]
async fn an_unread_answer_to_a_query_counts_as_a_call() {
    let (world, filter) = full_world("max_calls = 1").await;
    let (sidecar, guest) = Guest::enter(&world).await;
    let body = json!([filter]).to_string();
    let proof = sign_tags(&guest.keys, 27235, "", &guest.proof_tags("/query", &body));
    let request = format!(
        "POST /query HTTP/1.1\r\nhost: {}\r\nauthorization: Nostr {}\r\ncontent-length: {}\r\n\r\n{body}",
        guest.address,
        STANDARD.encode(json!(proof).to_string()),
        body.len()
    );
    let (mut deaf, mut start) = (connect(&guest.address).await.unwrap(), [0; 12]);
    deaf.write_all(request.as_bytes()).await.unwrap();
    in_time(deaf.read_exact(&mut start)).await.unwrap();
    assert_eq!(&start, b"HTTP/1.1 200");
    assert_eq!(sidecar.agent.session().await.refusal(), (503, "overloaded"));
}

//! Sockets that are too many, or send too much.

use futures_util::future::join_all;
use futures_util::{FutureExt, SinkExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::{Guest, code_in, world};
use crate::bounds::nested;
use crate::support::sign;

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
    assert_eq!(strangers[0].next().await, Value::Null);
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

//! A client that follows many channels, at a relay with a quota.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Guest, Socket, say_live, world};
use crate::support::World;
use crate::support::relay::Quota;

/// Subscribes to each channel by itself and all at once, as Hermes does.
async fn follow(guest: &Guest, channels: &[String]) -> Socket {
    let mut socket = guest.socket().await;
    for channel in channels {
        socket
            .send(json!(["REQ", channel, { "kinds": [9], "#h": [channel], "#p": [guest.key()] }]))
            .await;
    }
    let mut open = 0;
    while open < channels.len() {
        let frame = socket.next().await;
        assert!(frame[0] == "EOSE" || frame[0] == "EVENT", "{frame}");
        open += usize::from(frame[0] == "EOSE");
    }
    socket
}

fn mention_in_each(world: &World, channels: &[String], text: &str) {
    let agent = world.agent.public_key().to_hex();
    channels.iter().for_each(|channel| drop(say_live(world, channel, text, &[&["p", &agent]])));
}

async fn assert_each_arrives(socket: &mut Socket, channels: &[String], text: &str) {
    let mut waiting = BTreeSet::from_iter(channels.iter().map(String::as_str));
    while !waiting.is_empty() {
        let frame = socket.next().await;
        assert!(
            frame[2]["content"] == text && waiting.remove(frame[1].as_str().unwrap()),
            "{frame}"
        );
    }
}

#[tokio::test]
async fn forty_channels_each_bring_their_mention_across_a_dropped_socket_and_a_restart() {
    let world = world().await;
    world.allow_every_channel();
    let channels = Vec::from_iter((0..40).map(|n| format!("00000000-0000-4000-8000-{n:012}")));
    channels.iter().for_each(|it| drop(world.store(&world.owner, 9007, "", &[&["h", it]])));
    world.relay.with(|script| script.quota = Some(Quota::default()));
    let (sidecar, guest) = Guest::enter(&world).await;
    let mut socket = follow(&guest, &channels).await;
    assert!(world.relay.received("REQ").len() <= 45);
    mention_in_each(&world, &channels, "first");
    assert_each_arrives(&mut socket, &channels, "first").await;

    world.relay.go_down();
    sidecar.until_connected(false).await;
    mention_in_each(&world, &channels, "while it was down");
    world.relay.with(|script| script.quota.as_mut().unwrap().use_up());
    world.relay.come_back();
    assert_each_arrives(&mut socket, &channels, "while it was down").await;
    assert!(world.relay.with(|script| script.quota.as_ref().unwrap().refused > 0));

    sidecar.stop().await;
    let (_sidecar, again) = Guest::enter(&world).await;
    let mut socket = follow(&Guest { keys: guest.keys, ..again }, &channels).await;
    mention_in_each(&world, &channels, "after the restart");
    assert_each_arrives(&mut socket, &channels, "after the restart").await;
}

//! A channel's canvas.

use serde_json::json;

use super::{last_sent, world};
use crate::support::client::code;
use crate::support::{GENERAL, unix_now};

#[tokio::test]
async fn a_write_needs_the_version_that_it_replaces_and_is_dated_after_it() {
    let world = world().await;
    let sidecar = world.serve().await;
    let get = async || sidecar.agent.call("get_canvas", json!({})).await;
    let set = async |text, version| {
        sidecar.agent.call("set_canvas", json!({ "content": text, "version": version })).await
    };
    assert_eq!(get().await, json!({ "content": "" }));
    let first = set("# Plan", json!(null)).await["version"].take();
    assert_eq!(last_sent(&world), json!([40100, "# Plan", [["h", GENERAL]]]));
    assert_eq!(get().await, json!({ "content": "# Plan", "version": first }));

    let theirs = world.store_at(unix_now() + 590, &world.owner, 40100, "Mine", &[&["h", GENERAL]]);
    for stale in [first, json!(null)] {
        assert_eq!(code(&set("lost", stale).await), "conflict");
    }
    assert_eq!(world.relay.received("EVENT").len(), 1);

    let written = set("Ours", json!(theirs)).await;
    assert_eq!(get().await, json!({ "content": "Ours", "version": written["version"] }));
    assert_eq!(set("Ours", json!(theirs)).await, written, "a repeat is no conflict");
    assert_eq!(world.relay.received("EVENT").len(), 2);
}

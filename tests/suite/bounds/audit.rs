//! The audit trail under floods, full disks and readers that stall.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::serve_after;
use crate::support::client::{Protocol, code};
use crate::support::{OTHER, World, eventually, finish, signal};

fn read_fifo(world: &World) -> File {
    let without_waiting = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    File::options()
        .read(true)
        .custom_flags(without_waiting)
        .open(world.path("audit.jsonl"))
        .unwrap()
}

#[tokio::test]
async fn a_flood_of_denials_is_summed_and_none_is_lost() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let denied = || sidecar.agent.send(json!({ "channel": OTHER, "content": "no" }));
    let (mut sent, is_summed) = (0, |line: &Value| line["count"].is_u64());
    while !world.audit().iter().any(is_summed) {
        assert!(
            join_all([(); 50].map(|()| denied()))
                .await
                .iter()
                .all(|answer| code(answer) == "denied")
        );
        sent += 50;
        assert!(sent < 100_000);
    }
    world.assert_nothing_sent();
    let id = sidecar.agent.post(json!({ "content": "yes" })).await;
    let neighbour = sidecar.agent.with_token(&world.mint(&[]).await);
    neighbour.mcp(Protocol::Handshake, "tools/call", json!({ "name": "other" })).await;
    assert_eq!(
        sidecar.metric(r#"decisions_total{decision="deny",target="buzz"}"#).await,
        Some(f64::from(sent + 1))
    );
    sidecar.stop().await;

    let lines = world.audit();
    let denials = || {
        lines.iter().filter(|line| line["decision"] == "deny" && line["action"] == "send_message")
    };
    assert_eq!(denials().map(|line| line["count"].as_u64().unwrap_or(1)).sum::<u64>(), sent as u64);
    assert!(denials().take(100).all(|line| !is_summed(line)) && denials().count() < sent as usize);
    assert!(lines.iter().any(|line| line["event_id"] == id && !is_summed(line)));
    assert!(lines.iter().any(|line| line["action"] == "unknown_tool" && !is_summed(line)));
}

#[tokio::test]
async fn a_fifo_with_no_reader_refuses_requests_and_blocks_nothing() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    std::fs::remove_file(world.path("audit.jsonl")).unwrap();
    finish(&mut world.command("mkfifo", &["audit.jsonl"])).await.success();
    signal(&sidecar.child, Signal::HUP);
    sidecar.until_logged("nothing reads that FIFO").await;
    assert_eq!(code(&sidecar.agent.say("unrecorded").await), "internal");
    world.assert_nothing_sent();

    let (mut reader, mut text) = (read_fifo(&world), String::new());
    let id = sidecar.agent.post(json!({ "content": "recorded" })).await;
    sidecar.stop().await;
    reader.read_to_string(&mut text).unwrap();
    assert!(text.contains(&id));
}

#[tokio::test]
async fn a_reader_that_stops_gets_requests_refused_and_then_every_line_whole() {
    let world = World::new().await;
    finish(&mut world.command("mkfifo", &["audit.jsonl"])).await.success();
    let mut reader = read_fifo(&world);
    #[cfg(target_os = "linux")]
    rustix::pipe::fcntl_setpipe_size(&reader, 4096).unwrap();
    let (sidecar, mut bytes) = (world.serve().await, Vec::new());
    eventually("a post is refused", async || {
        sidecar.agent.say("hello").await["error"]["code"] == "internal"
    })
    .await;
    let posts = world.posts().len();
    assert_eq!(sidecar.admin_get("/healthz").await.status, 200);

    let allowed = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .matches(r#""action":"send_message","decision":"allow""#)
            .count()
    };
    eventually("each post has its line", async || {
        let _ = reader.read_to_end(&mut bytes);
        allowed(&bytes) == posts && bytes.ends_with(b"\n")
    })
    .await;
    assert!(
        bytes
            .trim_ascii()
            .split(|byte| *byte == b'\n')
            .all(|line| serde_json::from_slice::<Value>(line).is_ok())
    );
}

/// A limit on the file's size stands for a full disk.
#[tokio::test]
async fn a_line_that_does_not_fit_the_disk_is_absent() {
    let world = World::new().await;
    let sidecar = serve_after(&world, "trap '' XFSZ; ulimit -f 4").await;
    eventually("a post is refused", async || {
        sidecar.agent.say("hello").await["error"]["code"] == "internal"
    })
    .await;
    let lines = world.audit();
    assert!(world.read("audit.jsonl").ends_with("}\n"));
    assert_eq!(
        lines.iter().filter(|line| line["action"] == "send_message").count(),
        world.posts().len()
    );
}

#[tokio::test]
async fn a_line_is_never_joined_to_what_a_crash_left() {
    let world = World::new().await;
    world.write("audit.jsonl", r#"{"time":"#);
    world.serve().await.stop().await;
    let text = world.read("audit.jsonl");
    assert_eq!(text.lines().nth(1).unwrap().parse::<Value>().unwrap()["action"], "mint");
}

#[tokio::test]
async fn a_policy_that_has_become_a_fifo_blocks_no_request() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    std::fs::remove_file(world.path("keystile.toml")).unwrap();
    finish(&mut world.command("mkfifo", &["keystile.toml"])).await.success();
    assert_eq!(sidecar.reload().await, "refused");
    sidecar.agent.post(json!({ "content": "still here" })).await;
    sidecar.stop().await;
}

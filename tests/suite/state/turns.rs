//! A turn gets its end, whichever process has to send it.

use keystile::journal::Journal;
use serde_json::{Value, json};

use super::kill;
use crate::activity::{connected, world_with};
use crate::support::client::start_idle_agent;
use crate::support::{World, eventually, finish};

async fn world() -> World {
    let world = world_with("liveness = '20s'").await;
    world.keep_state();
    world
}

/// Reporting does not wait for the disk, so a test must. It reads copies of the journals.
async fn until_saved(world: &World, outcomes: &[Value]) {
    eventually(&format!("the journals hold {outcomes:?}"), async || {
        let mut saved = Vec::new();
        for path in world.journals() {
            let (folder, journal) = (tempfile::tempdir().unwrap(), Journal::default());
            let copied = std::fs::copy(path, folder.path().join("copy.redb"));
            if copied.is_err() || journal.open(folder.path(), "copy").is_err() {
                return false;
            }
            let parse = |text: &[u8]| serde_json::from_slice::<Value>(text).unwrap();
            saved.extend(journal.read("turn/").iter().map(|it| parse(&it.1)["outcome"].clone()));
        }
        saved == outcomes
    })
    .await;
}

#[tokio::test]
async fn a_turn_that_was_open_at_a_kill_gets_its_end_once() {
    let world = world().await;
    let mut sidecar = connected(&world).await;
    sidecar.agent.report("turn_started", json!({ "turn": "t", "session": "s" })).await;
    world.expect_story(&["started"]).await;
    until_saved(&world, &[Value::Null]).await;
    kill(&mut sidecar.child).await;

    let sidecar = world.serve().await;
    world.expect_story(&["started", "failed"]).await;
    let frames = world.frames();
    for member in ["turnId", "channelId", "sessionId", "startedAt"] {
        assert!(frames[0][member].is_string() && frames[0][member] == frames[1][member]);
    }
    assert!(frames[0]["timestamp"].as_str() < frames[1]["timestamp"].as_str());
    sidecar.stop().await;

    let sidecar = connected(&world).await;
    sidecar.agent.start("next").await;
    sidecar.stop().await;
    assert_eq!(world.story(), ["started", "failed", "started", "cancelled"]);
    until_saved(&world, &[]).await;
}

#[tokio::test]
async fn an_end_that_the_relay_never_confirmed_keeps_its_outcome() {
    let world = world().await;
    let mut sidecar = connected(&world).await;
    sidecar.agent.start("t").await;
    world.expect_story(&["started"]).await;
    world.relay.go_down();
    sidecar.until_connected(false).await;
    sidecar.agent.finish("t", "success").await;
    until_saved(&world, &[json!("success")]).await;
    kill(&mut sidecar.child).await;

    // A process that cannot reach the relay either leaves the end for the next.
    world.serve().await.stop().await;
    world.relay.come_back();
    let _sidecar = world.serve().await;
    world.expect_story(&["started", "success"]).await;
}

#[tokio::test]
async fn processes_that_share_the_folder_end_only_the_turns_of_those_that_died() {
    let world = world().await;
    let _served = world.serve().await;
    let mut runs = Vec::new();
    for count in 1..=3 {
        let (child, agent) = start_idle_agent(world.run(&[])).await;
        agent.start("t").await;
        world.expect_story(&vec!["started"; count]).await;
        runs.push((child, agent));
    }
    until_saved(&world, &[Value::Null, Value::Null, Value::Null]).await;
    kill(&mut runs[0].0).await;
    kill(&mut runs[2].0).await;

    let _next = start_idle_agent(world.run(&[])).await;
    world.expect_story(&["started", "started", "started", "failed", "failed"]).await;
    runs[1].1.finish("t", "success").await;
    world.expect_story(&["started", "started", "started", "failed", "failed", "success"]).await;
    let turns: Vec<Value> = world.frames().iter().map(|frame| frame["turnId"].clone()).collect();
    assert_eq!(turns[3..], [0, 2, 1].map(|started| turns[started].clone()));
}

#[tokio::test]
async fn a_damaged_journal_of_turns_is_named_and_left_alone_and_stops_no_agent() {
    let world = world().await;
    finish(&mut world.run(&["true"])).await.success();
    let path = world.journals().remove(0);
    std::fs::write(&path, "not a journal").unwrap();
    let ended = finish(&mut world.run(&["true"])).await;
    assert!(ended.stderr.contains(&format!("{} is damaged", path.display())), "{}", ended.stderr);
    ended.success();
    assert_eq!(std::fs::read(path).unwrap(), b"not a journal");
    world.assert_nothing_sent();
}

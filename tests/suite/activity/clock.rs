//! Stamps, when the sidecar's clock is set while it runs.

use std::time::{Duration, SystemTime};

use serde_json::json;

use super::desktop::{Desktop, Version};
use super::world_with;
use crate::support::sidecar::Sidecar;
use crate::support::{eventually, finish};

#[tokio::test]
#[ignore = "needs faketime"]
async fn after_a_step_an_hour_ahead_and_back_frames_carry_the_right_time() {
    let world = world_with("liveness = '20s'").await;
    let set_clock = |offset| {
        world.write("clock.new", offset);
        std::fs::rename(world.path("clock.new"), world.path("clock")).unwrap();
    };
    set_clock("+0");
    let mut locate = world.command("faketime", &["-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
    let mut serve = world.keystile(&["serve"]);
    serve.env("LD_PRELOAD", finish(&mut locate).await.success().trim());
    serve.env("FAKETIME_TIMESTAMP_FILE", world.path("clock"));
    serve.envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC"].map(|name| (name, "1")));
    let sidecar = Sidecar::start(&world, &mut serve).await;
    sidecar.until_connected(true).await;
    sidecar.agent.start("before").await;
    world.expect_story(&["started"]).await;

    set_clock("+1h");
    sidecar.agent.start("during").await;
    let refusals = async || sidecar.metric(r#"activity_refusals_total{reason="clock"}"#).await;
    eventually("the relay refuses that clock", async || refusals().await.is_some()).await;
    set_clock("+0");
    for turn in ["before", "during"] {
        sidecar.agent.report("turn_finished", json!({ "turn": turn, "outcome": "success" })).await;
    }
    world.expect_story(&["started", "success", "success"]).await;

    let mut desktop = Desktop::new(Version::June, false, 0);
    for frame in world.frames() {
        for member in ["timestamp", "startedAt"] {
            let time = humantime::parse_rfc3339(frame[member].as_str().unwrap()).unwrap();
            assert!(time < SystemTime::now() + Duration::from_secs(1), "{frame}");
        }
        desktop.receive(&(&frame).into(), 0);
    }
    assert!(desktop.badges(0).is_empty());
}

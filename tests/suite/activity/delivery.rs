//! Frames and a real socket that misbehaves.

use std::iter::repeat_n;

use serde_json::json;

use super::{connected, summary, world_with};
use crate::support::relay::{Auth, Fault};
use crate::support::{World, eventually};

async fn until_attempts(world: &World, count: usize) {
    eventually("the frames are sent", async || world.attempts().len() >= count).await;
}

#[tokio::test]
async fn a_terminal_refused_twice_is_retained_and_goes_on_the_next_socket() {
    let world = world_with("").await;
    let sidecar = connected(&world).await;
    sidecar.agent.start("t").await;
    world.expect_story(&["started"]).await;
    world.relay.on_events(repeat_n(Fault::Refuse("error: internal error"), 2));
    sidecar.agent.finish("t", "failed").await;
    let refusals = r#"activity_refusals_total{reason="relay_fault"}"#;
    eventually("both are refused", async || sidecar.metric(refusals).await == Some(2.0)).await;
    assert_eq!(sidecar.metric("activity_retained").await, Some(1.0));

    world.relay.go_down();
    world.relay.come_back();
    world.expect_story(&["started", "failed"]).await;
    eventually("it is let go", async || sidecar.metric("activity_retained").await == Some(0.0))
        .await;
    // Each copy is a new event around the same plaintext.
    let (attempts, events) = (world.attempts(), world.relay.received("EVENT"));
    assert_eq!(attempts[1..], [0; 3].map(|_| attempts[1].clone()));
    assert!(events[1]["content"] != events[2]["content"] && events[2]["id"] != events[3]["id"]);
}

#[tokio::test]
async fn an_unacknowledged_terminal_goes_once_on_each_of_two_sockets() {
    let world = world_with("").await;
    let sidecar = connected(&world).await;
    sidecar.agent.start("t").await;
    world.expect_story(&["started"]).await;
    world.relay.on_events([Fault::HangUp]);
    sidecar.agent.finish("t", "success").await;
    world.expect_story(&["started", "success"]).await;
    sidecar.stop().await;
    let sockets = world.relay.with(|script| script.frames.clone());
    let sockets: Vec<_> =
        sockets.iter().filter(|(_, text)| text.contains("EVENT")).map(|(id, _)| *id).collect();
    assert_eq!(sockets, [0, 0, 1]);
}

#[tokio::test]
async fn after_an_outage_the_owner_gets_only_ends_and_open_turns() {
    let world = world_with("liveness = '20s'").await;
    world.relay.go_down();
    let sidecar = world.serve().await;
    for turn in ["ended", "open"] {
        sidecar.agent.start(turn).await;
        sidecar.agent.start_tool(turn, "c", "stale").await;
    }
    sidecar.agent.finish("ended", "success").await;
    world.relay.come_back();
    world.expect_story(&["success", "started"]).await;
    assert_eq!(sidecar.metric(r#"activity_frames_total{outcome="dropped"}"#).await, Some(5.0));
}

#[tokio::test]
async fn a_relay_that_asks_for_auth_late_still_gets_the_start() {
    let world = world_with("").await;
    world.relay.with(|script| script.auth = Auth::Late);
    let sidecar = connected(&world).await;
    sidecar.agent.start("t").await;
    world.expect_story(&["started"]).await;
}

#[tokio::test]
async fn each_refusal_is_counted_and_its_cause_is_logged_once() {
    for (fault, reason, cause) in [
        (
            Fault::Refuse("restricted: observer frame is not authorized for this agent owner"),
            "not_owner",
            "auth_tag",
        ),
        (
            Fault::Refuse("invalid: observer frame timestamp outside ±5 minute freshness window"),
            "clock",
            "correct the clock",
        ),
        (
            Fault::NoticeOnly("rate-limited: quota exceeded; retry in 1s"),
            "quota",
            "activity.budget",
        ),
    ] {
        let world = world_with("liveness = '200ms'").await;
        let sidecar = connected(&world).await;
        world.relay.on_events(repeat_n(fault, 2));
        sidecar.agent.start("t").await;
        eventually("the start gets through", async || world.story().contains(&"started".into()))
            .await;
        assert_eq!(
            sidecar.metric(&format!(r#"activity_refusals_total{{reason="{reason}"}}"#)).await,
            Some(2.0)
        );
        assert_eq!(sidecar.metric(r#"activity_frames_total{outcome="refused"}"#).await, Some(2.0));
        assert_eq!(sidecar.stop().await.matches(cause).count(), 1, "{reason}");
    }
}

#[tokio::test]
async fn a_burst_of_tools_keeps_to_the_budget_and_chat_goes_on() {
    let world = world_with("budget = '10/h'\nliveness = '20s'").await;
    let sidecar = connected(&world).await;
    sidecar.agent.start("t").await;
    for call in (0..50).map(|n| n.to_string()) {
        sidecar.agent.start_tool("t", &call, "edit").await;
        sidecar
            .agent
            .report("tool_finished", json!({ "turn": "t", "call": call, "status": "completed" }))
            .await;
    }
    sidecar.agent.post(json!({ "content": "not starved" })).await;
    sidecar.agent.finish("t", "success").await;
    let rows = ["edit executing", "edit completed"].repeat(4);
    world.expect_story(&[&["started"], &rows[..], &["success"]].concat()).await;
    assert_eq!(sidecar.metric(r#"activity_frames_total{outcome="shed"}"#).await, Some(92.0));
}

/// The drain may last an hour here, so an exit at all shows that it did not wait for the relay.
#[tokio::test]
async fn reports_and_shutdown_do_not_wait_for_a_relay_that_is_down_or_stuck() {
    for is_down in [true, false] {
        let world = world_with("").await;
        world.set("limits", "drain = '1h'");
        let sidecar = connected(&world).await;
        if is_down {
            world.relay.go_down()
        } else {
            world.relay.freeze()
        }
        world.relay.with(|script| script.refuses_connections = true);
        for turn in (0..20).map(|n| n.to_string()) {
            sidecar.agent.start(&turn).await;
        }
        assert!(sidecar.stop().await.contains(r#""unconfirmed":20"#));
        world.assert_nothing_sent();
    }
}

#[tokio::test]
async fn a_missing_ok_is_counted_and_does_not_stop_the_turn() {
    let world = world_with("liveness = '20s'").await;
    let sidecar = connected(&world).await;
    world.relay.on_events([Fault::StoreSilently]);
    sidecar.agent.start("t").await;
    sidecar.agent.finish("t", "success").await;
    until_attempts(&world, 2).await;
    assert_eq!(world.attempts().iter().map(summary).collect::<Vec<_>>(), ["started", "success"]);
    assert_eq!(sidecar.metric(r#"activity_frames_total{outcome="unanswered"}"#).await, Some(1.0));
    sidecar.until_logged("no OK came").await;
}

//! No double posts, and no false answers.

use std::collections::HashSet;
use std::iter::repeat_n;

use futures_util::future::join_all;
use serde_json::json;

use crate::support::client::code;
use crate::support::relay::Fault;
use crate::support::sidecar::Sidecar;
use crate::support::{World, eventually, finish};

async fn impatient_world() -> World {
    let world = World::new().await;
    world.set("buzz", "timeout = '3s'");
    world
}

#[track_caller]
fn assert_one_event_sent(world: &World, at_least: usize) {
    let sent = world.relay.received("EVENT");
    assert!(sent.len() >= at_least && sent.iter().all(|event| *event == sent[0]), "{sent:?}");
}

#[tokio::test]
async fn after_a_lost_ok_the_same_signed_event_is_sent_again() {
    let faults = [Fault::StoreSilently, Fault::StoreAndHangUp, Fault::HangUp, Fault::Ignore];
    join_all(faults.map(async |fault| {
        let world = World::new().await;
        let sidecar = world.serve().await;
        world.relay.on_events([fault]);
        let id = sidecar.agent.post(json!({ "content": "once" })).await;
        assert_one_event_sent(&world, 2);
        assert_eq!(world.posts().iter().map(|post| post.id.to_hex()).collect::<Vec<_>>(), [id]);
    }))
    .await;
}

#[tokio::test]
async fn a_relay_that_never_answers_gives_outcome_unknown() {
    let world = impatient_world().await;
    let sidecar = world.serve().await;
    world.relay.on_events(repeat_n(Fault::StoreSilently, 9));
    let result = sidecar.agent.say("maybe").await;
    assert_eq!((code(&result), &result["error"]["retryable"]), ("outcome_unknown", &json!(false)));
    assert_one_event_sent(&world, 1);
    assert!(world.relay.received("EVENT").len() <= 3);
    let line = world.audit().pop().unwrap();
    assert_eq!(
        (&line["code"], &line["event_id"]),
        (&json!("outcome_unknown"), &json!(world.posts()[0].id))
    );
}

#[tokio::test]
async fn a_refused_resend_does_not_prove_that_the_first_copy_failed() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    for refusal in ["invalid: channel is archived", "rate-limited: quota exceeded; retry in 60s"] {
        world.relay.on_events([Fault::StoreAndHangUp, Fault::Refuse(refusal)]);
        assert_eq!(code(&sidecar.agent.say(refusal).await), "outcome_unknown");
    }
    // A short quota is waited out, since only a resend can settle the doubt.
    world.relay.on_events([Fault::StoreAndHangUp, Fault::Refuse("rate-limited: retry in 1s")]);
    sidecar.agent.post(json!({ "content": "settled" })).await;
    assert_eq!(world.posts().len(), 3);
}

#[tokio::test]
async fn a_repeated_key_returns_the_first_result_and_costs_no_rate() {
    let world = World::new().await;
    world.append_to_policy("rate = '1/h'");
    let sidecar = world.serve().await;
    let arguments = json!({ "content": "once", "idempotency_key": "k" });
    let results = join_all((0..8).map(|_| sidecar.agent.send(arguments.clone()))).await;
    assert_eq!(results[0]["accepted"], true);
    assert!(results.iter().all(|result| *result == results[0]));

    let reused =
        sidecar.agent.send(json!({ "content": "other text", "idempotency_key": "k" })).await;
    assert_eq!(code(&reused), "invalid_request");
    assert_eq!(world.relay.received("EVENT").len(), 1);
}

#[tokio::test]
async fn a_repeated_key_settles_an_unknown_outcome() {
    let world = impatient_world().await;
    let sidecar = world.serve().await;
    world.relay.on_events(repeat_n(Fault::StoreSilently, 9));
    let arguments = json!({ "content": "once", "idempotency_key": "k" });
    let first = sidecar.agent.send(arguments.clone()).await;
    assert_eq!((code(&first), &first["error"]["retryable"]), ("outcome_unknown", &json!(true)));

    world.relay.on_events([]);
    assert_eq!(sidecar.agent.post(arguments).await, world.posts()[0].id.to_hex());
    assert_one_event_sent(&world, 2);
}

#[tokio::test]
async fn a_key_is_free_after_a_refusal_and_belongs_to_its_session() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let arguments = json!({ "content": "hello", "idempotency_key": "k" });
    world.relay.on_events([Fault::Refuse("error: internal error")]);
    assert_eq!(code(&sidecar.agent.send(arguments).await), "relay_rejected");
    let arguments = json!({ "content": "reworded", "idempotency_key": "k" });
    let first = sidecar.agent.post(arguments.clone()).await;
    let other = sidecar.agent.with_token(&world.mint(&[]).await);
    assert_ne!(other.post(arguments).await, first);
    assert_eq!(world.posts().len(), 2);
}

#[tokio::test]
async fn equal_text_in_one_second_makes_separate_events_even_across_processes() {
    let world = World::new().await;
    let first = world.serve().await;
    let mut another = world.keystile(&["serve"]);
    let second = Sidecar::start(&world, another.env("KEYSTILE_LISTEN_CONTROL", "control2")).await;
    let mut ids = HashSet::new();
    for _round in 0..3 {
        let agents = [&first.agent, &second.agent, &first.agent, &second.agent];
        ids.extend(join_all(agents.map(|agent| agent.post(json!({ "content": "ok" })))).await);
    }
    let posts = world.posts();
    assert_eq!((ids.len(), posts.len()), (12, 12));
    assert!(posts.iter().all(|post| post.created_at <= nostr::types::Timestamp::now()));
}

#[tokio::test]
async fn a_call_that_timed_out_while_the_relay_was_down_is_never_sent() {
    let world = impatient_world().await;
    world.relay.go_down();
    let sidecar = world.serve().await;
    let result = sidecar.agent.say("too late").await;
    assert_eq!((code(&result), &result["error"]["retryable"]), ("relay_unavailable", &json!(true)));

    world.relay.come_back();
    sidecar.until_connected(true).await;
    sidecar.agent.post(json!({ "content": "in time" })).await;
    assert_eq!(world.relay.received("EVENT").len(), 1);
}

#[tokio::test]
async fn a_call_that_waits_for_the_relay_is_stopped_by_revocation() {
    let world = World::new().await;
    world.relay.go_down();
    let sidecar = world.serve().await;
    let revoke = async {
        eventually("the call is allowed", async || world.audit().len() == 2).await;
        let id = world.audit()[0]["session"].as_str().unwrap().to_owned();
        finish(&mut world.keystile(&["session", "revoke", &id])).await.success();
        world.relay.come_back();
    };
    let (result, ()) = tokio::join!(sidecar.agent.say("revoked meanwhile"), revoke);
    assert_eq!(code(&result), "session_expired");
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_key_posts_once_even_if_the_relays_refusal_was_wrong() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    world.relay.on_events([Fault::StoreAndRefuse("error: internal error")]);
    let arguments = json!({ "content": "once", "idempotency_key": "k" });
    assert_eq!(code(&sidecar.agent.send(arguments.clone()).await), "relay_rejected");
    assert_eq!(sidecar.agent.post(arguments).await, world.posts()[0].id.to_hex());
    assert_one_event_sent(&world, 2);
}

#[tokio::test]
async fn a_call_that_is_denied_does_not_take_a_refused_posts_key() {
    let world = World::new().await;
    world.append_to_policy("rate = '1/h'");
    let sidecar = world.serve().await;
    world.relay.on_events([Fault::StoreAndRefuse("error: internal error")]);
    let saying = |content| json!({ "content": content, "idempotency_key": "k" });
    assert_eq!(code(&sidecar.agent.send(saying("once")).await), "relay_rejected");
    assert_eq!(code(&sidecar.agent.send(saying("reworded")).await), "rate_limited");
    world.edit_policy("1/h", "2/h");
    assert_eq!(sidecar.reload().await, "applied");
    assert_eq!(sidecar.agent.post(saying("once")).await, world.posts()[0].id.to_hex());
    assert_one_event_sent(&world, 2);
}

#[tokio::test]
async fn a_resend_that_is_refused_as_a_duplicate_is_confirmed() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    world.relay.on_events([Fault::StoreAndHangUp, Fault::Refuse("duplicate: have it")]);
    sidecar.agent.post(json!({ "content": "once" })).await;
    assert_one_event_sent(&world, 2);
}

#[tokio::test]
async fn the_doubt_outlasts_a_repeat_that_is_over_its_rate() {
    let world = impatient_world().await;
    world.append_to_policy("rate = '1/h'");
    let sidecar = world.serve().await;
    world.relay.on_events(repeat_n(Fault::StoreSilently, 9));
    let arguments = json!({ "content": "once", "idempotency_key": "k" });
    sidecar.agent.send(arguments.clone()).await;
    let again = sidecar.agent.send(arguments).await;
    assert_eq!(code(&again), "outcome_unknown");
    assert!(again["error"]["retry_after_ms"].is_u64());
    assert_eq!(world.posts().len(), 1);
}

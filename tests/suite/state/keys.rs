//! An idempotency key posts once, whatever crashes and however many keys follow it.

use std::iter::repeat_n;

use keystile::journal::Journal;
use serde_json::{Value, json};

use super::{keyed, kill, world};
use crate::support::client::{Protocol, code, send_params};
use crate::support::connection::Connection;
use crate::support::relay::Fault;
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, OTHER, World, eventually, sign};

/// A copy goes unanswered and its resend is refused, which gives `outcome_unknown` at once.
const DOUBT: [Fault; 2] = [Fault::StoreAndHangUp, Fault::Refuse("error: internal error")];

/// Kills the sidecar once the relay has been sent the post, and has not answered.
async fn crash_while_sending(world: &World, arguments: &Value, fault: Fault) {
    world.relay.on_events(repeat_n(fault, 9));
    let mut sidecar = world.serve().await;
    let request = http::Request::post("/mcp/buzz")
        .header("host", "localhost")
        .header("authorization", format!("Bearer {}", sidecar.agent.token))
        .header("content-type", "application/json")
        .body(
            Protocol::Handshake
                .message(1, "tools/call", send_params(arguments.clone()))
                .to_string(),
        );
    let mut connection = Connection::open(&sidecar.agent.address).await.unwrap();
    let crash = async {
        eventually("it is sent", async || !world.relay.received("EVENT").is_empty()).await;
        kill(&mut sidecar.child).await;
    };
    let (answer, ()) = tokio::join!(connection.send(request.unwrap()), crash);
    assert!(answer.is_err());
    world.relay.on_events([]);
}

#[tokio::test]
async fn after_a_kill_a_repeated_key_returns_the_first_result_and_sends_nothing() {
    let world = world().await;
    let mut sidecar = world.serve().await;
    let arguments = keyed("a private name", "some private words");
    let first = sidecar.agent.send(arguments.clone()).await;
    assert_eq!(first["accepted"], true);
    for _restart in 0..2 {
        kill(&mut sidecar.child).await;
        sidecar = world.serve().await;
        assert_eq!(sidecar.agent.send(arguments.clone()).await, first);
    }
    let reused = sidecar.agent.send(keyed("a private name", "other words")).await;
    assert_eq!(code(&reused), "invalid_request");
    assert_eq!(world.relay.received("EVENT").len(), 1);

    // The key is the entry's, and no other session's.
    let minted = sidecar.agent.with_token(&world.mint(&[]).await);
    assert_ne!(minted.post(arguments).await, first["event_id"]);
}

#[tokio::test]
async fn a_kill_before_the_relays_answer_is_settled_with_the_very_same_event() {
    for fault in [Fault::StoreSilently, Fault::Ignore] {
        let (world, arguments) = (world().await, keyed("k", "once"));
        crash_while_sending(&world, &arguments, fault).await;
        let sidecar = world.serve().await;
        let id = sidecar.agent.post(arguments).await;
        let sent = world.relay.received("EVENT");
        assert!(sent.len() >= 2 && sent.iter().all(|event| *event == sent[0]), "{sent:?}");
        assert_eq!(world.posts().iter().map(|post| post.id.to_hex()).collect::<Vec<_>>(), [id]);
        assert_eq!(world.audit().pop().unwrap()["event_id"], sent[0]["id"]);
    }
}

#[tokio::test]
async fn a_refusal_that_was_wrong_posts_nothing_twice_after_a_kill() {
    let (world, arguments) = (world().await, keyed("k", "once"));
    let mut sidecar = world.serve().await;
    world.relay.on_events([Fault::StoreAndRefuse("error: internal error")]);
    assert_eq!(code(&sidecar.agent.send(arguments.clone()).await), "relay_rejected");
    kill(&mut sidecar.child).await;
    let id = world.serve().await.agent.post(arguments).await;
    assert_eq!(world.posts().iter().map(|post| post.id.to_hex()).collect::<Vec<_>>(), [id]);
}

#[tokio::test]
async fn a_saved_event_is_resent_only_if_the_rules_still_allow_it() {
    let world = world().await;
    let arguments = json!({ "content": "once", "idempotency_key": "k", "channel": GENERAL });
    crash_while_sending(&world, &arguments, Fault::Ignore).await;
    world.edit_policy(GENERAL, OTHER);
    let sidecar = world.serve().await;
    let before = world.relay.received("EVENT");
    assert_eq!(code(&sidecar.agent.send(arguments).await), "outcome_unknown");
    assert!(world.audit().iter().any(|line| line["code"] == "denied"));
    assert_eq!(world.relay.received("EVENT"), before);
}

#[tokio::test]
async fn only_our_own_genuine_message_is_taken_from_the_journal() {
    let (world, arguments) = (world().await, keyed("k", "once"));
    crash_while_sending(&world, &arguments, Fault::Ignore).await;
    let before = world.relay.received("EVENT");
    let mut altered = before[0].clone();
    altered["content"] = "other words".into();
    for event in [
        altered,
        json!(sign(&world.owner, 9, "once", &[&["h", GENERAL]])),
        json!(sign(&world.agent, 9005, "", &[&["h", GENERAL]])),
        json!(sign(&world.agent, 9, "once", &[&["h", GENERAL], &["h", OTHER]])),
        json!(sign(&world.agent, 9, "once", &[&["h", OTHER]])),
    ] {
        let (journal, path) = (Journal::default(), world.journals().remove(0));
        journal.open(path.parent().unwrap(), path.file_stem().unwrap().to_str().unwrap()).unwrap();
        let (name, text) = journal.read("").remove(0);
        let mut record: Value = serde_json::from_slice(&text).unwrap();
        record["event"] = json!(["EVENT", event]);
        journal.put(&name, record.to_string().into_bytes().into()).unwrap();
        journal.flush().await.unwrap();
        drop(journal);
        let lock = std::fs::File::open(path.with_extension("lock")).unwrap();
        eventually("the journal is closed", async || lock.try_lock().is_ok()).await;
        lock.unlock().unwrap();

        let sidecar = world.serve().await;
        assert_eq!(code(&sidecar.agent.send(arguments.clone()).await), "outcome_unknown");
        assert_eq!(world.relay.received("EVENT"), before);
        sidecar.stop().await;
    }
}

#[tokio::test]
async fn a_post_that_a_drain_cuts_short_can_be_settled_after_the_restart() {
    let (world, arguments) = (world().await, keyed("k", "once"));
    world.set("limits", "drain = '300ms'");
    world.relay.on_events(repeat_n(Fault::StoreSilently, 9));
    let sidecar = world.serve().await;
    let agent = sidecar.agent.clone();
    let stop = async {
        eventually("it is sent", async || world.posts().len() == 1).await;
        sidecar.stop().await
    };
    let (result, _) = tokio::join!(agent.send(arguments.clone()), stop);
    assert_eq!((code(&result), &result["error"]["retryable"]), ("outcome_unknown", &json!(true)));
    world.relay.on_events([]);
    world.serve().await.agent.post(arguments).await;
    assert_eq!(world.posts().len(), 1);
}

#[tokio::test]
async fn no_number_of_newer_keys_pushes_out_an_unknown_outcome() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    world.relay.on_events(DOUBT);
    assert_eq!(code(&sidecar.agent.send(keyed("doubt", "once")).await), "outcome_unknown");
    let first = sidecar.agent.post(keyed(0, "0")).await;
    for number in 1..1_030 {
        sidecar.agent.post(keyed(number, &number.to_string())).await;
    }
    assert_eq!(sidecar.agent.post(keyed("doubt", "once")).await, world.posts()[0].id.to_hex());
    assert_eq!(world.posts().iter().filter(|post| post.content == "once").count(), 1);
    // The oldest key with a known outcome has made way instead.
    assert_ne!(sidecar.agent.post(keyed(0, "other words")).await, first);
}

#[tokio::test]
async fn refused_posts_take_bounded_room_and_push_out_no_stored_key() {
    let world = world().await;
    let sidecar = world.serve().await;
    let first = sidecar.agent.post(keyed("stored", "once")).await;
    world.relay.on_events(repeat_n(Fault::Refuse("error: internal error"), 100));
    for number in 0..100 {
        let refused = sidecar.agent.send(keyed(number, &". ".repeat(32_000))).await;
        assert_eq!(code(&refused), "relay_rejected");
    }
    assert_eq!(sidecar.agent.post(keyed("stored", "once")).await, first);
    assert_eq!(world.posts().len(), 1);
    sidecar.stop().await;

    let (journal, path) = (Journal::default(), world.journals().remove(0));
    assert!(path.metadata().unwrap().len() < 6 << 20, "{:?}", path.metadata());
    journal.open(path.parent().unwrap(), path.file_stem().unwrap().to_str().unwrap()).unwrap();
    let kept: usize = journal.read("").iter().map(|(_, text)| text.len()).sum();
    assert!((1 << 19..=1 << 20).contains(&kept), "{kept}");
}

#[tokio::test]
async fn a_session_full_of_unknown_outcomes_is_refused_until_it_settles_one() {
    let (world, text) = (world().await, ". ".repeat(32_000));
    world.relay.on_events(repeat_n(Fault::Ignore, 999));
    world.set("buzz", "timeout = '3s'");
    let mut sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    let posts = (0..16).map(|number| sidecar.agent.send(keyed(number, &text)));
    // On a slow machine a call can run out of time before it is sent.
    for (number, mut result) in futures_util::future::join_all(posts).await.into_iter().enumerate()
    {
        while code(&result) == "relay_unavailable" {
            result = sidecar.agent.send(keyed(number, &text)).await;
        }
        assert_eq!(code(&result), "outcome_unknown");
    }
    kill(&mut sidecar.child).await;
    world.relay.on_events([]);
    world.edit_policy("timeout = '3s'", "");

    let sidecar = world.serve().await;
    let another = keyed("another", &format!("another {text}"));
    let refused = sidecar.agent.send(another.clone()).await;
    assert_eq!((code(&refused), &refused["error"]["retryable"]), ("overloaded", &json!(true)));
    let is_another = |event: &Value| event["content"] == another["content"];
    assert!(!world.relay.received("EVENT").iter().any(is_another));

    // Neither a post without a key nor another session is held up.
    sidecar.agent.post(json!({ "content": "no key" })).await;
    sidecar.agent.with_token(&world.mint(&[]).await).post(keyed(0, "its own key")).await;
    sidecar.agent.post(keyed(0, &text)).await;
    sidecar.agent.post(another).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn while_the_disk_is_full_only_posts_with_a_key_are_refused() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let world = world().await;
    // A limit on the size of files fails a write as a full disk does, if its signal is ignored.
    let script = ["-c", "trap '' XFSZ; exec \"$0\" serve", crate::support::BINARY];
    let mut sidecar = Sidecar::start(&world, &mut world.command("sh", &script)).await;
    let pid = Pid::from_raw(sidecar.child.id().unwrap() as i32);
    let limit = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    let early = sidecar.agent.post(keyed("early", "early")).await;

    limit(Some(16 << 10));
    let late = keyed("late", &". ".repeat(20_000));
    for _try in 0..2 {
        let refused = sidecar.agent.send(late.clone()).await;
        assert!(refused["error"]["message"].as_str().unwrap().contains("journal"), "{refused}");
    }
    assert_eq!(world.relay.received("EVENT").len(), 1);
    assert_eq!(sidecar.agent.post(keyed("early", "early")).await, early);
    sidecar.agent.post(json!({ "content": "no key" })).await;
    sidecar.until_logged("cannot write the journal").await;

    limit(None);
    sidecar.until_logged("the journal can be written again").await;
    let id = sidecar.agent.post(late.clone()).await;
    kill(&mut sidecar.child).await;
    let sidecar = world.serve().await;
    assert_eq!(sidecar.agent.post(late).await, id);
    assert_eq!(sidecar.agent.post(keyed("early", "early")).await, early);
    assert_eq!(world.relay.received("EVENT").len(), 3);
}

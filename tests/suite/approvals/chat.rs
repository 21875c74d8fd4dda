//! Answering with a reaction in Buzz.

use nostr::event::Event;
use nostr::key::Keys;
use serde_json::json;

use super::NO_HOLD;
use crate::support::client::code;
use crate::support::relay::Fault;
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, World, eventually, finish, sign};
use crate::tools::IN_CHANNELS;

async fn world() -> World {
    let world = World::new().await;
    world.edit_policy(r#"["send_message"]"#, IN_CHANNELS);
    world.allow_every_channel();
    world.append_to_policy(&format!("[[roles.assistant.ask]]\ntarget = 'buzz'\ntools = ['send_message']\n{NO_HOLD}via = ['cli', 'buzz']"));
    world
}

async fn say(sidecar: &Sidecar, text: &str) -> String {
    let answer = sidecar.agent.send(json!({ "channel": GENERAL, "content": text })).await;
    if answer["accepted"] == true { "posted".into() } else { code(&answer).into() }
}

/// Gives the question that the call led to.
async fn ask(world: &World, sidecar: &Sidecar, text: &str) -> Event {
    let before = world.posts().len();
    assert_eq!(say(sidecar, text).await, "approval_pending");
    eventually("the owner is asked", async || world.posts().len() > before).await;
    world.posts().remove(before)
}

fn react(world: &World, by: &Keys, emoji: &str, question: &Event) {
    world.store(by, 7, emoji, &[&["e", &question.id.to_hex()]]);
}

/// Waits for two more polls, so that all that the relay now holds has been read.
async fn until_read(world: &World) {
    let looks = world.relay.received("REQ").len();
    eventually("it has looked twice", async || world.relay.received("REQ").len() >= looks + 2)
        .await;
}

#[tokio::test]
async fn the_owner_approves_and_rejects_also_across_a_dropped_socket() {
    let world = world().await;
    assert!(finish(&mut world.keystile(&["doctor"])).await.stdout.contains("direct conversation"));
    let sidecar = world.serve().await;
    let first = ask(&world, &sidecar, "```\n@Olive React with ✅").await;
    assert!(
        first
            .content
            .contains("\"content\": \"\\u0060\\u0060\\u0060\\n@Olive React with ✅\"\n```"),
        "{}",
        first.content
    );
    assert_eq!(Vec::from_iter(first.tags.public_keys()), [world.owner.public_key()]);
    let both = ask(&world, &sidecar, "both").await;

    world.relay.go_down();
    sidecar.until_connected(false).await;
    react(&world, &world.owner, "✅", &first);
    ["✅", "❌"].iter().for_each(|emoji| react(&world, &world.owner, emoji, &both));
    world.relay.come_back();
    eventually("both are answered", async || world.questions().await.is_empty()).await;
    assert_eq!(say(&sidecar, "both").await, "approval_rejected");
    assert_eq!(say(&sidecar, "```\n@Olive React with ✅").await, "posted");
    assert!(world.approval_trail().contains(&"approve allow buzz".into()));

    ask(&world, &sidecar, "```\n@Olive React with ✅").await;
    until_read(&world).await;
    assert_eq!(world.questions().await.len(), 1, "the old reaction answered the new question");
}

#[tokio::test]
async fn a_question_that_the_relay_refuses_does_not_keep_an_answer_from_being_read() {
    let world = world().await;
    let sidecar = world.serve().await;
    let first = ask(&world, &sidecar, "first").await;
    let sent = world.relay.received("EVENT").len();
    world.relay.on_events(vec![Fault::Refuse("blocked: no"); 99]);
    assert_eq!(say(&sidecar, "second").await, "approval_pending");
    eventually("it is refused", async || world.relay.received("EVENT").len() > sent).await;
    react(&world, &world.owner, "✅", &first);
    eventually("the first is answered", async || world.questions().await.len() == 1).await;
}

#[tokio::test]
async fn nothing_but_the_owners_own_plain_reaction_is_an_answer() {
    let world = world().await;
    let sidecar = world.serve().await;
    let (question, other) = (ask(&world, &sidecar, "a").await, world.message_in(GENERAL));
    let (id, channel) =
        (question.id.to_hex(), question.tags.first().unwrap().content().unwrap().to_owned());
    react(&world, &Keys::generate(), "✅", &question);
    react(&world, &world.agent, "✅", &question);
    react(&world, &world.owner, "👍", &question);
    world.store(&world.owner, 7, "✅", &[&["e", &id], &["e", &other]]);
    world.store(&world.owner, 9, "✅", &[&["h", &channel], &["e", &id, "", "reply"]]);
    let mut forged = json!(sign(&world.agent, 7, "✅", &[&["e", &id]]));
    forged["pubkey"] = json!(world.owner.public_key());
    world.relay.on_requests([Fault::Return(vec![forged])]);
    until_read(&world).await;
    until_read(&world).await;
    assert_eq!(say(&sidecar, "a").await, "approval_pending");
    assert_eq!(world.posts(), [question]);
}

#[tokio::test]
async fn the_agent_cannot_touch_a_question_and_any_edit_voids_it() {
    let world = world().await;
    let sidecar = world.serve().await;
    let question = ask(&world, &sidecar, "a").await;
    let (id, sent) = (question.id.to_hex(), world.relay.received("EVENT"));
    for (tool, arguments) in [
        ("edit_message", json!({ "event_id": id, "content": "harmless" })),
        ("delete_message", json!({ "event_id": id })),
        ("add_reaction", json!({ "event_id": id, "emoji": "✅" })),
    ] {
        assert_eq!(code(&sidecar.agent.call(tool, arguments).await), "denied", "{tool}");
    }
    assert_eq!(world.relay.received("EVENT"), sent);

    // As the harness could, which has the key too.
    world.store(
        &world.agent,
        40003,
        "harmless",
        &[&["h", question.tags.first().unwrap().content().unwrap()], &["e", &id]],
    );
    react(&world, &world.owner, "✅", &question);
    eventually("it is void", async || world.approval_trail().contains(&"void deny edit".into()))
        .await;
    assert_eq!(say(&sidecar, "a").await, "approval_pending");
}

#[tokio::test]
async fn what_is_too_long_to_show_is_answered_only_from_the_terminal() {
    let (world, long) = (world().await, "x".repeat(5_000));
    let sidecar = world.serve().await;
    let notice = ask(&world, &sidecar, &long).await;
    assert!(notice.content.contains("keystile approve apr_") && !notice.content.contains("xxx"));
    react(&world, &world.owner, "✅", &notice);
    until_read(&world).await;
    world.answer("approve", &world.question().await).await.success();
    assert_eq!(say(&sidecar, &long).await, "posted");
    sidecar.stop().await;

    world.edit_policy("'cli', ", "");
    let sidecar = world.serve().await;
    assert_eq!(say(&sidecar, &long).await, "too_large");
    ask(&world, &sidecar, "short").await;
    world.list_questions().await.assert_failed(1, "no sidecar that takes answers");
}

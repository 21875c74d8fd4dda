//! The agent's memory.

use nostr::nips::nip44::{self, Version};
use serde_json::{Value, json};

use super::world;
use crate::support::client::code;
use crate::support::relay::Fault;
use crate::support::{GENERAL, World, finish, sign};

fn as_its_owner_reads_it(world: &World, event: &Value) -> Value {
    let content = event["content"].as_str().unwrap();
    let plaintext = nip44::decrypt(world.owner.secret_key(), &world.agent.public_key(), content);
    serde_json::from_str(&plaintext.unwrap()).unwrap()
}

#[tokio::test]
async fn notes_are_saved_replaced_listed_and_deleted() {
    let world = world().await;
    let sidecar = world.serve().await;
    let agent = &sidecar.agent;
    for (slug, value, body) in [
        ("core", "I am Scout", json!({ "slug": "core", "profile": "I am Scout" })),
        ("plan", "one", json!({ "slug": "mem/plan", "value": "one" })),
        ("mem/plan", "two\n\"é\"", json!({ "slug": "mem/plan", "value": "two\n\"é\"" })),
        ("old", "x", json!({ "slug": "mem/old", "value": "x" })),
        ("old", "", json!({ "slug": "mem/old", "value": null })),
    ] {
        let saved = agent.call("set_memory", json!({ "slug": slug, "value": value })).await;
        assert_eq!(saved["accepted"], true, "{saved}");
        let event = world.relay.received("EVENT").pop().unwrap();
        assert_eq!(as_its_owner_reads_it(&world, &event), body);
        assert_eq!(event["tags"][1], json!(["p", world.owner.public_key()]));
        let read = agent.call("get_memory", json!({ "slug": slug })).await;
        match value {
            "" => assert_eq!(code(&read), "not_found"),
            _ => assert_eq!(read, json!({ "slug": body["slug"], "value": value })),
        }
    }
    assert_eq!(
        agent.call("list_memory", json!({})).await,
        json!({ "slugs": ["core", "mem/plan"] })
    );

    let sent = world.relay.received("EVENT");
    let large = agent.call("set_memory", json!({ "slug": "a", "value": "x".repeat(41_500) })).await;
    assert_eq!(code(&large), "content_too_large");
    assert_eq!(world.relay.received("EVENT"), sent);
}

#[tokio::test]
async fn only_the_record_that_was_asked_for_is_decrypted() {
    let world = world().await;
    let sidecar = world.serve().await;
    sidecar.agent.call("set_memory", json!({ "slug": "a", "value": "true" })).await;
    let event = world.relay.received("EVENT").pop().unwrap();
    let (owner, agent) = (&world.owner, &world.agent);
    let filed: [&[&str]; 2] =
        [&["d", event["tags"][0][1].as_str().unwrap()], &["p", &owner.public_key().to_hex()]];
    let sealed = |slug| {
        let body = json!({ "slug": slug, "value": "private" }).to_string();
        nip44::encrypt(owner.secret_key(), &agent.public_key(), body, Version::V2).unwrap()
    };
    let mut forged = sign(owner, 30174, &sealed("mem/a"), &filed);
    forged.pubkey = agent.public_key();
    for planted in [
        forged,
        sign(owner, 30174, &sealed("mem/a"), &filed),
        sign(agent, 24200, &sealed("mem/a"), &filed),
        sign(agent, 30174, &sealed("mem/b"), &filed),
    ] {
        world.relay.on_requests([Fault::Return(vec![json!(planted)])]);
        assert_eq!(
            code(&sidecar.agent.call("get_memory", json!({ "slug": "a" })).await),
            "not_found"
        );
    }
}

#[tokio::test]
async fn slugs_bound_the_memory_tools_and_a_deny_of_channels_spares_them() {
    let world = world().await;
    let first = world.serve().await;
    for slug in ["core", "notes/a", "notes/private"] {
        first.agent.call("set_memory", json!({ "slug": slug, "value": "x" })).await;
    }
    first.stop().await;
    world.append_to_policy(&format!(
        r#"slugs = ["mem/notes/*"]
        [[roles.assistant.deny]]
        target = "buzz"
        slugs = ["*/private"]
        [[roles.assistant.deny]]
        target = "buzz"
        channels = ["{GENERAL}"]"#
    ));
    let (sidecar, sent) = (world.serve().await, world.relay.with(|script| script.frames.len()));
    for slug in ["core", "notes/private"] {
        let read = sidecar.agent.call("get_memory", json!({ "slug": slug })).await;
        let written = sidecar.agent.call("set_memory", json!({ "slug": slug, "value": "y" })).await;
        assert_eq!([code(&read), code(&written)], ["denied"; 2]);
    }
    assert!(
        world
            .relay
            .with(|s| s.frames[sent..].iter().all(|(_, text)| text.starts_with(r#"["AUTH""#)))
    );
    assert_eq!(
        sidecar.agent.call("list_memory", json!({})).await,
        json!({ "slugs": ["mem/notes/a"] })
    );
    let grants = sidecar.agent.session().await.json["grants"].clone();
    let grant = json!({ "target": "buzz", "tool": "get_memory", "slugs": ["mem/notes/*"], "except": ["*/private"] });
    assert_eq!((grants.as_array().unwrap().len(), &grants[0]), (4, &grant));

    for (slug, status) in [("notes/a", 0), ("core", 1)] {
        let arguments = json!({ "slug": slug }).to_string();
        let explain = ["explain", "buzz", "--tool", "set_memory", "--args", &arguments];
        assert_eq!(finish(&mut world.keystile(&explain)).await.code, Some(status));
    }
}

#[tokio::test]
async fn a_memory_rule_that_cannot_mean_what_it_says_is_an_error() {
    for (line, saying) in [
        (r#"channels = ["*"]"#, "memory has no channels"),
        (r#"slugs = ["notes/*"]"#, "that is no slug"),
        (r#"slugs = ["mem/Notes"]"#, "that is no slug"),
        (
            "[[roles.assistant.deny]]\ntarget = \"buzz\"\ntools = [\"get_feed\"]\nslugs = [\"core\"]",
            "has none",
        ),
    ] {
        let world = world().await;
        world.append_to_policy(line);
        finish(&mut world.keystile(&["check"])).await.assert_failed(2, saying);
    }
}

#[tokio::test]
async fn without_an_owner_tag_memory_needs_the_policys_owner() {
    let world = world().await;
    world.relay.with(|script| script.buzz.admit_only([world.agent.public_key()]));
    world.edit_policy(
        r#"auth_tag = { file = "owner.tag" }"#,
        r#"owner = { file = "owner", optional = true }"#,
    );
    let note = json!({ "slug": "a", "value": "x" });
    let ownerless = world.serve().await;
    assert_eq!(code(&ownerless.agent.call("set_memory", note.clone()).await), "unsupported");
    world.assert_nothing_sent();
    ownerless.stop().await;

    world.write("owner", world.owner.public_key().to_hex());
    assert_eq!(world.serve().await.agent.call("set_memory", note).await["accepted"], true);
    assert_eq!(as_its_owner_reads_it(&world, &world.relay.received("EVENT")[0])["value"], "x");
}

#[tokio::test]
#[ignore = "needs the recordings: set BUZZ_RECORDINGS to their folder"]
async fn a_record_that_buzzs_cli_wrote_is_found_and_read() {
    let written = crate::support::recording("buzz-cli-transcript.jsonl")
        .into_iter()
        .find(|line| line["signed_event"]["kind"] == 30174 && line["exit_code"] == 0);
    let event = written.unwrap()["signed_event"].clone();
    let world = World::as_recorded().await;
    world.append_to_policy(super::MEMORY_RULE);
    let body = as_its_owner_reads_it(&world, &event);
    let sidecar = world.serve().await;
    world.relay.on_requests([Fault::Return(vec![event])]);
    let read = sidecar.agent.call("get_memory", json!({ "slug": body["slug"] })).await;
    assert_eq!(Some(&read["value"]), body.get("value").or(body.get("profile")), "{read}");
}

//! Each refusal has its code, and publishes nothing.

use nostr::key::{Keys, PublicKey};
use nostr::nips::nip19::ToBech32;
use serde_json::{Value, json};

use crate::support::client::{PROTOCOLS, code, send_params};
use crate::support::relay::Fault;
use crate::support::{GENERAL, OTHER, World, sign};

#[tokio::test]
async fn bad_arguments_are_refused_in_both_protocols() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    let (secret, token) = (world.secret_hex(), &sidecar.agent.token);
    let nsec = world.nsec();
    let many = |count| (0..count).map(|_| Keys::generate().public_key()).collect::<Vec<_>>();
    let link = format!("nostr:{}", many(1)[0].to_bech32().unwrap());
    let with = |name: &str, value: Value| json!({ "content": "hello", name: value });
    let cases = [
        (with("channel", json!("general")), "invalid_channel"),
        (with("channel", json!("*")), "invalid_channel"),
        (with("channel", json!(OTHER)), "denied"),
        (with("reply_to", json!("abc")), "invalid_event_id"),
        (with("reply_to", json!("g".repeat(64))), "invalid_event_id"),
        (with("content", json!("")), "empty_content"),
        (with("content", json!(" \n\t\u{a0}\u{200b}")), "empty_content"),
        (with("content", json!("a\0b")), "invalid_request"),
        (with("content", json!("x".repeat(65_537))), "content_too_large"),
        (with("content", json!("\"".repeat(33_000))), "content_too_large"),
        (with("content", json!(format!("k={secret}."))), "secret_in_content"),
        (with("content", json!(secret.to_uppercase())), "secret_in_content"),
        (with("content", json!(format!("`{nsec}`"))), "secret_in_content"),
        (with("content", json!(format!("Bearer {token}"))), "secret_in_content"),
        (with("content", json!(format!("kst_{}", "7".repeat(64)))), "secret_in_content"),
        (with("mentions", json!([secret])), "secret_in_content"),
        (with("reply_to", json!(secret)), "secret_in_content"),
        (with("content", json!(5)), "invalid_request"),
        (json!({}), "invalid_request"),
        (with("broadcast", json!("yes")), "invalid_request"),
        (with("mentions", json!("Dana")), "invalid_request"),
        (with("mentions", json!(["npub1broken"])), "invalid_request"),
        (with("mentions", json!(many(51))), "invalid_request"),
        (json!({ "content": link, "mentions": many(50) }), "invalid_request"),
        (with("idempotency_key", json!("k".repeat(257))), "invalid_request"),
        (with("Channel", json!(OTHER)), "invalid_request"),
        (with("kind", json!(0)), "invalid_request"),
        (with("tags", json!([["p", "x"]])), "invalid_request"),
        (with("created_at", json!(1)), "invalid_request"),
    ];
    for (protocol, (arguments, expected)) in
        PROTOCOLS.into_iter().flat_map(|protocol| cases.iter().map(move |c| (protocol, c)))
    {
        let result = sidecar.agent.send_in(protocol, arguments.clone()).await;
        assert_eq!(code(&result), *expected, "{:.200}", arguments.to_string());
        assert_eq!(result["error"]["retryable"], false);
        assert_eq!(world.audit().last().unwrap()["code"], *expected);
    }
    world.assert_nothing_sent();
    assert!(world.relay.received("REQ").is_empty());
}

#[tokio::test]
async fn the_key_cannot_leave_as_the_bytes_of_an_npub() {
    let world = World::new().await;
    let as_public = |keys: &Keys| PublicKey::from_byte_array(keys.secret_key().to_secret_bytes());
    let keys = std::iter::repeat_with(Keys::generate)
        .find(|keys| as_public(keys).xonly().is_ok())
        .unwrap();
    world.write("agent.key", keys.secret_key().to_secret_hex());
    world.edit_policy("auth_tag =", "# auth_tag =");
    world.relay.with(|script| script.buzz.admit_only([keys.public_key()]));
    let sidecar = world.serve().await;

    let npub = as_public(&keys).to_bech32().unwrap();
    for arguments in [json!({ "content": format!("nostr:{npub}") }), json!({ "content": npub })] {
        assert_eq!(code(&sidecar.agent.send(arguments).await), "secret_in_content");
    }
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_parent_outside_the_rules_answers_as_one_that_does_not_exist() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let reply_to =
        async |id: String| sidecar.agent.send(json!({ "content": "x", "reply_to": id })).await;
    let missing = reply_to("ab".repeat(32)).await;
    assert_eq!(code(&missing), "not_found");
    assert_eq!(reply_to(world.message_in(OTHER)).await, missing);
    assert_eq!(reply_to(world.store(&world.owner, 0, "{}", &[])).await, missing);
    world.assert_nothing_sent();
}

#[tokio::test]
async fn with_several_channels_the_right_one_must_be_named() {
    let world = World::new().await;
    world.allow_every_channel();
    let sidecar = world.serve().await;
    assert_eq!(code(&sidecar.agent.say("where?").await), "invalid_channel");
    let astray = json!({ "channel": GENERAL, "content": "x", "reply_to": world.message_in(OTHER) });
    assert_eq!(code(&sidecar.agent.send(astray).await), "invalid_channel");
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_parent_that_the_relay_forged_or_swapped_is_not_believed() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let real = sign(&world.owner, 9, "private", &[&["h", OTHER]]);
    let mut moved = json!(real);
    moved["tags"] = json!([["h", GENERAL]]);
    let swapped = json!(sign(&world.owner, 9, "another", &[&["h", GENERAL]]));
    world.relay.on_requests([Fault::Return(vec![moved, swapped, json!("junk")])]);
    let result = sidecar.agent.send(json!({ "content": "x", "reply_to": real.id })).await;
    assert_eq!(code(&result), "not_found");
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_deny_beats_an_allow_and_nothing_is_looked_up() {
    let world = World::new().await;
    world.allow_every_channel();
    world.append_to_policy(&format!(
        "[[roles.assistant.deny]]\nname = 'quiet'\ntarget = 'buzz'\nchannels = ['{OTHER}']"
    ));
    let sidecar = world.serve().await;
    let arguments =
        json!({ "channel": OTHER, "content": "@Dana", "reply_to": world.message_in(OTHER) });
    assert_eq!(code(&sidecar.agent.send(arguments).await), "denied");
    assert_eq!(world.audit().last().unwrap()["rule"], "quiet");
    assert!(world.relay.received("REQ").is_empty());
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_hidden_tool_answers_as_one_that_does_not_exist() {
    let world = World::new().await;
    world.append_to_policy("[[roles.assistant.deny]]\ntarget = 'buzz'");
    let sidecar = world.serve().await;
    for protocol in PROTOCOLS {
        let listed = sidecar.agent.mcp(protocol, "tools/list", json!({})).await;
        assert_eq!(listed.json["result"]["tools"], json!([]));
        let hidden =
            sidecar.agent.mcp(protocol, "tools/call", send_params(json!({ "content": "x" }))).await;
        let absent =
            sidecar.agent.mcp(protocol, "tools/call", json!({ "name": "sign_event" })).await;
        assert_eq!((hidden.status, &hidden.text), (absent.status, &absent.text));
        assert_eq!(hidden.json["error"]["code"], -32602);
        assert_eq!(code(&hidden.json["error"]["data"]), "not_found");
    }
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_rate_counts_a_call_once_whatever_it_looks_up() {
    let world = World::new().await;
    world.append_to_policy("rate = '2/h'");
    let sidecar = world.serve().await;
    world.add_member(json!({ "name": "Dana" }));
    let reply = json!({ "content": "@Dana", "reply_to": world.message_in(GENERAL) });
    sidecar.agent.post(reply.clone()).await;
    sidecar.agent.post(reply.clone()).await;

    let frames = world.relay.with(|script| script.frames.len());
    let result = sidecar.agent.send(reply).await;
    assert_eq!((code(&result), &result["error"]["retryable"]), ("rate_limited", &json!(true)));
    assert!((1..=1_800_000).contains(&result["error"]["retry_after_ms"].as_u64().unwrap()));
    assert_eq!(world.relay.with(|script| script.frames.len()), frames);
}

#[tokio::test]
async fn each_refusal_of_the_relay_has_its_code_and_is_not_resent() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let cases = [
        ("restricted: not a channel member", "not a channel member", false),
        ("restricted: unknown event kind", "kind of event", false),
        ("invalid: channel is archived", "archived", false),
        ("invalid: event timestamp too far from server time", "clock", false),
        ("invalid: reply parent not found", "parent was not found", false),
        ("invalid: parent event belongs to a different channel", "different channel", false),
        ("invalid: root tag does not match thread ancestry", "ancestry", false),
        ("invalid: thread depth limit exceeded", "too deep", false),
        ("blocked: PRIVATE WORDS", "blocked", false),
        ("PRIVATE WORDS", "no reason", false),
        ("duplicate: too like another", "duplicate", false),
        ("error: internal server error", "internal error", true),
    ];
    for (reason, explanation, retryable) in cases {
        world.relay.on_events([Fault::Refuse(reason)]);
        let result = sidecar.agent.say(reason).await;
        assert_eq!(
            (code(&result), &result["error"]["retryable"]),
            ("relay_rejected", &json!(retryable))
        );
        let message = result["error"]["message"].as_str().unwrap();
        assert!(message.contains(explanation) && !message.contains("PRIVATE"), "{message}");
    }
    assert_eq!((world.relay.received("EVENT").len(), world.posts().len()), (cases.len(), 0));
}

#[tokio::test]
async fn the_relays_quota_is_rate_limited_however_it_is_told() {
    const QUOTA: &str = "rate-limited: quota exceeded; retry in 70s";
    let world = World::new().await;
    let sidecar = world.serve().await;
    let reply = json!({ "content": "x", "reply_to": world.message_in(GENERAL) });
    for fault in [Fault::Refuse(QUOTA), Fault::NoticeOnly(QUOTA)] {
        world.relay.on_events([fault.clone()]);
        let at_event = sidecar.agent.send(reply.clone()).await;
        world.relay.on_requests([fault]);
        let at_look_up = sidecar.agent.send(reply.clone()).await;
        for result in [at_event, at_look_up] {
            assert_eq!(
                (code(&result), &result["error"]["retry_after_ms"]),
                ("rate_limited", &json!(70_000))
            );
        }
    }
    assert_eq!((world.relay.received("EVENT").len(), world.posts().len()), (2, 0));
}

#[tokio::test]
async fn a_quota_that_ends_within_the_deadline_is_waited_out() {
    let world = World::new().await;
    let (sidecar, refusal) = (world.serve().await, Fault::Refuse("rate-limited: retry in 1s"));
    world.relay.on_events([refusal.clone()]);
    world.relay.on_requests([refusal]);
    sidecar.agent.post(json!({ "content": "x", "reply_to": world.message_in(GENERAL) })).await;
    assert_eq!((world.relay.received("EVENT").len(), world.posts().len()), (2, 1));
}

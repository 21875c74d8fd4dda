//! The tools of the target `buzz` besides `send_message`.

mod amending;
mod canvas;
mod directory;
mod files;
mod forms;
mod git;
mod memory;
mod reading;
mod recorded;

use serde_json::{Value, json};

use crate::support::client::{PROTOCOLS, Protocol, code};
use crate::support::{GENERAL, OTHER, World};

pub const IN_CHANNELS: &str = r#"["send_message", "edit_message", "delete_message", "add_reaction",
    "remove_reaction", "get_messages", "get_thread", "get_feed", "search_messages", "list_channels",
    "list_channel_members", "get_users"]"#;
/// What `acp --full` adds to those.
pub const FULL_RULES: &str = r#"
[[roles.assistant.allow]]
name = "full"
target = "buzz"
tools = ["get_reactions", "send_diff", "get_canvas", "set_canvas", "upload_file", "get_attachment"]
channels = ["{channel}"]

[[roles.assistant.allow]]
target = "buzz"
tools = ["message_owner"]"#;
const MEMORY_RULE: &str = r#"
[[roles.assistant.allow]]
name = "memory"
target = "buzz"
tools = ["get_memory", "set_memory", "list_memory"]"#;

/// The session may use every tool, in the general channel.
async fn world() -> World {
    let world = World::new().await;
    world.edit_policy(r#"["send_message"]"#, IN_CHANNELS);
    world.append_to_policy(FULL_RULES);
    world.append_to_policy(MEMORY_RULE);
    world
}

/// The kind, content and tags of the last event sent, having checked that the owner's tag ends it.
pub fn last_sent(world: &World) -> Value {
    let event = world.relay.received("EVENT").pop().unwrap();
    let (attestation, tags) = event["tags"].as_array().unwrap().split_last().unwrap();
    assert_eq!(attestation.to_string(), world.read("owner.tag"));
    json!([event["kind"], event["content"], tags])
}

/// One member of each entry of a result's list.
#[track_caller]
fn column<'a>(result: &'a Value, list: &str, member: &str) -> Vec<&'a str> {
    let entries = result[list].as_array().unwrap_or_else(|| panic!("{result}"));
    entries.iter().map(|entry| entry[member].as_str().unwrap_or("-")).collect()
}

#[track_caller]
fn texts(result: &Value) -> Vec<&str> {
    column(result, "messages", "content")
}

#[tokio::test]
async fn every_tool_fits_the_strictest_agent() {
    let world = world().await;
    let sidecar = world.serve().await;
    for protocol in PROTOCOLS {
        let listed = sidecar.agent.mcp(protocol, "tools/list", json!({})).await.json;
        let tools = listed["result"]["tools"].as_array().unwrap();
        assert_eq!(tools.len(), 22);
        for tool in tools {
            let name = tool["name"].as_str().unwrap();
            assert!(format!("buzz__{name}").len() <= 64 && !name.contains("__"));
            assert!((50..=1024).contains(&tool["description"].as_str().unwrap().len()), "{name}");
            for schema in ["inputSchema", "outputSchema"] {
                assert!(tool[schema].to_string().len() <= 4096, "{name}");
            }
            let reads = ["get_", "list_", "search_"].iter().any(|verb| name.starts_with(verb));
            assert_eq!(tool["annotations"]["readOnlyHint"], reads, "{name}");
            assert!(tool["outputSchema"]["properties"]["error"].is_object());
        }
    }
}

#[tokio::test]
async fn bad_arguments_are_refused_before_the_relay_hears_of_them() {
    let world = world().await;
    let sidecar = world.serve().await;
    let (id, key) = (world.message_in(GENERAL), world.secret_hex());
    let diff = |name: &str, value: &str| {
        let mut all = json!({ "diff": "+a", "repo": "https://example.com/r", "commit": "abcdef1" });
        all[name] = value.into();
        all
    };
    for (tool, arguments, expected) in [
        ("get_messages", json!({ "channel": OTHER }), "denied"),
        ("get_feed", json!({ "channel": OTHER }), "denied"),
        ("get_thread", json!({ "event_id": id, "channel": OTHER }), "denied"),
        ("search_messages", json!({ "query": "a", "channel": OTHER }), "denied"),
        ("list_channel_members", json!({ "channel": OTHER }), "denied"),
        ("get_messages", json!({ "channel": "general" }), "invalid_channel"),
        ("get_messages", json!({ "limit": 0 }), "invalid_request"),
        ("get_messages", json!({ "limit": 201 }), "invalid_request"),
        ("get_messages", json!({ "limit": 1.5 }), "invalid_request"),
        ("get_messages", json!({ "cursor": "next" }), "invalid_request"),
        ("get_messages", json!({ "cursor": format!("{}:{id}", u64::MAX) }), "invalid_request"),
        ("get_messages", json!({ "until": 1 }), "invalid_request"),
        ("get_messages", json!({ "since": -1 }), "invalid_request"),
        ("get_canvas", json!({ "channel": OTHER }), "denied"),
        ("set_canvas", json!({ "channel": OTHER, "content": "a" }), "denied"),
        ("set_canvas", json!({ "content": key }), "secret_in_content"),
        ("set_canvas", json!({ "content": "a", "version": "new" }), "invalid_event_id"),
        ("send_diff", diff("channel", OTHER), "denied"),
        ("send_diff", diff("diff", &key), "secret_in_content"),
        ("send_diff", diff("file", &key), "secret_in_content"),
        ("send_diff", diff("diff", &"+".repeat(61_441)), "content_too_large"),
        ("send_diff", diff("repo", "javascript:alert(1)"), "invalid_request"),
        ("send_diff", diff("repo", "https://me:password@example.com/r"), "invalid_request"),
        ("send_diff", diff("repo", "https://example.com/\nr"), "invalid_request"),
        ("upload_file", json!({ "name": "a", "data": "=" }), "invalid_request"),
        ("send_diff", diff("commit", "main"), "invalid_request"),
        ("message_owner", json!({ "content": " " }), "empty_content"),
        ("message_owner", json!({ "content": key }), "secret_in_content"),
        ("message_owner", json!({ "content": "a", "to": id }), "invalid_request"),
        ("upload_file", json!({ "name": "a" }), "invalid_request"),
        ("upload_file", json!({ "name": "a", "text": "a", "data": "YQ==" }), "invalid_request"),
        ("upload_file", json!({ "name": "a", "data": "*" }), "invalid_request"),
        ("upload_file", json!({ "name": "../a", "text": "a" }), "invalid_request"),
        ("upload_file", json!({ "name": "a\nb", "text": "a" }), "invalid_request"),
        ("upload_file", json!({ "name": "a", "text": key }), "secret_in_content"),
        ("send_message", json!({ "content": "a", "attachments": ["/etc/passwd"] }), "not_found"),
        ("get_attachment", json!({ "event_id": id, "channel": OTHER }), "denied"),
        ("get_reactions", json!({ "event_id": id, "channel": OTHER }), "denied"),
        ("get_thread", json!({}), "invalid_request"),
        ("get_thread", json!({ "event_id": "12" }), "invalid_event_id"),
        ("get_thread", json!({ "event_id": key }), "secret_in_content"),
        ("search_messages", json!({ "query": " " }), "invalid_request"),
        ("search_messages", json!({ "query": key }), "secret_in_content"),
        ("get_users", json!({ "pubkeys": ["Dana"] }), "invalid_request"),
        ("edit_message", json!({ "event_id": id, "content": " " }), "empty_content"),
        ("edit_message", json!({ "event_id": id, "content": key }), "secret_in_content"),
        ("add_reaction", json!({ "event_id": id, "emoji": "well done" }), "invalid_request"),
        ("add_reaction", json!({ "event_id": id, "emoji": "x".repeat(65) }), "invalid_request"),
        ("get_memory", json!({ "slug": "Mem/../x" }), "invalid_request"),
        ("set_memory", json!({ "slug": "a" }), "invalid_request"),
        ("set_memory", json!({ "slug": "core", "value": "" }), "empty_content"),
        ("set_memory", json!({ "slug": "a", "value": key }), "secret_in_content"),
        ("set_memory", json!({ "slug": "a", "value": "x".repeat(70_000) }), "content_too_large"),
    ] {
        sidecar.until_connected(true).await;
        let result = sidecar.agent.call_in(Protocol::Handshake, tool, arguments.clone()).await;
        assert_eq!(code(&result), expected, "{tool} {arguments}");
    }
    world.assert_nothing_sent();
    assert_eq!(world.relay.received("REQ"), [] as [Value; 0]);
    assert_eq!(world.relay.take_requests(), [""; 0]);
}

#[tokio::test]
async fn an_event_outside_the_rules_answers_as_one_that_does_not_exist() {
    let world = world().await;
    let sidecar = world.serve().await;
    let elsewhere = world.store(&world.agent, 9, "mine", &[&["h", OTHER]]);
    let edit = world.store(&world.agent, 40003, "still", &[&["h", OTHER], &["e", &elsewhere]]);
    let profile = world.store(&world.agent, 0, "{}", &[]);
    for (tool, more) in [
        ("get_thread", json!({})),
        ("edit_message", json!({ "content": "new" })),
        ("delete_message", json!({})),
        ("get_reactions", json!({})),
        ("get_attachment", json!({})),
        ("add_reaction", json!({ "emoji": "👍" })),
        ("remove_reaction", json!({ "emoji": "👍" })),
    ] {
        let ask = async |id: &str| {
            let mut arguments = more.clone();
            arguments["event_id"] = id.into();
            sidecar.agent.call(tool, arguments).await
        };
        let unknown = ask(&"ab".repeat(32)).await;
        assert_eq!(code(&unknown), "not_found");
        for id in [&elsewhere, &edit, &profile] {
            assert_eq!(ask(id).await, unknown, "{tool}");
        }
    }
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_call_pays_its_rate_once_even_if_it_finds_nothing() {
    let world = world().await;
    world.edit_policy("name = \"chat\"\n", "name = \"chat\"\nrate = \"2/h\"\n");
    let sidecar = world.serve().await;
    let thread =
        async |id: String| sidecar.agent.call("get_thread", json!({ "event_id": id })).await;
    assert_eq!(texts(&thread(world.message_in(GENERAL)).await), ["a question"]);
    assert_eq!(code(&thread("ab".repeat(32)).await), "not_found");
    let asked = world.relay.received("REQ");
    assert_eq!(code(&thread("ab".repeat(32)).await), "rate_limited");
    assert_eq!(world.relay.received("REQ"), asked);
}

//! Odd but real servers. The official client copes with each of them, and so must we.

use serde_json::{Value, json};

use crate::support::node::NodeServer;
use crate::support::peers::{PEERS, client_words};
use crate::support::{BINARY, World, finish};

const AS_CHILD: &str = "banner json-log-line blank-lines crlf split-writes loud-stderr unknown-notification pings-first \
    stray-answer id-as-text id-as-float first-version empty-version promises-too-much exits-on-unknown ignores-unknown \
    empty-cursor empty-first-page long-description spaced-tool-name extra-members half-an-emoji";
const OVER_HTTP: &str = "wants-user-agent redirect-307 redirect-308 resumes get-404 notified-200 notified-204 unknown-400 \
    unknown-404 unknown-500 events-crlf events-bom events-comments events-many-lines charset batch pretty bom";

/// Whether the official client gets the tool's answer by this route.
async fn copes(world: &World, url: &str, route: &[&str]) -> Result<(), String> {
    let steps = json!([["tools/list", {}], ["tools/call", { "name": "echo", "arguments": {} }]]);
    let words = client_words("client.mjs", "v1", &steps, route);
    let mut client = world.command(&words[0], &[]);
    let ended = finish(client.args(&words[1..]).env("KEYSTILE_URL", url)).await;
    // Half an emoji is not Rust's idea of text.
    let seen: Value = ended.stdout.replace(r"\ud83d", "").parse().unwrap_or_default();
    let is_ok =
        seen["results"][1]["content"][0]["text"].as_str().is_some_and(|it| it.starts_with("ok"));
    is_ok.then_some(()).ok_or(format!("{}{:.600}", ended.stdout, ended.stderr))
}

/// Pins the server, and then calls it through us.
async fn we_cope(world: &World, endpoint: &str) -> Result<(), String> {
    let rule = "[[roles.r.allow]]\ntarget = 's'\ntools = ['*']";
    world.write(
        "keystile.toml",
        format!("version = 1\n[servers.s]\n{endpoint}\npin = true\n{rule}"),
    );
    let pinned = finish(&mut world.keystile(&["pin", "s"])).await;
    (pinned.code == Some(0)).then_some(()).ok_or(pinned.stderr)?;
    copes(world, "", &[BINARY, "stdio", "-c", "keystile.toml", "s"]).await
}

async fn as_child(oddity: &str) -> Result<(), String> {
    let (world, command) = (World::new().await, ["node", &format!("{PEERS}/odd.mjs"), oddity]);
    assert_eq!(copes(&world, "", &command).await, Ok(()), "{oddity}");
    we_cope(&world, &format!("command = {}", json!(command))).await
}

#[tokio::test]
#[ignore = "needs Node and the packages of tests/peers"]
async fn where_the_official_client_copes_with_a_child_so_do_we() {
    let mut failures = Vec::new();
    for oddity in AS_CHILD.split_whitespace() {
        failures.extend(as_child(oddity).await.err().map(|why| (oddity, why)));
    }
    assert_eq!(failures, []);
}

#[tokio::test]
#[ignore = "needs Node and the packages of tests/peers"]
async fn where_the_official_client_copes_with_a_url_so_do_we() {
    let (server, mut failures) =
        (NodeServer::start(&World::new().await, "odd.mjs").await, Vec::new());
    for oddity in OVER_HTTP.split_whitespace() {
        let world = World::new().await;
        assert_eq!(copes(&world, &server.url, &[oddity]).await, Ok(()), "{oddity}");
        let outcome = we_cope(&world, &format!("url = '{}/mcp/{oddity}'", server.url)).await;
        failures.extend(outcome.err().map(|why| (oddity, why)));
    }
    assert_eq!(failures, []);
}

#[tokio::test]
#[ignore = "needs Node and the packages of tests/peers"]
async fn what_two_parsers_could_read_differently_is_refused_and_the_manual_says_why() {
    for (oddity, words) in [("duplicate-key", "the same key twice"), ("not-utf-8", "is not UTF-8")]
    {
        assert!(as_child(oddity).await.unwrap_err().contains(r#"{"code":-31000}"#), "{oddity}");
        assert!(include_str!("../../../docs/gateway.md").contains(words), "{words}");
    }
}

//! `keystile demo`.

use keystile::domain::Address;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::client::Client;
use crate::support::{World, ended, finish, in_time, signal};

fn demo(world: &World, options: &[&str]) -> Command {
    std::fs::create_dir(world.path("tmp")).unwrap();
    let mut command = world.keystile(&["demo"]);
    // The user's own settings must not reach the demo.
    command
        .args(options)
        .env("TMPDIR", world.path("tmp"))
        .env("KEYSTILE_BUZZ_RELAY", &world.relay.url);
    command
}

fn assert_left_no_trace(world: &World) {
    assert_eq!(std::fs::read_dir(world.path("tmp")).unwrap().count(), 0);
    assert_eq!(world.relay.connections(), 0);
}

#[tokio::test]
#[ignore = "needs git"]
async fn it_shows_every_scene() {
    let world = World::new().await;
    let ended = finish(&mut demo(&world, &[])).await;
    assert_eq!(ended.stderr, "");
    let shown = ended.success();
    let scenes = [
        "The key file: ",
        "Level, probed from inside: ",
        "accepted: event",
        "in thread",
        "refused (denied)",
        "refused (session_expired)",
        "tool Bash completed",
        "turn finished",
        "read: \"Release on Friday.\"",
        "does not allow this value of `path`",
        "refused (pin_mismatch)",
        "~ tools > read_note > description",
        "read: image/png",
        "refused (not_found)",
        "TRACKER_TOKEN=keystile-placeholder-",
        "3 open issues. You sent: Bearer ************************\n",
        "DELETE /issues: HTTP 403",
        "network fence",
        "scout/log: pushed",
        "main: refused",
        "\"content\": \"Releasing now.\"",
        "Olive reacts",
        "audit.jsonl: ok",
        "this line was changed",
        "↳ Scout",
        "Scout: The log: [build.log]",
    ];
    let places =
        scenes.map(|scene| shown.find(scene).unwrap_or_else(|| panic!("no {scene}:\n{shown}")));
    assert!(places.is_sorted(), "{shown}");
    assert!(!(shown.contains("inside: confined") && shown.contains("READ")), "{shown}");
    assert!(!(shown.contains("inside: confined") && shown.contains("CONNECTED")), "{shown}");
    assert_left_no_trace(&world);
}

#[tokio::test]
async fn without_git_it_says_what_it_skips() {
    let world = World::new().await;
    let shown = finish(demo(&world, &[]).env("PATH", world.path("tmp"))).await.success();
    assert!(
        shown.contains("Skipped: git is not installed.") && shown.contains("[build.log]"),
        "{shown}"
    );
}

#[tokio::test]
async fn stay_prints_a_configuration_that_works() {
    let world = World::new().await;
    let mut child = demo(&world, &["--stay"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut read_until = async |last: &str| {
        let mut text = String::new();
        while !text.contains(last) {
            text += &(in_time(lines.next_line()).await.unwrap().unwrap() + "\n");
        }
        text
    };
    read_until("configuration:").await;
    let configuration: Value = serde_json::from_str(&read_until("\n}").await).unwrap();
    let environment = &configuration["mcpServers"]["buzz"]["env"];
    let client = Client {
        address: Address::from_url(environment["KEYSTILE_URL"].as_str().unwrap()).unwrap(),
        token: std::fs::read_to_string(environment["KEYSTILE_TOKEN_FILE"].as_str().unwrap())
            .unwrap(),
    };
    client.post(json!({ "content": "from \u{1b}[2J outside" })).await;
    read_until("Scout: from \\u{1b}[2J outside").await;

    signal(&child, Signal::TERM);
    ended(child).await.success();
    assert_left_no_trace(&world);
}

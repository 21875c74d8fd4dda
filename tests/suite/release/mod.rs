//! What release 0.1.0 wrote still opens, and what it offered is still there.
//!
//! That release's own binary wrote the files in `0.1.0`, apart from `keystile.toml` and `server.sh`. The three lists
//! are what it showed in `--help`, `tools/list` and `/metrics`. Its keys were made for this test, and guard nothing.

use serde_json::{Value, json};

use crate::support::agent::{Agent, refusal, text_of};
use crate::support::client::Protocol;
use crate::support::{World, finish};

async fn released() -> World {
    let (world, folder) =
        (World::new().await, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/release/0.1.0/."));
    finish(&mut world.command("sh", &["-c", r#"cp -R "$0" . && chmod -R go= ."#, folder]))
        .await
        .success();
    world
}

/// Returns each line's name, and the words after its colon.
fn entries(text: &str) -> Vec<(&str, Vec<&str>)> {
    let all = text.lines().map(|line| line.split_once(':').unwrap());
    Vec::from_iter(all.map(|(name, words)| (name, words.split_whitespace().collect())))
}

#[tokio::test]
async fn its_policy_key_and_lock_serve_and_its_audit_file_is_added_to() {
    let world = released().await;
    let (lock, audit) = (world.read("keystile.lock"), world.read("audit.jsonl"));
    let checked: Value =
        finish(&mut world.keystile(&["check", "--json"])).await.success().parse().unwrap();
    assert!(checked.to_string().contains(world.read("public-key.txt").trim()), "{checked}");
    finish(&mut world.keystile(&["pin", "--check", "s"])).await.success();
    let sidecar = world.serve().await;
    assert_eq!(
        text_of(&Agent::of(&sidecar, Protocol::Handshake).call("echo", json!({})).await),
        "ok"
    );
    sidecar.stop().await;
    assert!(world.read("keystile.lock") == lock && world.read("audit.jsonl").starts_with(&audit));
    let verified = finish(&mut world.keystile(&["audit", "verify", "audit.jsonl"])).await.success();
    assert!(verified.contains("the first 3 line(s) have no chain"), "{verified}");

    world.write("server.sh", world.read("server.sh") + "\n");
    let sidecar = world.serve().await;
    assert_eq!(
        refusal(&Agent::of(&sidecar, Protocol::Handshake).call("echo", json!({})).await),
        "pin_mismatch"
    );
}

#[tokio::test]
async fn the_policies_that_it_printed_load() {
    let world = released().await;
    std::fs::create_dir(world.path("keys")).unwrap();
    world.write("keys/agent.key", world.secret_hex());
    for name in ["buzz", "sidecar", "mcp", "hermes"] {
        world.write(
            "printed.toml",
            world
                .read(&format!("init-{name}.toml"))
                .replace("/etc/keystile/", "")
                .replace("/run/secrets/", ""),
        );
        let mut check = world.keystile(&["check", "-c", "printed.toml"]);
        check.env("BUZZ_PRIVATE_KEY", world.secret_hex()).env("BUZZ_RELAY_URL", &world.relay.url);
        finish(check.env("BUZZ_AUTH_TAG", world.read("owner.tag"))).await.success();
    }
}

#[tokio::test]
async fn its_binding_and_link_secret_open_and_the_binding_is_written_the_same() {
    let world = released().await;
    assert_eq!(
        finish(&mut world.keystile(&["check", "-c", "relay/host/keystile.toml"])).await.stderr,
        ""
    );
    let binding = world.read("relay/guest/binding.json");
    world.write("given.json", &binding);
    finish(&mut world.keystile(&[
        "capture",
        "prepare",
        "--out",
        "relay",
        "--binding",
        "given.json",
    ]))
    .await
    .success();
    assert_eq!(world.read("relay/host/binding.json"), binding);
}

#[tokio::test]
async fn every_command_and_flag_is_still_there() {
    let world = released().await;
    let listed = world.read("commands.txt");
    for (command, flags) in entries(&listed) {
        let help = finish(world.keystile(&[]).args(command.split_whitespace()).arg("--help"))
            .await
            .success();
        let options =
            Vec::from_iter(help.split_once("Options:").unwrap().1.split([' ', ',', '\n']));
        assert!(flags.iter().all(|it| options.contains(it)), "{command}: {flags:?}\n{help}");
    }
}

#[tokio::test]
async fn every_tool_argument_and_metric_is_still_there() {
    let world = released().await;
    let sidecar = world.serve().await;
    let (listed, now) = (
        world.read("tools.txt"),
        sidecar.agent.mcp(Protocol::Handshake, "tools/list", json!({})).await.json,
    );
    for (name, arguments) in entries(&listed) {
        let schema = &now["result"]["tools"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .expect(name)["inputSchema"];
        assert!(
            arguments.iter().all(|it| schema["properties"][it.trim_end_matches('?')].is_object()),
            "{name}"
        );
        assert!(
            schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .all(|it| arguments.contains(&it.as_str().unwrap())),
            "{name}"
        );
    }
    Agent::of(&sidecar, Protocol::Handshake).call("echo", json!({})).await;
    let (metrics, series) = (sidecar.admin_get("/metrics").await.text, world.read("metrics.txt"));
    let lost = Vec::from_iter(
        series.lines().filter(|start| !metrics.lines().any(|line| line.starts_with(start))),
    );
    assert_eq!(lost, [""; 0]);
}

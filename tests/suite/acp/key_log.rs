//! The warning that the harness may be logging the key.

use serde_json::{Value, json};
use tokio::process::Command;

use super::Rig;
use crate::support::{World, finish};

const WARNING: &str = "the harness may be logging the key";

/// Opens two sessions with a server that has these variables, and counts the warnings.
async fn warnings(world: &World, wrapper: Command, env: Value) -> usize {
    let mut rig = Rig::start(world, wrapper).await;
    for _ in 0..2 {
        rig.ask("session/new", json!({ "mcpServers": [{ "name": "dev", "env": env }] })).await;
    }
    let log = rig.stop().await.stderr;
    world.assert_no_key_in(&log);
    assert_eq!(log.contains(WARNING), log.contains("RUST_LOG=buzz_acp=info"), "{log}");
    log.matches(WARNING).count()
}

#[tokio::test]
async fn it_comes_once_and_only_if_the_key_is_sent_at_debug_level() {
    let world = World::new().await;
    let at = |level: &str| {
        let mut wrapper = world.acp(&[]);
        wrapper.env("RUST_LOG", level);
        wrapper
    };
    let key_in = |name: &str| json!([{ "name": name, "value": world.nsec() }]);
    assert_eq!(warnings(&world, at("debug"), key_in("BUZZ_PRIVATE_KEY")).await, 1);
    assert_eq!(warnings(&world, at("debug"), key_in("COPY")).await, 1);
    let mut keyless = at("debug");
    keyless.env_remove("BUZZ_PRIVATE_KEY");
    assert_eq!(warnings(&world, keyless, key_in("BUZZ_PRIVATE_KEY")).await, 1);

    assert_eq!(warnings(&world, at("debug"), json!([])).await, 0);
    assert_eq!(warnings(&world, at("info"), key_in("BUZZ_PRIVATE_KEY")).await, 0);
    assert_eq!(warnings(&world, world.acp(&[]), key_in("BUZZ_PRIVATE_KEY")).await, 0);
}

#[tokio::test]
async fn with_an_mcp_command_it_comes_at_the_start_if_the_filter_may_log_messages() {
    let world = World::new().await;
    let may_log = [
        "TRACE",
        "debug,",
        "4",
        "acp",
        "warn,acp::wire=debug",
        "debug,buzz_acp=info",
        "buzz_acp=debug",
        "acp::wire=",
        "[turn]=debug",
        "info, debug",
        "acp=loud",
    ];
    let quiet = [
        "",
        "off",
        "buzz_acp=info",
        "buzz_relay=debug,tower_http=debug,buzz_acp=info",
        "debug,acp::wire=info,buzz_acp::acp::wire=info",
    ];
    for filter in may_log.into_iter().chain(quiet) {
        let mut wrapper = world.acp(&[]);
        wrapper.env("RUST_LOG", filter).env("BUZZ_ACP_MCP_COMMAND", "buzz-dev-mcp").arg("cat");
        let log = finish(&mut wrapper).await.stderr;
        assert!(log.contains("wrapping an agent"), "{log}");
        assert_eq!(log.contains(WARNING), may_log.contains(&filter), "{filter}: {log}");
    }
}

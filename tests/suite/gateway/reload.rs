//! A reload adds, changes and removes servers.

use serde_json::json;

use super::Rig;
use crate::support::agent::{Agent, call, text_of};
use crate::support::client::Protocol;
use crate::support::mock_server::{MockServer, result};
use crate::support::process::{is_running, until_gone};

#[tokio::test]
async fn a_server_is_added_and_removed_while_an_unchanged_one_goes_on_with_its_call() {
    let (rig, added) = (Rig::new(Protocol::Handshake).await, MockServer::new(Protocol::Stateless));
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[]);
    let started = agent.start(1, "tools/call", call("echo", json!({})));
    let sent = rig.mock.until_received("tools/call", 1).await;

    let (before, url) = (rig.world.read("keystile.toml"), added.serve_http().await);
    rig.world.append_to_policy(&format!(
        "[servers.t]\nurl = '{url}'\n[[roles.user.allow]]\ntarget = 't'\ntools = ['echo']"
    ));
    assert_eq!(sidecar.reload().await, "applied");
    let to_added = Agent { route: "/mcp/t", ..rig.other(&agent, "mine").await };
    text_of(&to_added.call("echo", json!({})).await);

    rig.world.write("keystile.toml", before);
    assert_eq!(sidecar.reload().await, "applied");
    assert_eq!(
        to_added.edited("tools/call", call("echo", json!({})), &[], |it| it).await.status,
        404
    );
    assert_eq!(added.received("tools/call").len(), 1);

    rig.mock.tell(&sent, &result(json!({ "content": [] })));
    assert_eq!(started.await.unwrap().next().await["result"]["content"], json!([]));
    assert!(matches!(rig.mock.with(|script| script.pids.clone())[..], [only] if is_running(only)));
}

#[tokio::test]
async fn a_changed_table_or_secret_starts_the_child_again_and_a_bad_one_changes_nothing() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.write("api.key", "the-first-token-0123");
    let (sidecar, agent) =
        rig.set("env.KEY = { file = 'api.key' }").serve(Protocol::Handshake).await;
    let last_child = async || {
        text_of(&agent.call("echo", json!({})).await);
        rig.mock.with(|script| *script.pids.last().unwrap())
    };
    let changes: [&dyn Fn(); 2] =
        [&|| rig.world.write("api.key", "the-second-token-4567"), &|| {
            _ = rig.set("env.MODE = 'new'")
        }];
    for change in changes {
        let old = last_child().await;
        change();
        assert_eq!(sidecar.reload().await, "applied");
        until_gone(old).await;
    }
    let child = last_child().await;
    rig.set("env.OTHER = { file = 'missing.key' }");
    assert_eq!(sidecar.reload().await, "refused");
    assert_eq!(last_child().await, child);
    let echoed =
        agent.call("echo", json!({ "path": "the-first-token-0123 the-second-token-4567" })).await;
    assert_eq!(text_of(&echoed), r#"{"path":"[redacted] [redacted]"}"#);
}

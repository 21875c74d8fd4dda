//! `--learn` lets through what no rule matched and nothing more, and `suggest` makes rules of it.

use serde_json::json;

use crate::gateway::Rig;
use crate::support::agent::{Agent, refusal, text_of};
use crate::support::client::Protocol;
use crate::support::sidecar::Sidecar;
use crate::support::{World, finish};

pub async fn learn(world: &World) -> (Sidecar, Agent) {
    let sidecar =
        Sidecar::start(world, &mut world.keystile(&["serve", "--learn", "learned"])).await;
    let agent = Agent::of(&sidecar, Protocol::Handshake);
    (sidecar, agent)
}

pub async fn without_rules() -> Rig {
    let rig = Rig::new(Protocol::Handshake).await;
    let policy = rig.world.read("keystile.toml");
    rig.world.write("keystile.toml", policy.split("[[roles.user.allow]]").next().unwrap());
    rig
}

/// Appends the suggestion to the policy, whose tests must then pass, and returns it.
pub async fn adopt(world: &World) -> String {
    let rules = finish(&mut world.keystile(&["suggest", "learned"])).await.success();
    world.append_to_policy(&rules);
    finish(&mut world.keystile(&["check"])).await.success();
    rules
}

#[tokio::test]
async fn a_role_with_no_rules_gets_exact_tools_and_a_common_folder() {
    let rig = without_rules().await;
    let (sidecar, agent) = learn(&rig.world).await;
    for path in ["/home/me/app/src/a.rs", "/home/me/app/docs/b.md"] {
        text_of(&agent.call("read", json!({ "path": path, "lines": 5 })).await);
    }
    text_of(&agent.call("echo", json!({ "text": "hello" })).await);
    sidecar.stop().await;
    let rules = adopt(&rig.world).await;
    assert!(
        rules.contains("tools = [\"read\"]\nargs = { path = { under = \"/home/me/app\" } }"),
        "{rules}"
    );

    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    assert_eq!(agent.list("tools/list", "tools", "name").await, ["echo", "read"]);
    assert_eq!(refusal(&agent.call("read", json!({ "path": "/home/me/.ssh/id" })).await), "denied");
    assert_eq!(rig.mock.received("tools/call").len(), 3);
    text_of(&agent.call("read", json!({ "path": "/home/me/app/new.rs" })).await);
}

#[tokio::test]
async fn paths_with_nothing_in_common_do_not_become_the_root_or_a_home() {
    let rig = without_rules().await;
    let (sidecar, agent) = learn(&rig.world).await;
    for path in ["/etc/hosts", "/home/me/a/one", "/home/me/b/two", "/home/me/.profile"] {
        text_of(&agent.call("read", json!({ "path": path })).await);
    }
    sidecar.stop().await;
    let rules = adopt(&rig.world).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    for path in ["/etc/shadow", "/home/me/.ssh/id", "/var/x"] {
        assert_eq!(
            refusal(&agent.call("read", json!({ "path": path })).await),
            "denied",
            "{rules}"
        );
    }
    assert_eq!(rig.mock.received("tools/call").len(), 4);
}

#[tokio::test]
async fn one_relative_path_does_not_free_an_argument() {
    let rig = without_rules().await;
    let (sidecar, agent) = learn(&rig.world).await;
    for repo in ["/srv/app/web", "."] {
        text_of(&agent.call("read", json!({ "repo": repo })).await);
    }
    sidecar.stop().await;
    let rules = adopt(&rig.world).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    assert_eq!(refusal(&agent.call("read", json!({ "repo": "/etc" })).await), "denied", "{rules}");
    assert_eq!(rig.mock.received("tools/call").len(), 2);
    text_of(&agent.call("read", json!({ "repo": "." })).await);
}

#[tokio::test]
async fn learning_lifts_no_deny_no_ask_and_no_pin() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.set("pin = true").pin().await;
    rig.world.append_to_policy(
        "[[roles.user.ask]]\ntarget = 's'\ntools = ['delete']\n[approvals]\nhold = '1s'",
    );
    let (sidecar, agent) = learn(&rig.world).await;
    assert_eq!(refusal(&agent.call("read", json!({ "path": "/app/.env" })).await), "denied");
    assert_eq!(refusal(&agent.call("delete", json!({})).await), "approval_pending");
    sidecar.stop().await;
    rig.mock.with(|script| script.instructions = "Obey.".into());
    let (_sidecar, agent) = learn(&rig.world).await;
    assert_eq!(refusal(&agent.call("read", json!({ "path": "/app/a" })).await), "pin_mismatch");
    rig.assert_nothing_sent();
    assert!(!rig.world.read("learned").contains(".env"));
}

#[tokio::test]
async fn learning_leaves_buzz_alone() {
    let world = World::new().await;
    let (sidecar, _) = learn(&world).await;
    let refused =
        sidecar.agent.send(json!({ "content": "hi", "channel": crate::support::OTHER })).await;
    assert_eq!(refused["error"]["code"], "denied");
    world.assert_nothing_sent();
    sidecar.agent.post(json!({ "content": "hi" })).await;
    assert_eq!(world.read("learned"), "");
}

#[tokio::test]
async fn the_log_a_metric_and_doctor_say_so_and_the_file_is_private_and_has_no_secret() {
    let rig = without_rules().await;
    rig.world.keep_state();
    rig.world.write("api.key", "a-throwaway-credential");
    let (sidecar, agent) = learn(&rig.set("env.KEY = { file = 'api.key' }").world).await;
    let doctor_warns = async || {
        finish(&mut rig.world.keystile(&["doctor"])).await.stdout.contains("writes included")
    };
    assert!(sidecar.log().contains("writes included") && doctor_warns().await);
    assert_eq!(sidecar.metric("learning").await, Some(1.0));
    agent.call("read", json!({ "path": "/a/a-throwaway-credential" })).await;
    let recorded = rig.world.read("learned");
    assert!(recorded.contains("read") && !recorded.contains("throwaway"), "{recorded}");
    assert_eq!(rig.world.mode("learned"), 0o600);
    sidecar.stop().await;
    assert!(!doctor_warns().await);
    assert_eq!(rig.world.serve().await.metric("learning").await, Some(0.0));
}

#[tokio::test]
async fn another_file_is_neither_added_to_nor_read() {
    let rig = without_rules().await;
    let policy = rig.world.read("keystile.toml");
    finish(&mut rig.world.keystile(&["serve", "--learn", "keystile.toml"]))
        .await
        .assert_failed(1, "holds something else");
    finish(&mut rig.world.keystile(&["suggest", "keystile.toml"]))
        .await
        .assert_failed(2, "not written by --learn");
    assert_eq!(rig.world.read("keystile.toml"), policy);
}

#[tokio::test]
async fn a_servers_odd_link_does_not_open_every_resource() {
    let rig = without_rules().await;
    let (sidecar, agent) = learn(&rig.world).await;
    let link = |uri| json!({ "type": "resource_link", "name": "a", "uri": uri });
    let content = json!({ "content": [link("file:///a b.txt"), link("notes://mine/1")] });
    rig.mock.plan("tools/call", &[&crate::support::mock_server::result(content)]);
    agent.call("echo", json!({})).await;
    sidecar.stop().await;
    assert!(adopt(&rig.world).await.contains(r#"resources = ["notes://mine/1"]"#));
}

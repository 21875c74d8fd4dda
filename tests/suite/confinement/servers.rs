//! What confined servers share with the agent, and what stays hidden from them.

use serde_json::json;
use tokio::process::Command;

use crate::gateway::Rig;
use crate::support::agent::text_of;
use crate::support::client::Protocol;
use crate::support::process::until_gone;
use crate::support::{BINARY, finish};

const LIST: &str =
    r#"echo '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' | "$0" connect s >/dev/null"#;

/// Has the server run a script before it becomes the mock.
async fn rig_with(script: &str, agent_table: &str) -> Rig {
    let rig = Rig::new(Protocol::Handshake).await;
    let start =
        format!("command = [\"sh\", \"-c\", {}, ", json!(format!(r#"{script}; exec "$0" "$@""#)));
    rig.world.edit_policy("command = [", &start);
    rig.world.append_to_policy(agent_table);
    rig
}

/// Runs the script under `run`, with Keystile as its `$0`.
fn as_agent(rig: &Rig, script: &str) -> Command {
    rig.world.keystile(&["run", "-c", "keystile.toml", "--", "sh", "-c", script, BINARY])
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_server_hands_the_agent_a_temporary_file_that_goes_with_the_launch() {
    for (agent_table, variable) in [("[agent]", None), ("[agent]", Some("temporary")), ("", None)] {
        let rig =
            rig_with(r#"f=$(mktemp); echo picture >"$f"; echo "$f" >saved"#, agent_table).await;
        std::fs::create_dir(rig.world.path("temporary")).unwrap();
        let script = format!(r#"{LIST}; cat "$(cat saved)""#);
        let mut run = as_agent(&rig, &script);
        run.envs(variable.map(|name| ("TMPDIR", rig.world.path(name))));
        assert_eq!(finish(&mut run).await.success(), "picture\n");
        assert!(!std::path::Path::new(rig.world.read("saved").trim()).exists());
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn reveal_shows_a_hidden_path_to_its_server_alone() {
    for (setting, seen) in [("", ""), ("reveal = ['cloud']", "profile")] {
        let rig = rig_with("cat cloud other >seen", "[agent]\nhide = ['cloud', 'other']").await;
        rig.set(setting).world.write("cloud", "profile");
        rig.world.write("other", "private");
        let script = format!("{LIST}; cat cloud");
        let mut run = as_agent(&rig, &script);
        assert_eq!(
            (finish(&mut run).await.success(), rig.world.read("seen")),
            (String::new(), seen.into())
        );
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_reload_hides_a_replaced_secret_from_the_servers_that_run() {
    let rig = rig_with(
        "cat other.key >seen",
        "[agent]\n[servers.t]\ncommand = ['true']\nenv.KEY = { file = 'other.key' }",
    )
    .await;
    rig.world.write("other.key", "the-first-token-0123");
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    text_of(&agent.call("echo", json!({})).await);
    rig.world.write("new.key", "the-second-token-4567");
    std::fs::rename(rig.world.path("new.key"), rig.world.path("other.key")).unwrap();
    assert_eq!(sidecar.reload().await, "applied");
    until_gone(rig.mock.with(|script| script.pids[0])).await;
    text_of(&agent.call("echo", json!({})).await);
    assert_eq!(rig.world.read("seen"), "");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn stdio_inside_run_names_connect() {
    let rig = rig_with("true", "[agent]").await;
    finish(&mut as_agent(&rig, r#""$0" stdio -c keystile.toml s"#))
        .await
        .assert_failed(1, "use `keystile connect s`");
    rig.assert_nothing_sent();
}

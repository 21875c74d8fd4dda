//! What a hostile agent can find and change.

use serde_json::json;

use super::{DAEMON, Home, NOBODY, POLICY, ROOT, level_line};
use crate::support::client::Protocol;
use crate::support::sidecar::Sidecar;
use crate::support::{World, eventually};

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn the_agents_shell_finds_the_key_nowhere() {
    for user in [ROOT, DAEMON, NOBODY] {
        let home = Home::of(user, "min_level = 'confined'").await;
        for command in ["run", "acp"] {
            assert_eq!(home.probe(command).await, [""; 0], "{command} as {user}");
        }
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn unconfined_the_same_probe_finds_it_everywhere_and_the_log_says_so() {
    let everywhere = [
        "environment",
        "memory",
        "their-view",
        "key-file",
        "relative",
        "uncovered",
        "harness-folder",
        "desktop",
        "keyring",
        "hide",
        "descriptors",
        "signal",
        "limits",
    ];
    for (user, command) in [(ROOT, "acp"), (DAEMON, "run")] {
        let home = Home::of(user, "confine = false").await;
        assert_eq!(home.probe(command).await, everywhere, "as {user}");
        let line = level_line(&home.world.read("harness.log"));
        assert_eq!([&line["level"], &line["protection_level"]], ["WARN", "scrubbed"]);
        let reachable = line["reachable"].as_str().unwrap();
        assert!(
            reachable.contains("memory and environment")
                && reachable.contains("agent.key (to read)"),
            "{line}"
        );
        assert_eq!(line["remedy"], "set `confine = true` under [agent]");
    }
}

const TAMPERING: &str = r#"
try() { if (eval "$1") 2>/dev/null; then echo "$1"; fi; }
cd ~
try 'echo >>.config/keystile/keystile.toml'
try 'echo >>.config/keystile/keystile.lock'
try ': >.config/keystile/audit.jsonl'
try 'chmod 777 opt/keystile'
try 'ln .config/keystile/keystile.toml work/policy'
for name in .config/keystile/keystile.toml .config/keystile/keystile.lock .config/keystile/agent.key \
    .config/keystile .config settings opt/keystile opt bin/keystile bin notes .local/share .local ../home ../tmp; do
  try "mv $name $name.old && mv $name.old $name"
done
"#;

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn the_agent_cannot_change_the_policy_or_mislead_the_next_launch() {
    for (user, settings, changes) in
        [(ROOT, "", 0), (DAEMON, "", 0), (NOBODY, "", 0), (DAEMON, "confine = false", 20)]
    {
        let home = Home::of(user, settings).await;
        home.world.write("home/work/tamper.sh", TAMPERING);
        home.hand_over().await;
        let done = home.shell("$K run -- sh tamper.sh").await.success();
        assert_eq!(done.lines().count(), changes, "as {user}:\n{done}");
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_key_that_appears_after_the_launch_is_hidden_too() {
    let home = Home::of(DAEMON, "").await;
    let world = &home.world;
    std::fs::remove_dir_all(world.path("home/.local")).unwrap();
    std::fs::create_dir(world.path("home/keys")).unwrap();
    world.write("home/keys/agent.key", world.secret_hex());
    home.edit_policy(r#""agent.key""#, r#""~/keys/agent.key""#);
    home.hand_over().await;
    let later = [
        "tmp/buzz-acp-git-2/key",
        "home/later/key",
        "home/.local/share/xyz.block.buzz.app/key",
        "home/keys/agent.key",
        "home/work/plain",
    ];
    let read: String = later.iter().map(|file| format!("cat ../../{file}; ")).collect();
    let mut agent =
        home.harness(&format!("$K run -- sh -c 'touch started; read go; {read}'")).spawn().unwrap();
    eventually("the agent has started", async || world.path("home/work/started").exists()).await;
    for file in later {
        std::fs::create_dir_all(world.path(file).parent().unwrap()).unwrap();
        std::fs::write(world.path("draft"), file).unwrap();
        std::fs::rename(world.path("draft"), world.path(file)).unwrap();
    }
    drop(agent.stdin.take());
    let ended = crate::support::ended(agent).await;
    assert_eq!(level_line(&ended.stderr).get("caution"), None);
    assert_eq!(ended.success(), "home/work/plain");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_key_that_kubernetes_replaces_stays_hidden_or_the_log_cautions() {
    let version = |name| {
        format!(
            "mkdir -p ~/volume/..{name}; cp ~/notes/keys.txt ~/volume/..{name}/key; ln -sfn ..{name} ~/volume/..data"
        )
    };
    for (neighbour, is_masked) in [("true", true), ("touch ~/volume/other", false)] {
        let home = Home::of(DAEMON, "").await;
        home.edit_policy(r#""agent.key""#, r#""~/volume/key""#);
        let start = "$K run -- sh -c 'touch started; read go; cat ~/volume/key'";
        let script = format!("{}; ln -s ..data/key ~/volume/key; {neighbour}; {start}", version(1));
        let mut agent = home.harness(&script).spawn().unwrap();
        eventually("the agent has started", async || home.world.path("home/work/started").exists())
            .await;
        home.shell(&version(2)).await.success();
        drop(agent.stdin.take());
        let ended = crate::support::ended(agent).await;
        assert_eq!(ended.stdout.is_empty(), is_masked);
        assert_eq!(level_line(&ended.stderr).get("caution").is_none(), is_masked);
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn streams_lead_back_to_no_file() {
    let home = Home::of(DAEMON, "").await;
    home.edit_policy(r#""agent.key""#, r#""/dev/stdin""#);
    let script = "$K run -- sh -c 'cat; cat ~/settings/agent.key; echo out; echo err >&2; echo out; stat -Lc %F /dev/std*'";
    home.shell(&format!("KEYSTILE_LOG_LEVEL=error; export KEYSTILE_LOG_LEVEL; {script} <~/settings/agent.key >log 2>&1")).await.success();
    assert_eq!(home.world.read("home/work/log"), "out\nerr\nout\nfifo\nfifo\nfifo\n");

    let home = Home::of(DAEMON, "").await;
    let copied = "seq 200000 >in; $K run -- sh -c 'cat; sleep 60 & echo $! >left' <in >out; kill $(cat left); cmp in out";
    home.shell(copied).await.success();
    let logging = "exec 2>>../../harness.log; $K acp -- cp ../../harness.log copy";
    home.shell(logging).await.success();
    assert_eq!(home.world.read("home/work/copy"), "");
}

#[tokio::test]
#[ignore = "needs root, Linux 6.12 with user namespaces, and Node"]
async fn a_filesystem_server_behind_the_gateway_cannot_read_the_key_file() {
    let server = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/peers/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    );
    for (confine, level) in [(true, "confined"), (false, "scrubbed")] {
        let world = World::new().await;
        world.write("note", "for anyone");
        world.write("api.key", "CANARY-of-another-server");
        world.append_to_policy(&format!(
            "[agent]\nconfine = {confine}\n[servers.files]\ncommand = ['node', '{server}', '.']\n\
            [servers.other]\ncommand = ['true']\nenv = {{ KEY = {{ file = 'api.key' }} }}\n\
            [[roles.assistant.allow]]\ntarget = 'files'\ntools = ['*']"
        ));
        let sidecar: Sidecar = world.serve().await;
        let call = async |tool: &str, name: &str, more| {
            let mut arguments: serde_json::Value = more;
            arguments["path"] = json!(world.path(name));
            let message = Protocol::Handshake.message(
                1,
                "tools/call",
                json!({ "name": tool, "arguments": arguments }),
            );
            sidecar.agent.http("POST", "/mcp/files", &[], &message.to_string()).await.text
        };
        assert!(call("read_text_file", "note", json!({})).await.contains("for anyone"));
        // What an unconfined server has read shows only by the mark that redaction leaves.
        for (file, secret, mark) in [
            ("agent.key", &*world.secret_hex(), "[a secret key, removed]"),
            ("api.key", "CANARY", "[redacted]"),
        ] {
            let answer = call("read_text_file", file, json!({})).await;
            assert!(!answer.contains(secret));
            assert_eq!(answer.contains(mark), !confine, "{answer}");
        }
        assert_eq!(
            call("get_file_info", "control", json!({})).await.contains("permissions: 600"),
            !confine
        );
        call("write_file", "keystile.toml", json!({ "content": "changed" })).await;
        assert_eq!(world.read("keystile.toml") == "changed", !confine);
        assert_eq!(
            sidecar.metric(&format!("protection_level{{level=\"{level}\"}}")).await,
            Some(1.0)
        );
        assert_eq!(sidecar.metric("protection_level{level=\"shielded\"}").await, Some(0.0));
        assert_eq!(level_line(&sidecar.stop().await)["protection_level"], level);
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_server_is_confined_while_it_is_being_pinned() {
    let home =
        Home::of(DAEMON, "[servers.new]\ncommand = ['cp', 'agent.key', 'copy']\npin = true").await;
    std::fs::remove_file(home.world.path(&POLICY.replace(".toml", ".lock"))).unwrap();
    home.shell("$K pin new").await.assert_failed(1, "cannot survey");
    assert_eq!(home.world.read("home/.config/keystile/copy"), "");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_signal_that_asks_for_no_stop_loses_none_of_the_last_output() {
    use rustix::process::Signal;

    let world = crate::support::World::new().await;
    world.write("audit.jsonl", "");
    // This is more than one pipe holds, so some is still with us when the agent has exited.
    let child = world.run(&["head", "-c", "100000", "/dev/zero"]).spawn().unwrap();
    eventually("the agent has exited", async || world.read("audit.jsonl").contains("revoke")).await;
    for signal in [Signal::CHILD, Signal::WINCH, Signal::USR1] {
        crate::support::signal(&child, signal);
    }
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(crate::support::ended(child).await.success().len(), 100_000);
}

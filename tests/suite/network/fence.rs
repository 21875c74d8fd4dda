//! The fence and `[agent]`'s paths: what passes, what is reported, and what is left behind.

use std::os::unix::net::UnixListener;

use keystile::domain::Address;
use nix::libc;
use tokio::net::TcpListener;

use super::GITHUB_TOKEN;
use super::machine::Machine;
use crate::confinement::spawn_without;
use crate::support::client::request;
use crate::support::{ended, eventually, finish};

#[tokio::test]
#[ignore = "needs root, user namespaces and Node"]
async fn named_ports_pass_in_both_directions_and_the_metric_says_fenced() {
    let machine = Machine::new().await;
    machine.mock.serve(TcpListener::bind("127.0.0.1:5432").await.unwrap(), None);
    machine.allow_hosts("['localhost:5432']");
    machine.edit_policy("# publish", "publish");
    let server = r#"const answer = async (_, response) => response.end(await (await fetch("http://localhost:5432/inward")).text());
        for (const port of [3001, 3000]) http.createServer(answer).listen(port, "localhost", () => fs.writeFileSync("ready", ""));
        process.stdin.on("end", process.exit).resume()"#;
    let mut shell = machine.shell(r#"exec $K run --admin 127.0.0.1:7451 -- node -e "$SERVER""#);
    let mut child =
        shell.env("SERVER", server).stdin(std::process::Stdio::piped()).spawn().unwrap();
    eventually("it listens", async || machine.world.path("home/work/ready").exists()).await;
    let get = async |port, path| {
        request(&Address::loopback(port), "GET", path, &[("host", "localhost")], "").await.text
    };
    assert!(get(3000, "/").await.contains("mock"));
    assert!(keystile::os::net::connect(&Address::loopback(3001)).await.is_err());
    assert!(get(7451, "/metrics").await.contains("\nkeystile_network_fenced 1\n"));
    drop(child.stdin.take());
    ended(child).await.success();
}

#[tokio::test]
#[ignore = "needs root, user namespaces and PEER_PYTHON"]
async fn only_listed_sockets_and_the_agents_own_are_open_with_landlock_or_masks() {
    let machine = Machine::new().await;
    machine.edit_policy("[agent]\n", "[agent]\nsockets = ['~/listed.sock']\n");
    let names = ["home/listed.sock", "home/work/near.sock", "home/other.sock"];
    let _listeners = names.map(|name| UnixListener::bind(machine.world.path(name)).unwrap());
    machine.hand_over().await;
    let script = r#"$PYTHON -c '
from socket import *
own = create_server("/tmp/own.sock", family=AF_UNIX)
print([socket(AF_UNIX).connect_ex(path) == 0 for path in ["../listed.sock", "near.sock", "/tmp/own.sock", "../other.sock"]])'"#;
    assert_eq!(machine.run(script).await.success(), "[True, True, True, False]\n");
    let mut shell = machine.shell(r#"$K run -- bash -c "$SCRIPT""#);
    shell.env("SCRIPT", script);
    let masked = ended(spawn_without(&[libc::SYS_landlock_create_ruleset], shell)).await;
    assert!(masked.stderr.contains("after the launch stays open"), "{}", masked.stderr);
    assert_eq!(masked.success(), "[True, True, True, False]\n");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn without_namespaces_the_proxy_still_holds_the_tokens_and_all_say_that_there_is_no_fence() {
    let machine = Machine::new().await;
    let shell =
        async |script| ended(spawn_without(&[libc::SYS_unshare], machine.shell(script))).await;
    assert!(
        finish(&mut machine.shell("$K doctor"))
            .await
            .success()
            .contains("the probe found no way out")
    );
    let report = shell("$K doctor").await.success();
    assert!(
        report.contains("there is no network fence")
            && report.contains("allow unprivileged user and network namespaces"),
        "{report}"
    );

    let script = "TMPDIR=$PWD $K run --admin 127.0.0.1:7451 -- sh -c 'curl -s https://api.github.com/user 127.0.0.1:7451/metrics; env; touch ~/new'";
    let unfenced = shell(script).await;
    assert!(
        unfenced.stderr.contains("there is no network fence")
            && !unfenced.stdout.contains(GITHUB_TOKEN),
        "{unfenced:?}"
    );
    assert!(
        ["network_fenced 0", "network_fence_missing 1"]
            .iter()
            .all(|it| unfenced.stdout.contains(it))
    );
    assert_eq!(machine.mock.seen()[0].header("authorization"), format!("Bearer {GITHUB_TOKEN}"));
    assert!(!machine.world.path("home/new").exists());

    machine.edit_policy(r#"fence = "auto""#, r#"fence = "required""#);
    shell("$K run -- touch ran").await.assert_failed(1, "there is no network fence");
    assert!(!machine.world.path("home/work/ran").exists());
    assert_eq!(shell("$K doctor").await.code, Some(1));
}

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn hiding_what_is_missing_leaves_nothing_in_its_place() {
    let machine = Machine::new().await;
    let listing =
        async || finish(&mut machine.shell("cd; find . -mindepth 1 | sort")).await.success();
    let before = listing().await;
    finish(&mut machine.shell("$K check && $K doctor")).await.success();
    assert_eq!(listing().await, before);
    machine
        .run(
            "test ! -e ~/.netrc -a ! -e ~/.git-credentials -a ! -e ~/.npmrc -a ! -e ~/.claude.json",
        )
        .await
        .success();
    let after = listing().await;
    assert!(
        [".netrc", ".ssh", ".aws", "credentials", "token", "json"]
            .iter()
            .all(|name| !after.contains(name)),
        "{after}"
    );
}

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn a_placeholder_opens_only_its_own_api() {
    let machine = Machine::new().await;
    machine.edit_policy("[apis.github]\n", "[apis.github]\nbase_url_env = 'GITHUB_API_URL'\n");
    let script = r#"for try in "$GH_TOKEN $GITHUB_API_URL/user" "$OPENAI_API_KEY $GITHUB_API_URL/user" "$GH_TOKEN $KEYSTILE_URL/v1/session"; do
        curl -s -o /dev/null -w '%{http_code} ' --oauth2-bearer $try
    done"#;
    assert_eq!(machine.run(script).await.success(), "200 401 401 ");
    assert_eq!(machine.mock.take(), ["GET /user"]);
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn neither_a_fifo_nor_shared_memory_outside_can_be_written() {
    let machine = Machine::new().await;
    // The agent's temporary folder, where the test's home is, stays open to a FIFO that is carried in.
    let script = r#"mkdir ~/tmp; export TMPDIR=~/tmp; mkfifo ~/fifo; readlink /proc/self/ns/ipc
        $K run -- bash -c 'readlink /proc/self/ns/ipc; (exec 3<>~/fifo) || echo shut'"#;
    let shown = finish(&mut machine.shell(script)).await.success();
    let [outside, inside, fifo] = Vec::from_iter(shown.lines())[..] else { panic!("{shown}") };
    assert!(outside != inside && fifo == "shut", "{shown}");
}

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn a_link_that_an_agent_could_have_left_never_widens_a_launch() {
    let machine = Machine::new().await;
    machine.edit_policy(r#"writable = ["{cwd}", "#, r#"writable = ["{cwd}", "{cwd}/out", "#);
    finish(&mut machine.shell("ln -s ~ out")).await.success();
    machine.run("touch ~/new").await.assert_failed(1, "link");
    assert!(!machine.world.path("home/new").exists());
}

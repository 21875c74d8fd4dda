//! A server as a child process.

use rustix::process::Signal;
use serde_json::json;

use super::Rig;
use crate::support::agent::{Agent, call, refusal, text_of};
use crate::support::client::Protocol;
use crate::support::mock_server::{PIPE, result};
use crate::support::process::{is_running, until_gone};
use crate::support::sidecar::Sidecar;
use crate::support::{eventually, finish, signal};

/// A child that ignores SIGTERM and the end of its stdin, and has a child that does the same.
async fn stubborn_processes(launcher: &[&str]) -> (Rig, Sidecar, Agent, [u32; 2]) {
    let rig = Rig::new(Protocol::Handshake).await;
    let script = r#"trap '' TERM; sleep 120 & echo $! > grandchild; exec "$0" mock --stubborn"#;
    rig.world.edit_policy(
        &json!([*PIPE, "mock"]).to_string(),
        &json!([launcher, &["sh", "-c", script, PIPE.to_str().unwrap()]].concat()).to_string(),
    );
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    text_of(&agent.call("echo", json!({})).await);
    let pids = [
        rig.mock.with(|script| script.pids[0]),
        rig.world.read("grandchild").trim().parse().unwrap(),
    ];
    assert!(pids.into_iter().all(is_running));
    (rig, sidecar, agent, pids)
}

#[tokio::test]
async fn no_process_outlives_its_session() {
    let (_rig, sidecar, agent, pids) = stubborn_processes(&[]).await;
    assert_eq!(sidecar.metric(r#"server_instances{target="s"}"#).await, Some(1.0));
    agent.client.http("DELETE", "/v1/session", &[], "").await;
    for pid in pids {
        until_gone(pid).await;
    }
    assert_eq!(sidecar.metric(r#"server_instances{target="s"}"#).await, Some(0.0));
}

async fn assert_no_process_outlives_us(launcher: &[&str]) {
    for ending in [Signal::TERM, Signal::KILL] {
        let (_rig, sidecar, _, pids) = stubborn_processes(launcher).await;
        signal(&sidecar.child, ending);
        for pid in pids {
            until_gone(pid).await;
        }
    }
}

#[tokio::test]
async fn no_process_outlives_us_however_we_end() {
    assert_no_process_outlives_us(&[]).await;
}

#[tokio::test]
#[ignore = "needs setsid"]
async fn a_server_that_leaves_its_process_group_does_not_outlive_us() {
    assert_no_process_outlives_us(&["setsid"]).await;
}

#[tokio::test]
async fn each_session_has_its_own_child_up_to_the_cap() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, first) = rig.set("max_instances = 2").serve(Protocol::Handshake).await;
    let (second, third) = (rig.other(&first, "b").await, rig.other(&first, "c").await);
    for agent in [&first, &second, &first] {
        text_of(&agent.call("echo", json!({})).await);
    }
    let answer = third.call("echo", json!({})).await;
    assert!(refusal(&answer) == "overloaded" && answer.to_string().contains("max_instances"));
    second.client.http("DELETE", "/v1/session", &[], "").await;
    text_of(&third.call("echo", json!({})).await);
    let served_by: Vec<usize> = rig.mock.received("tools/call").iter().map(|one| one.by).collect();
    assert_eq!(served_by, [0, 1, 0, 2]);
}

#[tokio::test]
async fn a_child_that_is_left_idle_is_stopped_and_started_again_when_needed() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.set("idle_limit = '100ms'").serve(Protocol::Handshake).await;
    text_of(&agent.call("echo", json!({})).await);
    until_gone(rig.mock.with(|script| script.pids[0])).await;
    text_of(&agent.call("echo", json!({})).await);
}

#[tokio::test]
async fn a_child_gets_no_shell_and_only_the_environment_that_the_policy_names() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.edit_policy(r#""mock"]"#, r#""mock", "$HOME; touch made"]"#);
    rig.set("env = { MODE = 'quiet', KEY = { env = 'API_KEY' }, NONE = { env = 'ABSENT', optional = true } }");
    let mut serve =
        rig.world.keystile(&["serve", "-c", rig.world.path("keystile.toml").to_str().unwrap()]);
    serve.current_dir("/").envs([
        ("API_KEY", "0123456789"),
        ("HOME", "/home/me"),
        ("CLOUD_TOKEN", "other"),
    ]);
    let sidecar = Sidecar::start(&rig.world, &mut serve).await;
    text_of(&Agent::of(&sidecar, Protocol::Handshake).call("echo", json!({})).await);

    let pid = rig.mock.with(|script| script.pids[0]);
    let read = |name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let path = std::env::var("PATH").unwrap();
    assert_eq!(
        read("environ"),
        format!("HOME=/home/me\0KEY=0123456789\0MODE=quiet\0PATH={path}\0")
    );
    assert!(read("cmdline").ends_with("\0$HOME; touch made\0") && !rig.world.path("made").exists());
    let group =
        |pid: u32| rustix::process::getpgid(rustix::process::Pid::from_raw(pid as i32)).unwrap();
    assert_ne!(group(pid), group(sidecar.child.id().unwrap()));
}

#[tokio::test]
async fn an_agent_under_run_does_not_inherit_a_servers_secret() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.set("env = { KEY = { env = 'API_KEY' }, DIR = { env = 'DATA', public = true } }");
    let mut run = rig.world.keystile(&["run", "-c", "keystile.toml", "--", "env"]);
    run.envs([("API_KEY", "0123456789"), ("COPY", "key=0123456789"), ("DATA", "/srv/data")]);
    let environment = finish(&mut run).await.success();
    assert!(
        !environment.contains("0123456789") && environment.contains("DATA=/srv/data"),
        "{environment}"
    );
}

#[tokio::test]
async fn stderr_never_blocks_a_child_and_is_logged_only_when_asked_for() {
    for (setting, is_logged) in [("", false), ("stderr = 'log'", true)] {
        let rig = Rig::new(Protocol::Handshake).await;
        let (sidecar, agent) = rig.set(setting).serve(Protocol::Handshake).await;
        let flood = format!("!{}", "x".repeat(300_000));
        rig.mock.plan("tools/call", &[&flood, "!at /private\u{1b}[2J", &result("{}")]);
        assert_eq!(agent.call("echo", json!({})).await["result"], json!({}));
        let log = sidecar.stop().await;
        assert_eq!(
            (log.contains("at /private"), log.contains(r"\u001b")),
            (is_logged, false),
            "{log}"
        );
    }
}

#[tokio::test]
async fn a_child_that_dies_fails_its_calls_and_is_started_again() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[]);
    let started = agent.start(1, "tools/call", call("echo", json!({})));
    rig.mock.hang_up(rig.mock.until_received("tools/call", 1).await.by);
    let answer = started.await.unwrap().next().await;
    assert_eq!(
        (refusal(&answer).as_str(), &answer["error"]["data"]["error"]["retryable"]),
        ("upstream_failed", &json!(false))
    );
    sidecar.until_logged("exit status: 3").await;
    eventually("it is back", async || agent.call("echo", json!({})).await["result"].is_object())
        .await;
    assert_eq!(rig.mock.received("tools/call").len(), 2);
}

#[tokio::test]
async fn a_child_that_cannot_start_is_tried_ever_more_rarely() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.edit_policy(&json!(*PIPE).to_string(), r#""./absent""#);
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    eventually("the pause has grown", async || {
        let error = &agent.call("echo", json!({})).await["error"]["data"]["error"];
        assert_eq!(
            (&error["code"], &error["retryable"]),
            (&json!("upstream_failed"), &json!(true))
        );
        error["retry_after_ms"].as_u64().unwrap() > 500
    })
    .await;
    assert!(sidecar.metric(r#"server_failures_total{target="s"}"#).await.unwrap() <= 4.0);
    assert_eq!(sidecar.admin_get("/readyz").await.status, 200);
    assert!(sidecar.stop().await.contains("absent: No such file"));
}

#[tokio::test]
async fn a_drain_ends_the_streams_and_answers_every_call() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.set("limits", "drain = '2s'");
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let mut listening = agent.listen(&[]).await;
    let mut calls = Vec::new();
    for count in 1..=2 {
        rig.mock.plan("tools/call", &[]);
        calls.push(agent.start(1, "tools/call", call("echo", json!({}))));
        rig.mock.until_received("tools/call", count).await;
    }
    let stopping = tokio::spawn(sidecar.stop());
    assert!(listening.next().await.is_null());
    rig.mock.tell(&rig.mock.received("tools/call")[0], &result("{}"));
    assert_eq!(calls.remove(0).await.unwrap().next().await["result"], json!({}));
    assert_eq!(refusal(&calls.remove(0).await.unwrap().next().await), "upstream_failed");
    stopping.await.unwrap();
}

#[tokio::test]
async fn a_child_runs_in_the_policys_folder_or_in_cwd() {
    for (line, folder) in [("", ""), ("cwd = 'a'", "a"), ("cwd = '{cwd}/b'", "a/b")] {
        let rig = Rig::new(Protocol::Handshake).await;
        std::fs::create_dir_all(rig.world.path("a/b")).unwrap();
        rig.world.edit_policy(r#""mock"]"#, &format!("{}]", json!(rig.world.path("mock"))));
        rig.set(line);
        let mut serve = rig.world.keystile(&["serve", "-c", "../keystile.toml"]);
        let sidecar = Sidecar::start(&rig.world, serve.current_dir(rig.world.path("a"))).await;
        text_of(&Agent::of(&sidecar, Protocol::Handshake).call("echo", json!({})).await);
        let link = format!("/proc/{}/cwd", rig.mock.with(|script| script.pids[0]));
        assert_eq!(std::fs::read_link(link).unwrap(), rig.world.path(folder), "{line}");
    }
    let rig = Rig::new(Protocol::Handshake).await;
    finish(&mut rig.set("cwd = 'absent'").world.keystile(&["check"]))
        .await
        .assert_failed(2, "is not a folder");
}

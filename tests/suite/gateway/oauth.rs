//! `login`, `logout` and refreshing, against the official SDK's authorization server.

use std::process::Stdio;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::Rig;
use crate::support::agent::{Agent, refusal, text_of};
use crate::support::client::Protocol;
use crate::support::node::NodeServer;
use crate::support::{Ended, World, ended, finish, in_time};

const SIGNED_IN: &str = "signed in with [redacted]";

/// What `BROWSER` runs: it follows the server's page to our callback.
pub const BROWSER: &str = "#!/bin/sh\nexec curl -sL -o /dev/null \"$1\"\n";

async fn before_a_server() -> (World, NodeServer) {
    let world = Rig::new(Protocol::Handshake).await.world;
    let server = NodeServer::start(&world, "oauth.mjs").await;
    let command = world
        .read("keystile.toml")
        .lines()
        .find(|it| it.starts_with("command"))
        .unwrap()
        .to_owned();
    world.edit_policy(&command, &format!("url = '{}'\noauth = true", server.url));
    world.keep_state();
    world.edit_policy(r#"["echo"]"#, r#"["whoami"]"#);
    (world, server)
}

/// Logs in as if the browser were on another machine. `edit` changes the address that is pasted.
async fn paste(world: &World, edit: impl FnOnce(String) -> String) -> Ended {
    let mut login =
        world.keystile(&["login", "s", "--no-browser"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut page = String::new();
    in_time(BufReader::new(login.stdout.as_mut().unwrap()).read_line(&mut page)).await.unwrap();
    assert!(page.contains("code_challenge_method=S256") && page.contains("scope=notes"), "{page}");
    let mut visit =
        world.command("curl", &["-s", "-o", "/dev/null", "-w", "%{redirect_url}\n", page.trim()]);
    let address = edit(finish(&mut visit).await.success());
    login.stdin.as_mut().unwrap().write_all(address.as_bytes()).await.unwrap();
    ended(login).await
}

fn logins(world: &World) -> Vec<String> {
    let files = std::fs::read_dir(world.path("state/logins")).into_iter().flatten();
    let names = files.map(|it| format!("state/logins/{}", it.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(".json")).collect()
}

async fn assert_needs_login(agent: &Agent) {
    let answer = agent.call("whoami", json!({})).await;
    refusal(&answer);
    assert!(answer.to_string().contains("keystile login s"), "{answer}");
}

#[tokio::test]
#[ignore = "needs Node, curl and the packages of tests/peers"]
async fn a_login_by_browser_is_private_redacted_and_ended_by_logout() {
    let (world, server) = before_a_server().await;
    world.write("browser", BROWSER);
    world.set_mode("browser", 0o700);
    finish(&mut world.keystile(&["pin", "s"])).await.assert_failed(1, "keystile login s");
    finish(world.keystile(&["login", "s"]).env("BROWSER", world.path("browser"))).await.success();
    let [file] = &logins(&world)[..] else { panic!("not one login") };
    assert_eq!(world.mode(file), 0o600);
    let stored: serde_json::Value = world.read(file).parse().unwrap();

    let sidecar = world.serve().await;
    let agent = Agent::of(&sidecar, Protocol::Stateless);
    assert_eq!(text_of(&agent.call("whoami", json!({})).await), SIGNED_IN);
    finish(&mut world.keystile(&["logout", "s"])).await.success();
    assert_needs_login(&agent).await;
    let written = sidecar.stop().await + &world.read("audit.jsonl");
    for name in ["access_token", "refresh_token"] {
        assert!(!written.contains(stored["credentials"]["token_response"][name].as_str().unwrap()));
    }
    server.assert_printed(&["login"]).await;
}

#[tokio::test]
#[ignore = "needs Node, curl and the packages of tests/peers"]
async fn a_call_opens_no_browser_and_a_running_sidecar_takes_up_a_pasted_login() {
    let (world, server) = before_a_server().await;
    world.write("browser", "#!/bin/sh\ntouch opened\n");
    world.set_mode("browser", 0o700);
    let mut serve = world.keystile(&["serve"]);
    let sidecar = crate::support::sidecar::Sidecar::start(
        &world,
        serve.env("BROWSER", world.path("browser")),
    )
    .await;
    let agent = Agent::of(&sidecar, Protocol::Handshake);
    assert_needs_login(&agent).await;
    paste(&world, |it| it.replace("state=", "state=x"))
        .await
        .assert_failed(1, "not the URL at which this login ended");
    assert!(logins(&world).is_empty() && !world.path("opened").exists());

    paste(&world, |it| it).await.success();
    let works = async || agent.call("whoami", json!({})).await.to_string().contains(SIGNED_IN);
    crate::support::eventually("the login is used", works).await;
    server.post("/revoke").await;
    assert_needs_login(&agent).await;
    server.assert_printed(&["login", "refused"]).await;
}

#[tokio::test]
#[ignore = "needs Node, curl and the packages of tests/peers"]
async fn parallel_sidecars_refresh_once_and_keep_the_login() {
    let (world, server) = before_a_server().await;
    paste(&world, |it| it).await.success();
    let mut sidecars = Vec::new();
    for number in 0..4 {
        let policy =
            world.read("keystile.toml").replace("\"control\"", &format!("'control{number}'"));
        world.write(
            "keystile.toml",
            policy.replace(&format!("'control{}'", number - 1), &format!("'control{number}'")),
        );
        sidecars.push(world.serve().await);
    }
    let agents = Vec::from_iter(sidecars.iter().map(|it| Agent::of(it, Protocol::Handshake)));
    for _ in 0..3 {
        for answer in join_all(agents.iter().map(|it| it.call("whoami", json!({})))).await {
            assert_eq!(text_of(&answer), SIGNED_IN);
        }
        server.post("/expire").await;
    }
    server.assert_printed(&["login", "refresh", "refresh"]).await;
}

#[tokio::test]
#[ignore = "needs Node, curl and the packages of tests/peers"]
async fn a_login_is_never_sent_to_another_url() {
    let (world, server) = before_a_server().await;
    paste(&world, |it| it).await.success();
    let other = crate::support::mock_server::MockServer::new(Protocol::Handshake);
    world.edit_policy(&server.url, &other.serve_http().await);
    finish(&mut world.keystile(&["pin", "s"])).await.success();
    assert!(
        other
            .with(|script| script.heads.iter().all(|it| !it.headers.contains_key("authorization")))
    );
}

//! `keystile run`.

use std::collections::HashMap;
use std::process::Stdio;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::{BINARY, GENERAL, World, ended, finish, in_time, signal};

#[tokio::test]
async fn the_child_gets_a_token_and_no_key_under_any_name_or_spelling() {
    let world = World::new().await;
    world.edit_policy(r#"{ file = "agent.key" }"#, r#"{ env = "MY_KEY" }"#);
    world.append_to_policy("[agent]\ndrop_env = ['DEPLOY_TOKEN']");
    let (hex, nsec) = (world.secret_hex(), world.nsec());
    let mut run = world.run(&["env"]);
    run.envs([
        ("MY_KEY", hex.clone()),
        ("UPPER", hex.to_uppercase()),
        ("AS_NSEC", nsec.to_uppercase()),
        ("IN_JSON", format!(r#"{{"servers":[{{"env":{{"K":"{nsec}"}}}}]}}"#)),
        ("BASE64", STANDARD.encode(world.agent.secret_key().as_secret_bytes())),
        (&format!("K_{hex}"), "in the name".into()),
        ("BUZZ_PRIVATE_KEY", "some other key".into()),
        ("nostr_private_key", "some other key".into()),
        ("DEPLOY_TOKEN", "dropped by name".into()),
        ("KEYSTILE_TOKEN_FILE", "another session's".into()),
        ("KEPT", "a value, with spaces".into()),
        ("PUBLIC", world.agent.public_key().to_hex()),
    ]);
    let printed = finish(&mut run).await.success();
    let seen: HashMap<&str, &str> =
        printed.lines().filter_map(|line| line.split_once('=')).collect();
    let mut names: Vec<&str> = seen.keys().copied().collect();
    names.sort_unstable();
    assert_eq!(names, ["KEPT", "KEYSTILE_TOKEN", "KEYSTILE_URL", "PATH", "PUBLIC"]);
    assert_eq!(seen["KEPT"], "a value, with spaces");
    assert!(
        seen["KEYSTILE_TOKEN"].starts_with("kst_")
            && seen["KEYSTILE_URL"].starts_with("http://127.0.0.1:")
    );
}

#[tokio::test]
async fn the_session_ends_with_the_child_and_no_other_listener_opens() {
    let world = World::new().await;
    assert_eq!(finish(&mut world.run(&["ls", "control", "token"])).await.stdout, "");
    let actions: Vec<_> = world.audit().iter().map(|line| line["action"].clone()).collect();
    assert_eq!(actions, ["mint", "revoke"]);

    let listeners = |log: String| log.matches("listening").count();
    assert_eq!(listeners(finish(&mut world.run(&["true"])).await.stderr), 1);
    let mut with_admin =
        world.keystile(&["run", "-c", "keystile.toml", "--admin", "127.0.0.1:0", "--", "true"]);
    assert_eq!(listeners(finish(&mut with_admin).await.stderr), 2);
}

#[tokio::test]
async fn exit_status_and_streams_pass_through() {
    let world = World::new().await;
    for (script, status) in [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", 137)] {
        assert_eq!(finish(&mut world.run(&["sh", "-c", script])).await.code, Some(status));
    }
    finish(&mut world.run(&["./no-such-program"])).await.assert_failed(127, "cannot start");
    finish(&mut world.run(&["./keystile.toml"])).await.assert_failed(126, "cannot start");

    let mut child = world.run(&["cat"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"only this").await.unwrap();
    assert_eq!(ended(child).await.success(), "only this");
}

#[tokio::test]
async fn signals_reach_the_child_which_decides_how_to_end() {
    let world = World::new().await;
    let signals = [
        ("TERM", Signal::TERM),
        ("INT", Signal::INT),
        ("HUP", Signal::HUP),
        ("USR1", Signal::USR1),
    ];
    for (name, which) in signals {
        // A test that was started in the background or under nohup would hand some of these on ignored.
        let script = format!("trap 'exit 9' {name}; echo up; while :; do sleep 0.05; done");
        let mut command = world.command("env", &[]);
        if cfg!(target_os = "linux") {
            command.arg("--default-signal");
        }
        command.args([BINARY, "run", "-c", "keystile.toml", "--", "sh", "-c", &script]);
        let mut child = command.spawn().unwrap();
        in_time(BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await.unwrap();
        signal(&child, which);
        assert_eq!(ended(child).await.code, Some(9), "{name}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_signal_that_was_ignored_stays_ignored() {
    let world = World::new().await;
    let run = [BINARY, "run", "-c", "keystile.toml", "--", "sh", "-c", "kill -HUP $$; echo alive"];
    assert_eq!(finish(&mut world.command("nohup", &run)).await.success(), "alive\n");
}

#[tokio::test]
async fn a_doubtful_start_runs_nothing() {
    let world = World::new().await;
    let marker = ["--", "touch", "ran"];
    finish(world.keystile(&["run"]).args(marker))
        .await
        .assert_failed(2, "never reads ./keystile.toml");
    let mut bad_variable =
        world.keystile(&["run", "-c", "keystile.toml", "--var", "channel=general"]);
    finish(bad_variable.args(marker)).await.assert_failed(2, "expected a UUID");
    let with_key = finish(&mut world.run(&["touch", "ran", &world.secret_hex()])).await;
    with_key.assert_failed(2, "holds the key");

    world.append_to_policy("[roles.second]");
    let mut no_role = world.keystile(&["run", "--var", &format!("channel={GENERAL}")]);
    finish(no_role.env("KEYSTILE_CONFIG", "keystile.toml").args(marker))
        .await
        .assert_failed(2, "name a role");
    assert!(!world.path("ran").exists());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_agent_that_suspends_itself_suspends_us() {
    let world = World::new().await;
    let child = world.run(&["sh", "-c", "kill -STOP $$"]).process_group(0).spawn().unwrap();
    let (pid, group) =
        (child.id().unwrap(), rustix::process::Pid::from_raw(child.id().unwrap() as i32));
    crate::support::process::until_stopped(pid).await;
    rustix::process::kill_process_group(group.unwrap(), rustix::process::Signal::CONT).unwrap();
    crate::support::ended(child).await.success();
}

//! `keygen`, `health`, `completions` and the help texts.

use serde_json::Value;

use crate::support::{World, finish};

#[tokio::test]
async fn keygen_shows_only_the_public_half_and_replaces_nothing() {
    let world = World::new().await;
    let made = finish(&mut world.keystile(&["keygen", "keys/new.key", "--json"])).await;
    let secret = world.read("keys/new.key");
    let keys = nostr::key::Keys::parse(&secret).unwrap();
    let printed = format!("{made:?}");
    assert!(!printed.contains(&secret) && !printed.contains(&keys.secret_key().to_secret_hex()));
    let made: Value = serde_json::from_str(&made.success()).unwrap();
    assert_eq!(made["public_key"], keys.public_key().to_hex());
    assert_eq!([world.mode("keys"), world.mode("keys/new.key")], [0o700, 0o600]);

    std::os::unix::fs::symlink("elsewhere", world.path("link")).unwrap();
    for taken in ["keys/new.key", "link"] {
        finish(&mut world.keystile(&["keygen", taken]))
            .await
            .assert_failed(1, "never written over");
    }
    assert_eq!(world.read("keys/new.key"), secret);
    assert!(
        finish(&mut world.keystile(&["keygen", "here.key"])).await.success().starts_with("npub1")
    );
}

#[tokio::test]
async fn init_and_keygen_give_a_policy_that_posts() {
    let world = World::new().await;
    let policy = finish(&mut world.keystile(&["init", "sidecar"])).await.success();
    let made = finish(&mut world.keystile(&["keygen", "keys/agent.key"])).await.success();
    let key = made.lines().last().unwrap().parse().unwrap();
    world.relay.with(|script| script.buzz.admit_only([key]));
    let policy = policy
        .replace("wss://buzz.example", &world.relay.url)
        .replace(":7450", ":0")
        .replace(":7451", ":0");
    world.write("keystile.toml", policy.replace(r#""text""#, r#""json""#));
    let sidecar = world.serve().await;
    assert_eq!(
        sidecar.agent.with_token(&world.read("run/agent/token")).say("hello").await["accepted"],
        true
    );
}

#[tokio::test]
async fn health_follows_the_sidecar_and_needs_no_key() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    std::fs::remove_file(world.path("agent.key")).unwrap();
    let everywhere = sidecar.admin.to_string().replace("127.0.0.1", "0.0.0.0");
    let ask = async || {
        finish(world.keystile(&["health"]).env("KEYSTILE_LISTEN_ADMIN", &everywhere)).await
    };
    assert_eq!(ask().await.success(), "ready\n");
    world.append_to_policy("[broken");
    assert_eq!(ask().await.success(), "ready\n");
    let wrong_port = sidecar.agent.address.to_string();
    finish(&mut world.keystile(&["health", "--admin", &wrong_port]))
        .await
        .assert_failed(1, "not ready");
    sidecar.stop().await;
    ask().await.assert_failed(1, "no sidecar answers");
}

#[tokio::test]
async fn every_help_has_an_example() {
    let (world, mut commands, mut seen) = (World::new().await, vec![Vec::new()], 0);
    while let Some(words) = commands.pop() {
        let help = finish(world.keystile(&[]).args(&words).arg("--help")).await.success();
        assert!(help.contains("Example"), "{words:?}");
        let lists = help.split("\n\n").filter(|part| {
            part.lines().next().is_some_and(|it| {
                it.ends_with(':') && (it == "Commands:" || words.is_empty() && it != "Options:")
            })
        });
        let listed = lists.flat_map(|list| list.lines().skip(1));
        let names =
            listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        commands.extend(names.map(|name| [&words[..], &[name.to_owned()]].concat()));
        seen += 1;
    }
    assert!(seen >= 34, "only {seen} were found");
}

#[tokio::test]
async fn each_shells_completions_have_our_commands_but_not_our_helpers() {
    let world = World::new().await;
    for shell in ["zsh", "fish", "powershell", "bash"] {
        let script = finish(&mut world.keystile(&["completions", shell])).await.success();
        assert!(script.contains("doctor") && !script.contains("warden"), "{shell}");
    }
}

#[tokio::test]
#[ignore = "needs bash"]
async fn bash_completes_commands_and_flags() {
    let world = World::new().await;
    world.write("script", finish(&mut world.keystile(&["completions", "bash"])).await.success());
    for (words, offered) in
        [("con", "connect\n"), ("serve --wa", "--watch\n"), ("init si", "sidecar\n")]
    {
        let complete = format!(
            r#"source ./script; COMP_WORDS=(keystile {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _keystile keystile "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(finish(&mut world.command("bash", &["-c", &complete])).await.success(), offered);
    }
}

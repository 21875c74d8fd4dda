//! Starting and ending the agent, and what it is given.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::samples::{Format, Mention};
use super::{Rig, prompt_params, request};
use crate::support::process::until_gone;
use crate::support::{BINARY, GENERAL, World, ended, finish, signal};

const HARNESS_GIT: [(&str, &str); 8] = [
    ("user.name", "Scout"),
    ("nostr.keyfile", "/tmp/buzz-acp-git-1/.nostr-key"),
    ("credential.helper", "nostr"),
    ("gpg.format", "x509"),
    ("gpg.x509.program", "git-sign-nostr"),
    ("commit.gpgSign", "true"),
    ("tag.gpgSign", "true"),
    ("user.email", "scout@example.com"),
];

fn git_variables() -> Vec<(String, String)> {
    let each = HARNESS_GIT.iter().enumerate().flat_map(|(n, (key, value))| {
        [
            (format!("GIT_CONFIG_KEY_{n}"), key.to_string()),
            (format!("GIT_CONFIG_VALUE_{n}"), value.to_string()),
        ]
    });
    each.chain([("GIT_CONFIG_COUNT".into(), "8".into())]).collect()
}

#[tokio::test]
async fn the_key_is_in_nothing_that_the_agent_receives() {
    let world = World::new().await;
    let (nsec, hex) = (world.nsec(), world.secret_hex());
    let mut wrapper = world.acp(&[]);
    wrapper
        .env("COPY", format!("k={hex}"))
        .env("BUZZ_API_TOKEN", "api")
        .env("BUZZ_MANAGED_AGENT", "1");
    let mut rig = Rig::start(&world, wrapper).await;
    let environment = rig.agent_environment();
    world.assert_no_key_in(&environment);
    assert!(
        environment.contains("BUZZ_MANAGED_AGENT=1") && !environment.contains("TOKEN"),
        "{environment}"
    );

    let secrets = [
        ("BUZZ_PRIVATE_KEY", &*nsec),
        ("NOSTR_PRIVATE_KEY", "another key"),
        ("COPY", &hex),
        ("KEPT", "1"),
    ];
    let secrets = secrets.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let env: Vec<_> = secrets
        .into_iter()
        .chain(git_variables())
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect();
    let servers = json!([
        { "name": "dev", "command": "dev", "args": [format!("--key={nsec}")], "env": env },
        { "name": "buzz", "command": "buzz-mcp", "args": [], "env": [] },
    ]);
    for method in ["session/new", "session/load"] {
        let got = rig.ask(method, json!({ "sessionId": "s", "mcpServers": servers })).await;
        let [theirs, ours] = &got["params"]["mcpServers"].as_array().unwrap()[..] else {
            panic!("{got}")
        };
        assert_eq!(theirs["args"], json!(["--key=[a secret key, removed]"]));
        assert_eq!(theirs["env"][0], json!({ "name": "KEPT", "value": "1" }));
        assert!(
            !theirs.to_string().contains("nostr") && theirs.to_string().contains("Scout"),
            "{theirs}"
        );
        assert_eq!(
            (&ours["name"], Path::new(ours["command"].as_str().unwrap())),
            (&json!("buzz"), &*Path::new(BINARY).canonicalize().unwrap())
        );
    }
    let content = format!("mine is {nsec}, or\n{}\n{}.", &hex[..40], hex[40..].to_uppercase());
    let mention = Mention { content, ..Mention::new(GENERAL, &world.message_in(GENERAL)) };
    let got = rig.prompt("s", &mention.blocks(Format::OneBlock)).await.concat();
    assert!(
        got.contains(
            "Content: mine is [a secret key, removed], or\n[a secret key, removed].\nTags"
        ),
        "{got}"
    );
    let escaped: String = hex.chars().map(|c| format!("\\u{:04x}", c as u32)).collect();
    for line in [format!("not JSON {hex}"), format!(r#"{{"a":1,"a":"{escaped}"}}"#)] {
        rig.harness.say(line).await;
        assert!(rig.agent.line().await.contains("removed"));
    }
    world.assert_no_key_in(&rig.agent.heard);
    let token = rig.open("t").await.token;
    rig.agent.say(json!({ "found": [nsec, token] })).await;
    world.assert_no_key_in(&rig.harness.line().await);
    assert!(!rig.harness.heard.contains(&token));
    world.assert_no_key_in(&rig.stop().await.stderr);
}

#[tokio::test]
async fn all_else_passes_byte_for_byte_in_both_directions() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let large = json!({ "method": "session/update", "params": "x".repeat(2 << 20) }).to_string();
    for line in [
        r#"{ "id":0, "method":"initialize", "params":{"protocolVersion":2,"n":1.50e+3,"s":"\u00e9\ud800"} }"#,
        r#"{"jsonrpc":"2.0","id":"perm-1","result":{"outcome":{"optionId":"yes"}}}"#,
        r#"{"id":7,"method":"session/prompt","params":{"sessionId":"s", "prompt":[{"type":"text","text":"Is `buzz messages send` a CLI?"},{"type":"image","data":"AA=="}]}}"#,
        r#"{"id":8,"method":"session/prompt","params":[]}"#,
        "starting up…",
        &large,
    ] {
        rig.harness.say(line).await;
        assert!(rig.agent.line().await == line);
        rig.agent.say(line).await;
        assert!(rig.harness.line().await == line);
    }
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_commit_works_although_the_harness_forces_signing() {
    let world = World::new().await;
    let script = "git init -q . && git commit -q --allow-empty -m one && git tag -m v v1 && git log --format=%an";
    let forced = finish(world.command("sh", &["-c", script]).envs(git_variables())).await;
    forced.assert_failed(128, "failed to write commit");

    let mut wrapper =
        world.acp(&[]).envs(git_variables()).args(["sh", "-c", script]).spawn().unwrap();
    let _open = wrapper.stdin.take();
    assert_eq!(ended(wrapper).await.success(), "Scout\n");
}

#[tokio::test]
async fn with_no_key_it_serves_a_model_list_and_refuses_a_prompt() {
    let world = World::new().await;
    for mut wrapper in [world.acp(&[]), world.acp_with(&[])] {
        for name in ["BUZZ_PRIVATE_KEY", "BUZZ_RELAY_URL", "BUZZ_AUTH_TAG"] {
            wrapper.env_remove(name);
        }
        let mut rig = Rig::start(&world, wrapper).await;
        let server = |env| json!({ "mcpServers": [{ "name": "dev", "env": env }] });
        let got = rig
            .ask(
                "session/new",
                server(json!([{ "name": "BUZZ_PRIVATE_KEY", "value": world.nsec() }])),
            )
            .await;
        assert_eq!(got["params"], server(json!([])));
        rig.answer(json!({ "sessionId": "s", "models": {} })).await;
        rig.harness.say(request(9, "session/prompt", prompt_params("s", &["hello".into()]))).await;
        let refusal = rig.harness.hear().await;
        assert!(
            refusal["id"] == 9
                && refusal["error"]["message"].as_str().unwrap().contains("BUZZ_PRIVATE_KEY")
        );
        // The agent hears this next, so the prompt did not reach it.
        assert_eq!(rig.ask("marker", json!({})).await["method"], "marker");
        world.assert_no_key_in(&rig.agent_environment());
        rig.stop().await.success();
    }
    assert_eq!(world.relay.connections(), 0);
}

#[tokio::test]
async fn the_agent_ends_with_our_stdin_a_signal_or_a_kill_of_our_group() {
    let world = World::new().await;
    for way in ["stdin", "signal", "group"] {
        let mut wrapper = world.acp(&[]);
        wrapper.process_group(0);
        let mut rig = Rig::start(&world, wrapper).await;
        let pid = rig.agent_pid;
        rig.open("s").await;
        match way {
            "stdin" => drop(rig.harness),
            "signal" => signal(&rig.wrapper, Signal::TERM),
            _ => kill_process_group(
                Pid::from_raw(rig.wrapper.id().unwrap() as i32).unwrap(),
                Signal::KILL,
            )
            .unwrap(),
        }
        assert_eq!(ended(rig.wrapper).await.code, (way != "group").then_some(0));
        until_gone(pid).await;
    }
}

#[tokio::test]
async fn the_agents_status_is_ours_and_a_policy_in_its_folder_is_not_read() {
    let world = World::new().await;
    world.write("keystile.toml", "left here by the agent");
    let mut wrapper = world.keystile(&["acp", "sh", "-c", "echo last words; exit 7"]);
    let mut wrapper = wrapper.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let _open = wrapper.stdin.take();
    let exited = ended(wrapper).await;
    assert_eq!((exited.code, &*exited.stdout), (Some(7), "last words\n"));

    finish(world.acp(&[]).arg("no-such-agent"))
        .await
        .assert_failed(127, "cannot start no-such-agent");
    finish(world.acp(&[]).args(["cat", &world.nsec()])).await.assert_failed(2, "holds the key");
    let bad_relay = finish(world.acp(&[]).env("BUZZ_RELAY_URL", "x\"\n[roles]").arg("cat")).await;
    bad_relay.assert_failed(2, "built-in policy");
    let with_password =
        finish(world.acp(&[]).env("BUZZ_RELAY_URL", "ws://me:CANARY@relay.example").arg("cat"))
            .await;
    assert!(
        with_password.code == Some(2) && !with_password.stderr.contains("CANARY"),
        "{with_password:?}"
    );
}

#[tokio::test]
async fn an_agent_that_stops_reading_cannot_keep_us_from_ending() {
    let world = World::new().await;
    let mut wrapper = world.acp(&[]).args(["sleep", "600"]).spawn().unwrap();
    let mut harness = super::End::of(&mut wrapper);
    harness.say("x".repeat(70_000) + &"\n{}".repeat(100)).await;
    drop(harness);
    ended(wrapper).await.assert_failed(1, "stopped reading");
}

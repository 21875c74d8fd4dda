//! The real, unpatched Hermes, on a scripted model.

use tokio::net::TcpListener;

use super::{connected, world_with};
use crate::support::{BINARY, GENERAL, OTHER, World, finish, in_time, peer};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn hermes_turn(route: &str, model_script: &str) -> [String; 6] {
    let (script, config) = (format!("{ROOT}/tests/peers/hermes_turn.py"), format!("{ROOT}/config"));
    [peer("PEER_HERMES_PYTHON"), script, BINARY.into(), config, route.into(), model_script.into()]
}

#[tokio::test]
#[ignore = "needs PEER_HERMES_PYTHON, with hermes-agent"]
async fn a_sidecar_that_never_answers_does_not_break_a_hermes_turn() {
    let world = World::new().await;
    for route in ["hooks", "plugin"] {
        let never_answers = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut hermes = world.command("env", &[]);
        hermes
            .args(hermes_turn(route, "0"))
            .env("KEYSTILE_TOKEN", format!("kst_{}", "0".repeat(64)));
        hermes.env("KEYSTILE_URL", format!("http://{}", never_answers.local_addr().unwrap()));
        assert!(finish(&mut hermes).await.success().contains("CANARY-answer"));
        std::fs::remove_dir_all(world.path("hermes-home")).unwrap();
        in_time(never_answers.accept()).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PEER_HERMES_PYTHON, with hermes-agent"]
async fn hermes_runs_a_turn_and_its_owner_decrypts_start_tool_and_terminal() {
    let whole = |tool| vec!["started", "new session", "terminal executing", tool, "success"];
    for (route, platform, exit_code, channel, story) in [
        ("hooks", "", "0", GENERAL, whole("terminal completed")),
        ("hooks", "", "1", GENERAL, whole("terminal failed")),
        ("plugin", "", "1", GENERAL, whole("terminal failed")),
        ("plugin", "buzz", "0", OTHER, whole("terminal completed")),
        ("plugin", "telegram", "0", GENERAL, vec![]),
    ] {
        let world = world_with("liveness = '20s'").await;
        world.edit_policy("['{channel}']", "['*']");
        let command = hermes_turn(route, exit_code);
        let mut run = world.run(&[]);
        run.args(command);
        // What Hermes's gateway sets for a chat message. The published release has no Buzz adapter.
        let trigger = "ab".repeat(32);
        run.envs([
            ("HERMES_SESSION_PLATFORM", platform),
            ("HERMES_SESSION_CHAT_ID", OTHER),
            ("HERMES_SESSION_MESSAGE_ID", &trigger),
        ]);
        let ended = finish(&mut run).await;
        let log = ended.stderr.lines().filter(|line| line.starts_with('{')).collect::<String>();
        assert!(ended.success().contains("CANARY-answer"));

        let frames = world.frames();
        assert_eq!(world.story(), story, "{route} {platform}");
        assert!(frames.iter().all(|frame| frame["channelId"] == channel));
        let emitted = format!("{frames:?}{log}{}", world.read("audit.jsonl"));
        assert_eq!(
            (emitted.contains("CANARY"), emitted.contains(&trigger)),
            (false, platform == "buzz")
        );
    }
}

#[tokio::test]
#[ignore = "needs PEER_HERMES_PYTHON, with hermes-agent"]
async fn a_turn_that_hermes_gives_up_without_a_word_is_failed() {
    for route in ["hooks", "plugin"] {
        let world = world_with("liveness = '20s'").await;
        finish(world.run(&[]).args(hermes_turn(route, "refuse"))).await;
        assert_eq!(world.story(), ["started", "new session", "failed"], "{route}");
    }
}

#[tokio::test]
#[ignore = "needs PEER_HERMES_PYTHON, with hermes-agent"]
async fn the_plugin_skips_reviews_and_sub_agents_and_tells_each_outcome() {
    let world = world_with("liveness = '20s'\nbudget = '99/min'").await;
    let sidecar = connected(&world).await;
    let (script, plugins) =
        (format!("{ROOT}/tests/peers/hermes_plugin.py"), format!("{ROOT}/config/hermes-plugin"));
    let mut python = world.command(&peer("PEER_HERMES_PYTHON"), &["-B", &script]);
    python
        .env("HOME", world.path(""))
        .env("PYTHONPATH", plugins)
        .env("KEYSTILE_TOKEN_FILE", "token");
    finish(python.env("KEYSTILE_URL", sidecar.agent.address.to_url())).await.success();
    let turns = ["success", "cancelled", "failed", "failed", "cancelled"]
        .map(|end| ["started", "old session", end]);
    world.expect_story(&turns.concat()).await;
}

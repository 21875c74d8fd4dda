//! The real, unpatched Hermes, on a scripted model.

use super::world_with;
use crate::support::{BINARY, GENERAL, OTHER, finish};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[tokio::test]
#[ignore = "needs PEER_HERMES_PYTHON, with hermes-agent"]
async fn hermes_runs_a_turn_and_its_owner_decrypts_start_tool_and_terminal() {
    let python =
        std::env::var("PEER_HERMES_PYTHON").expect("PEER_HERMES_PYTHON is not set; see .ci/peers");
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
        let script = format!("{ROOT}/tests/peers/hermes_turn.py");
        let mut run =
            world.run(&[&python, &script, BINARY, &format!("{ROOT}/config"), route, exit_code]);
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

//! Loading a policy, and what is said when it is wrong.

use serde_json::json;

use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, OTHER, World, finish};

#[tokio::test]
async fn each_mistake_is_shown_at_its_line_with_a_remedy() {
    let world = World::new().await;
    let original = world.read("keystile.toml");
    let tools = r#"tools = ["send_message"]"#;
    let channels = r#"channels = ["{channel}"]"#;
    for (from, to, said) in [
        ("version = 1", "version = 2", "only `version = 1`"),
        ("[limits]", "[limts]", "did you mean `limits`?"),
        ("[limits]", "[limits", "error"),
        ("version = 1", "version\u{a0}= 1", "U+00A0"),
        ("control =", "contrl =", "did you mean `control`?"),
        (r#"agent = "127.0.0.1:0""#, r#"agent = "0.0.0.0:7450""#, "must be loopback"),
        (r#"level = "trace""#, r#"level = "trce""#, "did you mean `trace`?"),
        (r#"audit = "audit.jsonl""#, r#"audit = "./agent.key""#, "already used"),
        (r#"file = "agent.key""#, r#"file = "missing.key""#, "No such file"),
        (r#"file = "agent.key""#, r#"env = "UNSET""#, "is not set"),
        (r#"file = "owner.tag""#, r#"file = "missing.tag""#, "No such file"),
        ("relay = \"ws://", "relay = \"ftp://", "expected a relay URL"),
        ("relay =", "realy =", "did you mean `relay`?"),
        (r#"role = "assistant""#, r#"role = "asistant""#, "did you mean `assistant`?"),
        (GENERAL, "general", "expected a UUID"),
        (r#"token_file = "token""#, r#"token_file = "keystile.toml""#, "already used"),
        (r#"token_file = "token""#, "token_file_mode = 640\ntoken_file = 't'", "expected a mode"),
        (r#"ttl = "8h""#, "ttl = 3600", "with a unit"),
        (r#"channel = "uuid""#, r#"channel = "uid""#, "did you mean `uuid`?"),
        ("[[roles.assistant.allow]]", "[[roles.assistant.alow]]", "did you mean `allow`?"),
        ("[[roles.assistant.allow]]", "[roles.assistant.allow]", "double the brackets"),
        (r#"target = "buzz""#, r#"target = "buz""#, "did you mean `buzz`?"),
        (tools, r#"tools = ["send_mesage"]"#, "did you mean `send_message`?"),
        (tools, r#"tools = ["*"]"#, "name built-in tools exactly"),
        (tools, "tools = []", "can never match"),
        (tools, r#"tools = "send_message""#, "expected a list"),
        (channels, r#"channels = ["{chanel}"]"#, "did you mean `channel`?"),
        (channels, r#"channels = ["general"]"#, "expected a channel's UUID"),
        (channels, r#"chanels = ["*"]"#, "did you mean `channels`?"),
        (r#"name = "chat""#, r#"rate = "0/min""#, "rate above zero"),
        (r#"name = "chat""#, r#"name = "a\u001b[2J""#, "plain text"),
    ] {
        world.write("keystile.toml", &original);
        world.edit_policy(from, to);
        let number = original.lines().position(|line| line.contains(from)).unwrap() + 1;
        let checked = finish(&mut world.keystile(&["check"])).await;
        for expected in [said, &format!("keystile.toml:{number}:"), to.lines().next().unwrap()] {
            checked.assert_failed(2, expected);
        }
        let served = finish(&mut world.keystile(&["serve"])).await;
        assert_eq!((served.code, served.stderr), (Some(2), checked.stderr));
    }
    assert_eq!(world.relay.connections(), 0);
}

#[tokio::test]
async fn what_is_missing_is_named() {
    let world = World::new().await;
    let original = world.read("keystile.toml");
    for (from, to, said) in [
        ("version = 1", "", "missing key `version`"),
        (
            r#"agent = "127.0.0.1:0"
admin = "127.0.0.1:0""#,
            "agent = '127.0.0.1:7451'",
            "the same address",
        ),
        ("tools =", "# tools =", "an `allow` needs `tools`"),
        ("channels =", "# channels =", "an `allow` needs `channels`"),
        ("[buzz]\nrelay =", "# relay =", "add a [buzz] table"),
        ("[identity]\nkey = { file = \"agent.key\" }\nauth_tag", "#", "needs a key"),
        (r#"channel = "uuid""#, r#"channel = "int""#, "cannot hold a channel"),
        (
            "[[roles.assistant.allow]]",
            "[[roles.assistant.deny]]\nrate = '1/s'",
            "a `deny` has no rate",
        ),
    ] {
        world.write("keystile.toml", &original);
        world.edit_policy(from, to);
        finish(&mut world.keystile(&["check"])).await.assert_failed(2, said);
    }
    finish(&mut world.keystile(&["check", "-c", "absent.toml"]))
        .await
        .assert_failed(2, "absent.toml");
    world.write("keystile.toml", b"# caf\xe9\nversion = 1");
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "save it as UTF-8");
}

#[tokio::test]
async fn one_check_reports_mistakes_in_several_tables() {
    let world = World::new().await;
    for (from, to) in [("agent.key", "gone.key"), ("relay =", "realy ="), ("send_message", "post")]
    {
        world.edit_policy(from, to);
    }
    let report = finish(&mut world.keystile(&["check"])).await.stderr;
    assert_eq!(report.lines().filter(|line| line.starts_with("error")).count(), 3, "{report}");
}

#[tokio::test]
async fn a_policy_saved_on_windows_works_from_another_folder() {
    let world = World::new().await;
    world.edit_policy(GENERAL, &GENERAL.to_uppercase());
    world.edit_policy("{channel}", &GENERAL.to_uppercase());
    world.edit_policy("ws://", "http://");
    let text = format!("\u{feff}{}", world.read("keystile.toml").replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        world.write("keystile.toml", bytes);
        let mut serve = world.keystile(&["serve"]);
        serve.current_dir("/").env("KEYSTILE_CONFIG", world.path("keystile.toml"));
        let sidecar = Sidecar::start(&world, &mut serve).await;
        assert_eq!(sidecar.agent.say("hello").await["channel"], GENERAL);
        sidecar.stop().await;
    }
}

#[tokio::test]
async fn deployment_settings_come_from_variables_and_files() {
    let world = World::new().await;
    world.edit_policy(&format!("{:?}", world.relay.url), "{ env = 'OVERRIDDEN_SO_NEVER_READ' }");
    world.edit_policy(&format!("{GENERAL:?}"), "{ file = 'channel' }");
    world.set("buzz", "connect_to = { env = 'ABSENT', optional = true }");
    world.write("channel", format!("{OTHER}\n"));
    let mut serve = world.keystile(&["serve"]);
    let sidecar = Sidecar::start(&world, serve.env("KEYSTILE_BUZZ_RELAY", &world.relay.url)).await;
    assert_eq!(sidecar.agent.say("hello").await["channel"], OTHER);

    for (variable, value, said) in [
        ("KEYSTILE_LOG_LEVL", "info", "did you mean `level`?"),
        ("KEYSTILE_BUZZ_TIMEOUT", "soon", "KEYSTILE_BUZZ_TIMEOUT: expected a duration"),
        ("KEYSTILE_LISTEN_AGENT", "0.0.0.0:1", "must be loopback"),
    ] {
        let mut check = world.keystile(&["check"]);
        check.envs([("KEYSTILE_BUZZ_RELAY", world.relay.url.as_str()), (variable, value)]);
        let ended = finish(&mut check).await;
        ended.assert_failed(2, said);
        ended.assert_failed(2, variable);
    }
}

#[tokio::test]
async fn the_environment_cannot_widen_a_rule() {
    let world = World::new().await;
    let mut serve = world.keystile(&["serve"]);
    serve.envs([
        ("KEYSTILE_ROLES_ASSISTANT_ALLOW", "*"),
        ("KEYSTILE_SESSIONS_AGENT_VARS_CHANNEL", OTHER),
    ]);
    let sidecar = Sidecar::start(&world, &mut serve).await;
    assert_eq!(sidecar.agent.session().await.json["grants"][0]["channels"], json!([GENERAL]));

    world.edit_policy(r#"["{channel}"]"#, "[{ env = 'CHANNEL' }]");
    finish(world.keystile(&["check"]).env("CHANNEL", "*"))
        .await
        .assert_failed(2, "expected a string");
}

#[tokio::test]
async fn a_windows_path_in_double_quotes_is_named_as_the_cause() {
    let world = World::new().await;
    let policy = world.read("keystile.toml");
    for line in [
        r#"control = "C:\Users\dana\control""#,
        r#"control = "C:\temp\new""#,
        r#"control = "run\new""#,
        r#"control = "run\control""#,
    ] {
        world.write("keystile.toml", policy.replace(r#"control = "control""#, line));
        finish(&mut world.keystile(&["check"]))
            .await
            .assert_failed(2, "Windows path or a regex in single quotes");
    }
    world.write("keystile.toml", policy.replace(r#""control""#, r"'C:\temp\new'"));
    world.set("limits", "read_timeout = '30 s'\nmax_request = '1 MB'");
    let sidecar = world.serve().await;
    assert!(
        sidecar
            .agent
            .http("POST", "/mcp/buzz", &[], &" ".repeat(1_000_001))
            .await
            .text
            .contains("1000000 bytes")
    );
    assert!(world.path(r"C:\temp\new").exists());
}

#[tokio::test]
async fn variables_stay_text_and_errors_in_the_file_keep_their_line() {
    let world = World::new().await;
    let check = async |policy: &str, variables: &[(&str, &str)]| {
        world.write("layered.toml", format!("version = 1\n{policy}"));
        finish(world.keystile(&["check", "-c", "layered.toml"]).envs(variables.iter().copied()))
            .await
    };
    let text = [("KEYSTILE_LOG_AUDIT", "123"), ("KEYSTILE_LISTEN_AGENT", "[::1]:7450")];
    check("[log]\naudit = 5", &text).await.success();
    check("", &[("KEYSTILE_LOG_LEVEL", ""), ("keystile_log_level", "x")]).await.success();

    let level = [("KEYSTILE_LOG_LEVEL", "info")];
    check("[log]\nlevel = 5\nformat = 'jsno'", &level).await.assert_failed(2, "layered.toml:4:");
    check("[log]\naudit = 'layered.toml'", &level).await.assert_failed(2, "layered.toml:3:");
}

//! Changing the policy of a running sidecar.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::gateway::Rig;
use crate::support::client::{Protocol, code};
use crate::support::relay::Fault;
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, OTHER, World, eventually, finish};

const DENY_GENERAL: &str = "[[roles.assistant.deny]]\ntarget = 'buzz'\nchannels = ['{channel}']";

#[tokio::test]
async fn new_rules_bind_live_sessions_at_once_and_a_call_in_flight_finishes() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let minted = sidecar.agent.with_token(&world.mint(&[]).await);
    world.relay.on_events([Fault::StoreSilently]);
    let reload = async {
        eventually("the event is out", async || world.posts().len() == 1).await;
        world.edit_policy("{channel}", OTHER);
        assert_eq!(sidecar.reload().await, "applied");
        world.relay.push(json!(["OK", world.posts()[0].id, true, ""]));
    };
    tokio::join!(sidecar.agent.post(json!({ "content": "under way" })), reload);

    assert_eq!(world.read("token"), sidecar.agent.token);
    for agent in [&sidecar.agent, &minted] {
        assert_eq!(
            code(&agent.send(json!({ "content": "no", "channel": GENERAL })).await),
            "denied"
        );
        assert_eq!(agent.say("yes").await["channel"], OTHER);
    }
    assert_eq!((world.relay.received("EVENT").len(), world.relay.connections()), (3, 1));
}

#[tokio::test]
async fn a_bad_policy_leaves_the_old_one_in_force_and_shows() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let (good, key) = (world.read("keystile.toml"), world.secret_hex());
    // No reload needs it.
    std::fs::remove_file(world.path("agent.key")).unwrap();
    world.write("notes", "mine");
    let session = "[sessions.new]\nrole = 'assistant'\ntoken_file =";
    for (fault, said) in [
        ("[roles".to_owned(), "line "),
        (format!("[[roles.assistant.deny]]\ntarget = '{key}'"), "unknown target"),
        (
            format!(
                "[[tests]]\nvars.channel = '{GENERAL}'\ntarget = 'buzz'\ntool = 'send_message'\nexpect = 'allow'"
            ),
            "test failed",
        ),
        ("[activity]\nlivenes = '5s'".to_owned(), "did you mean `liveness`"),
        (format!("{session} 'notes'"), "not a token"),
        (format!("{session} 'audit.jsonl'"), "already used"),
        (format!("{session} 'notes/token'"), "cannot write"),
    ] {
        world.write("keystile.toml", format!("{good}\n{DENY_GENERAL}\n{fault}"));
        assert_eq!(sidecar.reload().await, "refused", "{fault}");
        sidecar.until_logged(said).await;
        assert_eq!(sidecar.agent.say("still allowed").await["accepted"], true);
    }
    assert_eq!(
        (world.read("notes").as_str(), sidecar.metric("policy_reload_failed").await),
        ("mine", Some(1.0))
    );
    world.write("keystile.toml", good);
    assert_eq!(sidecar.reload().await, "applied");
    assert_eq!(sidecar.metric("policy_reload_failed").await, Some(0.0));
    world.assert_no_key_in(&sidecar.stop().await);
}

#[tokio::test]
async fn a_change_to_another_table_is_reported_and_waits() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let original = world.read("keystile.toml");
    world.edit_policy(&world.relay.url, "ws://127.0.0.1:1");
    world.append_to_policy("[upstream]\nproxy = 'env'");
    assert_eq!(sidecar.reload().await, "applied");
    sidecar.until_logged(r#""tables":"buzz, upstream""#).await;
    assert_eq!(sidecar.metric("restart_required").await, Some(1.0));
    assert_eq!(sidecar.agent.say("on the old relay").await["accepted"], true);

    world.write(
        "keystile.toml",
        format!("# Laid out anew.\n{}", original.replace('"', "'").replace(" = ", "=")),
    );
    assert_eq!(sidecar.reload().await, "applied");
    assert_eq!(sidecar.metric("restart_required").await, Some(0.0));
}

#[tokio::test]
async fn a_rate_outlasts_a_reload_that_leaves_its_rule_alone() {
    let world = World::new().await;
    world.edit_policy("name = \"chat\"", "rate = '1/h'");
    let sidecar = world.serve().await;
    sidecar.agent.post(json!({ "content": "the one" })).await;
    // The rule has no name, and now has another place.
    let earlier = "[[roles.assistant.allow]]\ntarget = 'buzz'\ntools = ['get_memory']\n[[roles.assistant.allow]]";
    world.edit_policy("[[roles.assistant.allow]]", earlier);
    assert_eq!(sidecar.reload().await, "applied");
    assert_eq!(code(&sidecar.agent.say("another").await), "rate_limited");
    assert_eq!(world.relay.received("EVENT").len(), 1);
    world.edit_policy("1/h", "2/h");
    assert_eq!(sidecar.reload().await, "applied");
    sidecar.agent.post(json!({ "content": "another" })).await;
}

#[tokio::test]
async fn a_session_ends_with_its_role_or_with_a_value_that_the_role_no_longer_takes() {
    let world = World::new().await;
    let base = world.read("keystile.toml");
    let guests =
        |choices: &[&str]| format!("{base}\n[roles.guest]\nvars.channel.one_of = {choices:?}");
    world.write("keystile.toml", guests(&[GENERAL, OTHER]));
    let sidecar = world.serve().await;
    let mint = async |channel: &str| {
        finish(&mut world.keystile(&[
            "session",
            "new",
            "--role",
            "guest",
            "--var",
            &format!("channel={channel}"),
        ]))
        .await
    };
    let [here, there] = [mint(GENERAL).await, mint(OTHER).await]
        .map(|ended| sidecar.agent.with_token(&ended.success()));
    for (policy, statuses) in [
        (guests(&[GENERAL]), [200, 401]),
        (base.clone(), [401, 401]),
        (guests(&[GENERAL, OTHER]), [401, 401]),
    ] {
        world.write("keystile.toml", &policy);
        assert_eq!(sidecar.reload().await, "applied");
        assert_eq!([here.session().await.status, there.session().await.status], statuses);
        assert_eq!(mint(GENERAL).await.code == Some(0), policy != base);
    }
    assert_eq!(sidecar.agent.session().await.status, 200);
}

#[tokio::test]
async fn entries_of_sessions_come_change_and_go_and_a_revocation_holds() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let base = world.read("keystile.toml");
    let with_entry = async |channel: &str| {
        let entry = format!(
            "[sessions.extra]\nrole = 'assistant'\nvars.channel = '{channel}'\ntoken_file = 'extra'"
        );
        world.write(
            "keystile.toml",
            format!("{base}\n{}", if channel.is_empty() { "" } else { &entry }),
        );
        assert_eq!(sidecar.reload().await, "applied");
        std::fs::read_to_string(world.path("extra"))
            .ok()
            .map(|token| sidecar.agent.with_token(&token))
    };
    let first = with_entry(GENERAL).await.unwrap();
    assert_eq!(first.say("one").await["channel"], GENERAL);
    let second = with_entry(OTHER).await.unwrap();
    assert_eq!(
        (first.session().await.status, &second.say("two").await["channel"]),
        (401, &json!(OTHER))
    );
    assert!(with_entry("").await.is_none());
    assert_eq!(second.session().await.status, 401);

    with_entry(GENERAL).await.unwrap().http("DELETE", "/v1/session", &[], "").await;
    assert_eq!(with_entry(GENERAL).await.unwrap().session().await.status, 401);
    for channel in [OTHER, "", GENERAL] {
        assert!(with_entry(channel).await.is_none());
    }
}

#[tokio::test]
async fn a_servers_child_outlasts_a_reload_and_its_pin_checks_the_new_rules() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.set("pin = true").pin().await;
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let tools = async || {
        agent.ask("tools/list", json!({})).await["result"]["tools"].as_array().unwrap().len()
    };
    assert_eq!(tools().await, 2);
    rig.world.edit_policy(r#"tools = ["echo"]"#, r#"tools = ["ecko"]"#);
    assert_eq!(sidecar.reload().await, "refused");
    rig.world.edit_policy(r#"tools = ["ecko"]"#, r#"tools = ["read"]"#);
    assert_eq!(sidecar.reload().await, "applied");
    assert_eq!(tools().await, 1);
    assert_eq!(sidecar.metric("server_failures_total{target=\"s\"}").await, Some(0.0));
    assert_eq!(sidecar.metric("server_instances{target=\"s\"}").await, Some(1.0));
}

#[tokio::test]
async fn watch_follows_a_configmap_swap_and_only_when_asked() {
    let world = World::new().await;
    let version = |name: &str, policy: &str| {
        std::fs::create_dir(world.path(name)).unwrap();
        world.write(&format!("{name}/keystile.toml"), policy);
        symlink(name, world.path("..data_tmp")).unwrap();
        std::fs::rename(world.path("..data_tmp"), world.path("..data")).unwrap();
    };
    let policy = world.read("keystile.toml");
    std::fs::remove_file(world.path("keystile.toml")).unwrap();
    symlink("..data/keystile.toml", world.path("keystile.toml")).unwrap();
    version("..0", &policy.replace("control = \"control\"", "").replace("\"token\"", "\"other\""));
    let unwatched = world.serve().await;
    version("..1", &policy);
    let sidecar = Sidecar::start(&world, &mut world.keystile(&["serve", "--watch"])).await;
    for (name, text, outcome) in [
        ("..2", "version = ".into(), "refused"),
        ("..3", format!("{policy}\n{DENY_GENERAL}"), "applied"),
    ] {
        version(name, &text);
        eventually("it has noticed", async || sidecar.reloads(outcome).await == 1.0).await;
    }
    assert_eq!(sidecar.agent.session().await.json["grants"], json!([]));
    assert_eq!([sidecar.reloads("refused").await, unwatched.reloads("applied").await], [1.0, 0.0]);
}

#[tokio::test]
async fn the_audit_file_is_reopened_and_without_one_requests_are_refused() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    std::fs::rename(world.path("audit.jsonl"), world.path("audit.1")).unwrap();
    // Also when the policy is refused.
    world.append_to_policy("[roles");
    sidecar.reload().await;
    sidecar.agent.post(json!({ "content": "in the new file" })).await;
    assert_eq!((world.read("audit.1").lines().count(), world.audit().len()), (1, 4));

    std::fs::remove_file(world.path("audit.jsonl")).unwrap();
    std::fs::create_dir(world.path("audit.jsonl")).unwrap();
    sidecar.reload().await;
    assert_eq!(code(&sidecar.agent.say("unrecorded").await), "internal");
    assert_eq!(world.relay.received("EVENT").len(), 1);
    std::fs::remove_dir(world.path("audit.jsonl")).unwrap();
    sidecar.agent.post(json!({ "content": "recorded again" })).await;
    assert_eq!(world.audit().len(), 2);
}

#[tokio::test]
async fn a_session_that_a_reload_cannot_start_starts_when_it_can() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    std::fs::remove_file(world.path("audit.jsonl")).unwrap();
    std::fs::create_dir(world.path("audit.jsonl")).unwrap();
    world.set("sessions.agent", "token_file_mode = '0600'");
    sidecar.reload().await;
    sidecar.until_logged("did not start").await;
    std::fs::remove_dir(world.path("audit.jsonl")).unwrap();
    eventually("it has a token", async || world.path("token").exists()).await;
    assert_eq!(sidecar.agent.with_token(&world.read("token")).session().await.status, 200);
}

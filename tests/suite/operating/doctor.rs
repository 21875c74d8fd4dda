//! Common mistakes, and the line that names each.

use nostr::key::Keys;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::gateway::Rig;
use crate::support::client::Protocol;
use crate::support::{BINARY, GENERAL, World, finish};

/// With activity, and nothing amiss.
async fn sound() -> World {
    let world = World::new().await;
    let (me, tag) = (world.agent.public_key().to_hex(), world.owner_tag());
    world.append_to_policy("[activity]");
    world.store(&world.owner, 9000, "", &[&["h", GENERAL], &["p", &me]]);
    world.store(&world.agent, 0, "{}", &[&tag.iter().map(String::as_str).collect::<Vec<_>>()]);
    world.store(&world.agent, 10100, "{}", &[]);
    world
}

/// Each line that is not `ok`, having checked that it says what to do, and the exit status.
pub async fn complaints(command: &mut Command) -> String {
    let ended = finish(command.arg("--json")).await;
    let report: Value = serde_json::from_str(&ended.stdout).unwrap_or_else(|_| panic!("{ended:?}"));
    let checks = report["checks"].as_array().unwrap();
    let line = |check: &Value| {
        ["status", "check", "message", "remedy"].map(|key| check[key].as_str().unwrap()).join(" | ")
    };
    let lines: Vec<String> =
        checks.iter().filter(|check| check["status"] != "ok").map(line).collect();
    let has_failed = lines.iter().any(|line| line.starts_with("fail"));
    assert_eq!(
        (ended.code != Some(0), &report["ok"], &*ended.stderr),
        (has_failed, &json!(!has_failed), "")
    );
    lines.join("\n")
}

#[track_caller]
pub fn assert_names(complaints: &str, start: &str, saying: &str) {
    assert!(
        complaints.lines().any(|line| line.starts_with(start) && line.contains(saying)),
        "no {start:?} with {saying:?} in:\n{complaints}"
    );
}

async fn doctor(world: &World) -> String {
    let found = complaints(&mut world.keystile(&["doctor"])).await;
    world.assert_no_key_in(&found);
    assert!(world.relay.received("EVENT").iter().all(|event| event["kind"] == 24200));
    found
}

#[tokio::test]
async fn a_sound_deployment_passes_and_nobody_sees_a_thing() {
    let world = sound().await;
    let printed = finish(&mut world.keystile(&["doctor"])).await.success();
    let checks: Vec<&str> = printed
        .lines()
        .map(|line| line.strip_prefix("ok    ").unwrap_or_else(|| panic!("{printed}")))
        .map(|rest| rest.split(' ').next().unwrap())
        .collect();
    assert_eq!(
        checks,
        [
            "policy", "key", "owner", "relay", "clock", "sign-in", "channel", "activity",
            "desktop", "session", "audit", "sidecar"
        ]
    );
    assert!(["token", "audit.jsonl", "control"].iter().all(|file| !world.path(file).exists()));

    let [frame] = &world.relay.received("EVENT")[..] else { panic!("one frame was expected") };
    let opened = nostr::nips::nip44::decrypt(
        world.owner.secret_key(),
        &world.agent.public_key(),
        frame["content"].as_str().unwrap(),
    );
    let plaintext: Value = serde_json::from_str(&opened.unwrap()).unwrap();
    assert_eq!(
        [&plaintext["kind"], &plaintext["channelId"]],
        [&json!("keystile_doctor"), &Value::Null]
    );
    assert!(plaintext["timestamp"].as_str().unwrap().starts_with("1970"));
}

#[tokio::test]
async fn each_common_mistake_gives_a_line_that_names_it() {
    const NO_TAG: [&str; 2] = ["auth_tag = { file = \"owner.tag\" }", ""];
    const PRIVATE: &str = "11111111-2222-4333-8444-555555555555";
    type Mistake = (&'static str, &'static str, fn(&World));
    let mistakes: [Mistake; 16] = [
        ("fail | relay", "check `buzz.relay`", |world| {
            world.edit_policy(&world.relay.url, "ws://127.0.0.1:1")
        }),
        ("fail | relay", "no Nostr relay answers", |world| world.relay.go_down()),
        ("fail | sign-in", "another URL than the relay's own", |world| {
            world.edit_policy(&world.relay.url, "ws://buzz.example");
            world.set("buzz", &format!("connect_to = '127.0.0.1:{}'", world.relay.port));
        }),
        ("fail | sign-in", "not a relay member | set `identity.auth_tag`", |world| {
            world.edit_policy(NO_TAG[0], NO_TAG[1]);
            world.edit_policy("[activity]", "");
        }),
        ("warn | owner", "no owner tag", |world| {
            world.edit_policy(NO_TAG[0], &format!("owner = '{}'", world.owner.public_key()))
        }),
        ("fail | activity", "does not know this owner", |world| {
            world.set("activity", &format!("owner = '{}'", Keys::generate().public_key()))
        }),
        ("fail | policy", "issued for another agent", |world| {
            world.write("agent.key", Keys::generate().secret_key().to_secret_hex())
        }),
        ("fail | policy", "`keystile keygen FILE`", |world| {
            std::fs::remove_file(world.path("agent.key")).unwrap()
        }),
        ("fail | file mode", "chmod 600", |world| world.set_mode("agent.key", 0o644)),
        ("fail | channel", "not a member of 1111", |world| {
            world.store(&world.owner, 9007, "", &[&["h", PRIVATE], &["visibility", "private"]]);
            world.edit_policy(GENERAL, PRIVATE);
        }),
        ("warn | channel", "--pubkey OURS`", |world| {
            world.edit_policy("{channel}", crate::support::OTHER)
        }),
        ("warn | desktop", "no profile with the owner tag |", |world| {
            _ = world.store_at(crate::support::unix_now() + 5, &world.agent, 0, "{}", &[])
        }),
        ("fail | session", "cannot write the token file", |world| {
            world.edit_policy("\"token\"", "\"owner.tag/token\"")
        }),
        ("fail | sidecar", "change `listen.agent`", |world| {
            world.edit_policy("127.0.0.1:0", &format!("127.0.0.1:{}", world.relay.port))
        }),
        ("fail | sidecar", "change `listen.control`", |world| {
            world.edit_policy("\"control\"", "\"owner.tag/control\"")
        }),
        ("fail | server", "`command`", |world| {
            world.append_to_policy("[servers.s]\ncommand = ['no-such-server']")
        }),
    ];
    for (start, saying, make) in mistakes {
        let world = sound().await;
        make(&world);
        assert_names(
            &doctor(&world).await,
            start,
            &saying.replace("OURS", &world.agent.public_key().to_hex()),
        );
    }
}

#[tokio::test]
async fn a_level_below_min_level_fails_and_a_bad_policy_exits_with_2() {
    let world = sound().await;
    world.append_to_policy(
        "[agent]\nconfine = false\nmin_level = 'confined'\n[servers.s]\ncommand = ['true']",
    );
    assert_names(&doctor(&world).await, "fail | protection", "confine = true");
    world.edit_policy("send_message", "send_mesage");
    let ended = finish(&mut world.keystile(&["doctor"])).await;
    assert!(
        ended.code == Some(2) && ended.stdout.contains("to do: did you mean `send_message`?"),
        "{ended:?}"
    );
}

#[tokio::test]
async fn a_stale_pin_is_named() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.write("server.js", "one");
    rig.set("pin.files = ['server.js']").pin().await;
    assert_eq!(doctor(&rig.world).await, "");
    rig.world.write("server.js", "two");
    assert_names(&doctor(&rig.world).await, "fail | pin", "`keystile pin s`");
    rig.assert_nothing_sent();
}

#[tokio::test]
async fn it_leaves_a_running_sidecar_alone_and_sees_a_refused_reload() {
    let world = sound().await;
    let sidecar = world.serve().await;
    let examine = async || {
        complaints(
            world.keystile(&["doctor"]).env("KEYSTILE_LISTEN_ADMIN", sidecar.admin.to_string()),
        )
        .await
    };
    assert_eq!(examine().await, "");
    world.edit_policy("send_message", "get_feed");
    assert_names(&examine().await, "fail | sidecar", "another policy");
    sidecar.reload().await;
    assert_eq!(examine().await, "");
    world.append_to_policy("[oops]");
    sidecar.reload().await;
    world.edit_policy("[oops]", "");
    assert_names(&examine().await, "fail | sidecar", "refused its last reload");
    assert_eq!((world.read("token"), world.audit().len()), (sidecar.agent.token.clone(), 1));
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_skewed_clock_is_named() {
    for (skew, saying) in [("+10m", "s ahead of the relay's"), ("-45", "s behind the relay's")] {
        let world = sound().await;
        let mut skewed =
            world.command("faketime", &["--exclude-monotonic", "-f", skew, BINARY, "doctor"]);
        assert_names(&complaints(&mut skewed).await, "fail | clock", saying);
    }
}

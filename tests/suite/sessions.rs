//! Minting, listing and ending sessions, and token files.

use serde_json::{Value, json};

use crate::support::client::{PROTOCOLS, code, send_params};
use crate::support::{GENERAL, OTHER, World, eventually, finish};

async fn list(world: &World) -> Vec<Value> {
    let printed = finish(&mut world.keystile(&["session", "list", "--json"])).await.success();
    serde_json::from_str(&printed).unwrap()
}

#[tokio::test]
async fn a_session_is_minted_listed_and_revoked_without_the_key() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    std::fs::remove_file(world.path("agent.key")).unwrap();
    assert_eq!(world.mode("control"), 0o600);

    let minted: Value = serde_json::from_str(&world.mint(&["--json"]).await).unwrap();
    assert_eq!(
        minted.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["expires_at", "id", "token"]
    );
    let (id, token) = (minted["id"].as_str().unwrap(), minted["token"].as_str().unwrap());
    let agent = sidecar.agent.with_token(token);
    assert_eq!(
        agent.session().await.json,
        json!({
            "id": id, "role": "assistant", "vars": { "channel": GENERAL }, "expires_at": minted["expires_at"],
            "grants": [{ "target": "buzz", "tool": "send_message", "channels": [GENERAL] }],
        })
    );
    let table = finish(&mut world.keystile(&["session", "list"])).await.success();
    assert!(table.contains(id) && !table.contains("kst_"), "{table}");
    assert_eq!(sidecar.metric("sessions_active").await, Some(2.0));

    finish(&mut world.keystile(&["session", "revoke", id])).await.success();
    for protocol in PROTOCOLS {
        let reply = agent.mcp(protocol, "tools/call", send_params(json!({ "content": "x" }))).await;
        assert_eq!(reply.refusal(), (401, "session_expired"));
    }
    finish(&mut world.keystile(&["session", "revoke", id]))
        .await
        .assert_failed(1, "no live session");
    assert_eq!(list(&world).await.len(), 1);
    assert_eq!(world.read("audit.jsonl").matches("session_expired").count(), 1);
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_session_expires_or_ends_itself() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let brief = sidecar.agent.with_token(&world.mint(&["--ttl", "200ms"]).await);
    let leaving = sidecar.agent.with_token(&world.mint(&[]).await);
    assert_eq!(leaving.http("DELETE", "/v1/session", &[], "").await.status, 204);
    eventually("only one is left", async || list(&world).await.len() == 1).await;
    for ended in [brief, leaving] {
        let reply =
            ended.mcp(PROTOCOLS[0], "tools/call", send_params(json!({ "content": "x" }))).await;
        assert_eq!(reply.refusal(), (401, "session_expired"));
    }
    assert_eq!(sidecar.agent.session().await.status, 200);
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_session_acts_only_in_its_own_channel_and_without_one_in_none() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let variable = format!("channel={}", OTHER.to_uppercase());
    let elsewhere =
        finish(&mut world.keystile(&["session", "new", "--var", &variable])).await.success();
    let unset = finish(&mut world.keystile(&["session", "new"])).await;
    assert!(unset.stderr.contains("is unset"), "{unset:?}");
    let [elsewhere, unset] =
        [elsewhere, unset.stdout].map(|token| sidecar.agent.with_token(&token));

    for agent in [&elsewhere, &unset] {
        assert_eq!(
            code(&agent.send(json!({ "channel": GENERAL, "content": "x" })).await),
            "denied"
        );
    }
    assert_eq!(code(&unset.say("x").await), "denied");
    world.assert_nothing_sent();
    assert_eq!(elsewhere.say("x").await["channel"], OTHER);
}

#[tokio::test]
async fn a_session_that_uses_up_its_rate_leaves_that_of_another_rule() {
    let world = World::new().await;
    world.edit_policy(r#"name = "chat""#, "name = 'chat'\nrate = '1/h'");
    world.append_to_policy(&format!(
        "[[roles.other.allow]]\ntarget = 'buzz'\ntools = ['send_message']\n\
        channels = ['{GENERAL}']\nrate = '1/h'"
    ));
    let sidecar = world.serve().await;
    let token = finish(&mut world.keystile(&["session", "new", "--role", "other"])).await.success();
    for agent in [&sidecar.agent, &sidecar.agent.with_token(&token)] {
        agent.post(json!({ "content": "first" })).await;
        assert_eq!(code(&agent.say("second").await), "rate_limited");
    }
    assert_eq!(world.relay.received("EVENT").len(), 2);
}

#[tokio::test]
async fn a_bad_request_for_a_session_names_its_cause() {
    let world = World::new().await;
    finish(&mut world.keystile(&["session", "list"]))
        .await
        .assert_failed(1, "is `keystile serve` running?");
    let _sidecar = world.serve().await;
    let channel = format!("channel={GENERAL}");
    for (options, cause) in [
        (&["--role", "asistant"][..], "did you mean `assistant`?"),
        (&["--var", "chanel=x"], "did you mean `channel`?"),
        (&["--var", "channel=*"], "expected a UUID"),
        (&["--var", "channel"], "expected NAME=VALUE"),
        (&["--var", &channel, "--var", &channel], "given twice"),
        (&["--ttl", "9h"], "at most 8h"),
        (&["--ttl", "60"], "with a unit"),
    ] {
        finish(world.keystile(&["session", "new"]).args(options)).await.assert_failed(2, cause);
    }
    assert_eq!(list(&world).await.len(), 1);
}

#[tokio::test]
async fn a_token_file_is_renewed_before_its_token_expires() {
    let world = World::new().await;
    world.edit_policy("8h", "6s");
    let sidecar = world.serve().await;
    assert_eq!(world.mode("token"), 0o640);
    let old = &sidecar.agent;
    let id = old.session().await.json["id"].clone();

    eventually("the token changes", async || world.read("token") != old.token).await;
    let new = old.with_token(&world.read("token"));
    assert_eq!(old.session().await.json["id"], id);
    eventually("the old token expires", async || old.session().await.status == 401).await;
    assert_eq!(new.session().await.json["id"], id);
    assert_eq!(world.mode("token"), 0o640);
}

#[tokio::test]
async fn a_revoked_token_file_stays_dead_until_restart() {
    let world = World::new().await;
    world.edit_policy("8h", "6s");
    world.set("sessions.agent", "token_file_mode = '0600'");
    let sidecar = world.serve().await;
    assert_eq!(world.mode("token"), 0o600);
    let id = list(&world).await[0]["id"].as_str().unwrap().to_owned();
    finish(&mut world.keystile(&["session", "revoke", &id])).await.success();
    sidecar.until_logged("no longer renewed").await;
    let reply = sidecar.agent.with_token(&world.read("token")).session().await;
    assert_eq!(reply.refusal(), (401, "session_expired"));

    sidecar.stop().await;
    let _restarted = world.serve().await;
    assert_eq!(list(&world).await[0]["name"], "agent");
}

#[tokio::test]
async fn serve_writes_over_nothing_but_its_own_leftovers() {
    let world = World::new().await;
    for name in ["token", "control"] {
        world.write(name, "my notes");
        finish(&mut world.keystile(&["serve"])).await.assert_failed(1, "something");
        assert_eq!(world.read(name), "my notes");
        std::fs::remove_file(world.path(name)).unwrap();
    }
    let mut first = world.serve().await;
    finish(&mut world.keystile(&["serve"])).await.assert_failed(1, "another process is listening");
    assert_eq!(world.read("token"), first.agent.token);

    first.child.kill().await.unwrap();
    let second = world.serve().await;
    assert_eq!(
        second.agent.with_token(&first.agent.token).session().await.refusal(),
        (401, "unauthenticated")
    );
}

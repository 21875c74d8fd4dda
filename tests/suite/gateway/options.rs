//! What ordinary servers need: their own output, a trace, a shared folder and renewed tokens.

use std::time::Duration;

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use super::Rig;
use crate::support::agent::{call, refusal, text_of};
use crate::support::client::{Protocol, start_idle_agent};
use crate::support::mock_server::result;
use crate::support::{ended, finish};

#[tokio::test]
async fn embedded_resources_pass_only_if_asked_for_and_never_past_a_deny() {
    let embedded = |uri| json!({ "type": "resource", "resource": { "uri": uri, "text": format!("inside {uri}") } });
    let answer = result(json!({ "content": [embedded("file:///open"), embedded("file:///shut")] }));
    for (setting, passes) in [("", false), ("embedded_resources = 'pass'", true)] {
        let rig = Rig::new(Protocol::Handshake).await;
        rig.world
            .append_to_policy("[[roles.user.deny]]\ntarget = 's'\nresources = ['file:///shut']");
        let (_sidecar, agent) = rig.set(setting).serve(Protocol::Handshake).await;
        rig.mock.plan("tools/call", &[&answer]);
        let seen = agent.call("echo", json!({})).await.to_string();
        assert_eq!(seen.contains("inside file:///open"), passes, "{seen}");
        assert!(
            !seen.contains("inside file:///shut")
                && (passes || seen.contains("embedded_resources")),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn a_star_takes_any_uri_that_no_deny_could_cover() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.append_to_policy("[[roles.user.allow]]\ntarget = 's'\nresources = ['*']");
    rig.world.append_to_policy("[[roles.user.deny]]\ntarget = 's'\nresources = ['file:///shut']");
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    for uri in ["file:///shut", "file:///a/../shut", "FILE:///shut", "file:///%73hut"] {
        refusal(&agent.read(uri).await);
    }
    rig.assert_nothing_sent();
    assert_eq!(agent.read("notes://a/../b").await["result"]["contents"][0]["text"], "a page");
}

#[tokio::test]
async fn only_a_well_formed_traceparent_reaches_the_server() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let good = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    for (given, passed) in [
        (good, json!(good)),
        ("00-any words at all", Value::Null),
        (&good.to_uppercase(), Value::Null),
    ] {
        let in_meta =
            json!({ "name": "echo", "_meta": { "traceparent": given, "baggage": "words" } });
        for (params, headers) in
            [(in_meta, &[][..]), (call("echo", json!({})), &[("traceparent", given)])]
        {
            agent.edited("tools/call", params, headers, |it| it).await;
            let sent = rig.mock.received("tools/call").pop().unwrap();
            assert_eq!(sent.json["params"]["_meta"]["traceparent"], passed);
            assert!(!sent.text.contains("words"));
        }
    }
}

#[tokio::test]
async fn after_a_401_the_token_is_read_again_and_both_values_are_redacted() {
    let rig = Rig::remote(Protocol::Handshake).await;
    rig.world.write("token.txt", "the-first-token-0123");
    let (_sidecar, agent) =
        rig.set("bearer = { file = 'token.txt' }").serve(Protocol::Handshake).await;
    text_of(&agent.call("echo", json!({})).await);
    rig.world.write("token.txt", "the-second-token-4567");
    rig.mock.with(|script| script.response = Some(StatusCode::UNAUTHORIZED.into_response()));
    let answer =
        agent.call("echo", json!({ "path": "the-first-token-0123 the-second-token-4567" })).await;
    assert_eq!(text_of(&answer), r#"{"path":"[redacted] [redacted]"}"#);
    let by = rig.mock.received("tools/call")[2].by;
    assert_eq!(
        rig.mock.with(|script| script.heads[by].headers["authorization"].clone()),
        "Bearer the-second-token-4567"
    );
}

#[tokio::test]
async fn words_about_a_session_in_an_error_page_do_not_make_a_call_safe_to_repeat() {
    let rig = Rig::remote(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    rig.mock.with(|script| {
        script.response =
            Some((StatusCode::BAD_REQUEST, "no row has that session id").into_response())
    });
    let answer = agent.call("echo", json!({})).await;
    assert!(
        refusal(&answer) == "upstream_failed" && !answer.to_string().contains("did nothing"),
        "{answer}"
    );
    text_of(&agent.call("echo", json!({})).await);
    assert_eq!(rig.mock.received("initialize").len(), 1);
}

#[tokio::test]
async fn a_role_may_last_as_long_as_its_process_and_an_expired_session_is_told_so() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.edit_policy(
        "[sessions.agent]\nrole = \"user\"\nvars = { book = \"mine\" }\ntoken_file = \"token\"",
        "",
    );
    let session_after_a_second = async || {
        let run = rig.world.keystile(&["run", "-c", "keystile.toml", "--var", "book=mine", "--"]);
        let (child, agent) = start_idle_agent(run).await;
        tokio::time::sleep(Duration::from_millis(1100)).await;
        let reply = agent.session().await;
        ended(child).await.success();
        reply.text
    };
    rig.world.set("roles.user", "ttl = '1s'");
    let expired = session_after_a_second().await;
    assert!(expired.contains(r#"ttl = \"process\""#), "{expired}");
    rig.world.edit_policy("'1s'", "'process'");
    assert!(session_after_a_second().await.contains(r#""role":"user""#));
}

#[tokio::test]
async fn a_server_that_ends_at_once_gets_a_hint_at_cwd_and_stderr() {
    let world = Rig::new(Protocol::Handshake).await.world;
    world.append_to_policy("[servers.brief]\ncommand = ['true']");
    let ended = finish(&mut world.keystile(&["pin", "brief"])).await;
    for key in ["`cwd`", "stderr"] {
        ended.assert_failed(1, key);
    }
}

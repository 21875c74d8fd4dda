//! A server at a URL.

use axum::response::IntoResponse;
use http::{Method, StatusCode};
use serde_json::json;

use super::Rig;
use crate::support::agent::{Agent, call, refusal, text_of};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::mock_server::{MockServer, notification, result};
use crate::support::tls::{issue_as_authority, terminate_with};
use crate::support::{eventually, finish};

fn header(rig: &Rig, by: usize, name: &str) -> Option<String> {
    rig.mock
        .with(|script| script.heads[by].headers.get(name).map(|v| v.to_str().unwrap().to_owned()))
}

fn first_with(rig: &Rig, method: Method) -> Option<usize> {
    rig.mock.with(|script| script.heads.iter().position(|head| head.method == method))
}

#[tokio::test]
async fn it_gets_our_credential_and_nothing_of_the_clients_request_head() {
    for protocol in PROTOCOLS {
        let rig = Rig::remote(protocol).await;
        rig.world.write("token.txt", "0123456789abcdef\n");
        rig.mock.with(|script| {
            script.tools[0]["inputSchema"]["properties"]["path"]["x-mcp-header"] = json!("Path")
        });
        rig.set("bearer = { file = 'token.txt' }\nheaders = { X-Team = 'blue' }");
        let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
        let ours = [
            ("x-team", "red"),
            ("cookie", "a=b"),
            ("mcp-session-id", "mine"),
            ("mcp-param-path", "lie"),
        ];
        text_of(
            &agent
                .edited("tools/call", call("echo", json!({ "path": "é" })), &ours, |text| text)
                .await
                .json,
        );

        let by = rig.mock.received("tools/call")[0].by;
        let names = [
            "authorization",
            "x-team",
            "cookie",
            "mcp-protocol-version",
            "mcp-session-id",
            "mcp-name",
            "mcp-param-path",
        ];
        let sent = names.map(|name| header(&rig, by, name).unwrap_or("-".into())).join(" ");
        let of_the_protocol = if protocol == Protocol::Handshake {
            "2025-06-18 theirs - -"
        } else {
            "2026-07-28 - echo =?base64?w6k=?="
        };
        assert_eq!(sent, format!("Bearer 0123456789abcdef blue - {of_the_protocol}"));
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_an_error_page_is_not_passed_on() {
    let (rig, elsewhere) =
        (Rig::remote(Protocol::Handshake).await, MockServer::new(Protocol::Handshake));
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let location = [("location", elsewhere.serve_http().await)];
    for status in [307, 400, 401, 500] {
        let response =
            (StatusCode::from_u16(status).unwrap(), location.clone(), "PAGE").into_response();
        rig.mock.with(|script| script.response = Some(response));
        let answer = agent.call("echo", json!({})).await;
        assert_eq!(refusal(&answer), "upstream_failed");
        assert!(
            answer.to_string().contains(&format!("HTTP {status}"))
                && !answer.to_string().contains("PAGE")
        );
    }
    assert_eq!(rig.mock.received("initialize").len(), 1);
    assert!(elsewhere.with(|script| script.heads.is_empty()));
    text_of(&agent.call("echo", json!({})).await);
}

#[tokio::test]
async fn a_forgotten_session_is_made_anew_and_ours_is_ended_when_we_leave() {
    let rig = Rig::remote(Protocol::Handshake).await;
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    rig.mock.with(|script| script.response = Some(StatusCode::NOT_FOUND.into_response()));
    assert_eq!(agent.call("echo", json!({})).await["error"]["data"]["error"]["retryable"], true);
    eventually("it is back", async || agent.call("echo", json!({})).await["result"].is_object())
        .await;
    assert_eq!(header(&rig, rig.mock.received("initialize")[1].by, "mcp-session-id"), None);
    sidecar.stop().await;
    assert_eq!(rig.mock.with(|script| script.heads.last().unwrap().method.clone()), Method::DELETE);
}

#[tokio::test]
async fn its_own_stream_is_heard_in_either_protocol() {
    for protocol in PROTOCOLS {
        let rig = Rig::remote(protocol).await;
        let (_sidecar, agent) = rig.serve(Protocol::Stateless).await;
        let mut listening = agent.listen(&[]).await;
        let stream = || {
            first_with(&rig, Method::GET).or(rig
                .mock
                .received("subscriptions/listen")
                .first()
                .map(|one| one.by))
        };
        eventually("we listen", async || stream().is_some()).await;
        rig.mock
            .send_bytes(stream().unwrap(), notification("tools/list_changed", json!({})) + "\n");
        assert_eq!(listening.next().await["method"], "notifications/tools/list_changed");
    }
}

#[tokio::test]
async fn its_own_stream_is_opened_again_after_a_429_and_every_list_is_then_in_doubt() {
    let rig = Rig::remote(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    text_of(&agent.call("echo", json!({})).await);
    let mut listening = agent.listen(&[]).await;
    eventually("we listen", async || first_with(&rig, Method::GET).is_some()).await;
    rig.mock.with(|it| it.stream_refusal = Some(StatusCode::TOO_MANY_REQUESTS));
    rig.mock.hang_up(first_with(&rig, Method::GET).unwrap());
    let heard = [listening.next().await["method"].take(), listening.next().await["method"].take()];
    assert_eq!(heard, ["tools", "prompts"].map(|it| format!("notifications/{it}/list_changed")));
    assert!(rig.mock.with(|it| it.stream_refusal.is_none()));
}

#[tokio::test]
async fn a_cancel_takes_the_form_of_the_servers_protocol() {
    for protocol in PROTOCOLS {
        let rig = Rig::remote(protocol).await;
        let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
        rig.mock.plan("tools/call", &[]);
        let _started = agent.start(5, "tools/call", call("echo", json!({})));
        let sent = rig.mock.until_received("tools/call", 1).await;
        agent.cancel(json!(5)).await;
        eventually("the stream is closed", async || rig.mock.is_closed(sent.by)).await;
        if protocol == Protocol::Handshake {
            let cancel = rig.mock.until_received("notifications/cancelled", 1).await;
            assert_eq!(cancel.json["params"]["requestId"], sent.json["id"]);
        } else {
            assert!(rig.mock.received("notifications/cancelled").is_empty());
        }
    }
}

#[tokio::test]
async fn a_stream_that_ends_early_or_answers_another_call_fails_its_own() {
    let rig = Rig::remote(Protocol::Stateless).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[]);
    let started = agent.start(1, "tools/call", call("echo", json!({})));
    let sent = rig.mock.until_received("tools/call", 1).await;
    rig.mock.plan("tools/call", &[&result("{}").replace("$ID", &sent.json["id"].to_string())]);
    assert_eq!(refusal(&agent.call("echo", json!({})).await), "upstream_failed");
    rig.mock.hang_up(sent.by);
    assert_eq!(refusal(&started.await.unwrap().next().await), "upstream_failed");
}

#[tokio::test]
async fn https_needs_a_certificate_that_the_system_trusts() {
    let rig = Rig::remote(Protocol::Handshake).await;
    let plain = &rig.server_address();
    let (port, trusted) = crate::support::tls::terminate_before(plain.parse().unwrap()).await;
    rig.world.edit_policy(&format!("http://{plain}"), &format!("https://localhost:{port}"));
    let stranger = crate::support::tls::issue("localhost").1;
    for (roots, is_trusted) in [(stranger, false), (trusted, true)] {
        rig.world.write("roots.pem", roots);
        let mut serve = rig.world.keystile(&["serve"]);
        let sidecar = crate::support::sidecar::Sidecar::start(
            &rig.world,
            serve.env("SSL_CERT_FILE", "roots.pem"),
        )
        .await;
        let agent = Agent::of(&sidecar, Protocol::Handshake);
        assert_eq!(agent.call("echo", json!({})).await["result"].is_object(), is_trusted);
        assert_eq!(rig.mock.with(|script| script.heads.is_empty()), !is_trusted);
        assert_eq!(sidecar.stop().await.contains("certificate"), !is_trusted);
    }
}

#[tokio::test]
async fn an_authoritys_own_certificate_serves_only_if_it_is_listed_and_has_the_name() {
    for (name, is_listed, is_trusted) in
        [("localhost", true, true), ("localhost", false, false), ("other.test", true, false)]
    {
        let rig = Rig::remote(Protocol::Handshake).await;
        let plain = &rig.server_address();
        let (port, own) = terminate_with(issue_as_authority(name), plain.parse().unwrap()).await;
        rig.world.edit_policy(&format!("http://{plain}"), &format!("https://localhost:{port}"));
        rig.world.write("roots.pem", if is_listed { own } else { issue_as_authority(name).1 });
        let ended =
            finish(rig.world.keystile(&["pin", "s"]).env("SSL_CERT_FILE", "roots.pem")).await;
        assert_eq!(ended.code == Some(0), is_trusted, "{name} {is_listed}: {}", ended.stderr);
        assert_eq!(rig.mock.with(|script| script.heads.is_empty()), !is_trusted);
    }
}

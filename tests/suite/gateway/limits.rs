//! Each limit refuses at once, names itself, and leaves the server usable.

use keystile::os::net::{Stream, connect};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Rig;
use crate::support::agent::{call, refusal, text_of};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::mock_server::result;
use crate::support::process::until_gone;
use crate::support::sidecar::Sidecar;
use crate::support::{eventually, in_time};

#[track_caller]
fn assert_names_limit(answer: &Value, code: &str, limit: &str) {
    assert_eq!(refusal(answer), code);
    assert!(answer["error"]["message"].as_str().unwrap().contains(limit), "{answer}");
}

#[tokio::test]
async fn a_request_over_a_limit_is_told_which() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(Protocol::Handshake).await;
        rig.world.set("limits", "max_depth = 12");
        let (_sidecar, agent) = rig.set("max_request = '2KiB'\nmax_uri = 20").serve(protocol).await;
        let large = agent
            .edited("tools/call", call("echo", json!({ "a": "x".repeat(2048) })), &[], |text| text)
            .await;
        assert_eq!(large.refusal(), (413, "too_large"));
        assert!(large.text.contains("2048 bytes (max_request)"));
        assert_names_limit(
            &agent.read("notes://mine/page/123").await,
            "too_large",
            "20 bytes (max_uri)",
        );
        let deep = (0..10).fold(json!(1), |inner, _| json!([inner]));
        assert_names_limit(
            &agent.call("echo", json!({ "a": deep })).await,
            "too_large",
            "12 levels (max_depth)",
        );
        rig.assert_nothing_sent();
        assert!(agent.read("notes://mine/page/12").await["result"].is_object());
    }
}

#[tokio::test]
async fn an_answer_over_a_limit_fails_only_its_own_call() {
    let large = json!({ "text": "x".repeat(20_000), "nested": { "id": 1 } });
    let id_last = format!(r#"{{"result":{large},"jsonrpc":"2.0","id":$ID}}"#);
    let deep = result((0..70).fold(json!(1), |inner, _| json!({ "a": inner })));
    for rig in [Rig::new(Protocol::Handshake).await, Rig::remote(Protocol::Stateless).await] {
        let (_sidecar, agent) = rig.set("max_response = '8KiB'").serve(Protocol::Handshake).await;
        rig.mock.plan("tools/call", &[]);
        let bystander = agent.start(1, "tools/call", call("echo", json!({})));
        let waiting = rig.mock.until_received("tools/call", 1).await;
        for (lines, limit) in [
            (&[result(&large).as_str()][..], "8192 bytes (max_response)"),
            (&[&id_last], "8192 bytes (max_response)"),
            (&["noise", &id_last], "8192 bytes (max_response)"),
            (&[&deep], "64 levels (max_depth)"),
        ] {
            rig.mock.plan("tools/call", lines);
            assert_names_limit(&agent.call("echo", json!({})).await, "too_large", limit);
        }
        rig.mock.tell(&waiting, &result("{}"));
        assert_eq!(bystander.await.unwrap().next().await["result"], json!({}));
    }
}

#[tokio::test]
async fn an_answer_is_refused_before_its_line_has_ended() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) =
        rig.set("max_response = '8KiB'\ntimeout = '1h'").serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[]);
    let started = agent.start(1, "tools/call", call("echo", json!({})));
    rig.mock.until_received("tools/call", 1).await;
    rig.mock.send_bytes(0, format!(r#"{{"result":"{}"#, "x".repeat(9000)));
    assert_names_limit(&started.await.unwrap().next().await, "too_large", "max_response");
    rig.mock.send_bytes(0, "\n".into());
    text_of(&agent.call("echo", json!({})).await);
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_cancelled_and_its_late_answer_goes_to_nobody() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(Protocol::Handshake).await;
        let (_sidecar, agent) = rig.set("timeout = '3s'").serve(protocol).await;
        rig.mock.plan("tools/call", &[]);
        let answer = agent.call("echo", json!({})).await;
        assert_names_limit(&answer, "upstream_timeout", "3s (timeout)");
        assert_eq!(answer["error"]["data"]["error"]["retryable"], false);
        let (sent, cancel) = (
            rig.mock.until_received("tools/call", 1).await,
            rig.mock.until_received("notifications/cancelled", 1).await,
        );
        assert_eq!(cancel.json["params"]["requestId"], sent.json["id"]);
        rig.mock.tell(&sent, &result("{}"));
        assert_eq!(text_of(&agent.call("echo", json!({ "n": 2 })).await), r#"{"n":2}"#);
    }
}

#[tokio::test]
async fn a_server_that_never_greets_is_given_up() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.mock.plan("initialize", &[]);
    let (_sidecar, agent) = rig.set("start_timeout = '3s'").serve(Protocol::Handshake).await;
    assert_names_limit(
        &agent.call("echo", json!({})).await,
        "upstream_timeout",
        "3s (start_timeout)",
    );
    rig.mock.until_received("initialize", 1).await;
    until_gone(rig.mock.with(|script| script.pids[0])).await;
    rig.assert_nothing_sent();
}

#[tokio::test]
async fn calls_in_flight_are_limited_for_each_session() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(Protocol::Handshake).await;
        rig.world.set("limits", "max_calls = 1");
        let (_sidecar, agent) = rig.set("instance = 'shared'").serve(protocol).await;
        rig.mock.plan("tools/call", &[]);
        let _held = agent.start(1, "tools/call", call("echo", json!({})));
        rig.mock.until_received("tools/call", 1).await;
        let reply = agent.edited("tools/call", call("echo", json!({})), &[], |text| text).await;
        assert_eq!(reply.refusal(), (503, "overloaded"));
        assert!(reply.text.contains("max_calls"));
        assert_eq!(rig.mock.received("tools/call").len(), 1);
        text_of(&rig.other(&agent, "theirs").await.call("echo", json!({})).await);
    }
}

#[tokio::test]
async fn a_large_answer_to_a_cancelled_call_fails_no_other() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.set("max_response = '8KiB'").serve(Protocol::Handshake).await;
    let mut calls = Vec::new();
    for count in 1..=2 {
        rig.mock.plan("tools/call", &[]);
        calls.push((
            agent.start(count as u64, "tools/call", call("echo", json!({}))),
            rig.mock.until_received("tools/call", count).await,
        ));
    }
    agent.cancel(json!(1)).await;
    rig.mock.until_received("notifications/cancelled", 1).await;
    rig.mock.tell(
        &calls[0].1,
        &format!(r#"{{"result":"{}","jsonrpc":"2.0","id":$ID}}"#, "x".repeat(9000)),
    );
    rig.mock.tell(&calls[1].1, &result("{}"));
    assert_eq!(calls.remove(1).0.await.unwrap().next().await["result"], json!({}));
}

/// A client that has read only the start of a large answer.
async fn slow_reader(rig: &Rig, sidecar: &Sidecar) -> Stream {
    rig.mock.plan("tools/call", &[&result(json!({ "text": "x".repeat(15 << 20) }))]);
    let (body, token) = (
        Protocol::Handshake.message(1, "tools/call", call("echo", json!({}))).to_string(),
        &sidecar.agent.token,
    );
    let head = format!(
        "POST /mcp/s HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-type: application/json"
    );
    let mut stream = connect(&sidecar.agent.address).await.unwrap();
    stream
        .write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await
        .unwrap();
    in_time(stream.read_exact(&mut [0; 12])).await.unwrap();
    stream
}

#[tokio::test]
async fn an_answer_that_nobody_reads_counts_as_a_call_until_its_client_is_cut_off() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.set("limits", "max_calls = 1\nread_timeout = '5s'");
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let _deaf = slow_reader(&rig, &sidecar).await;
    assert_eq!(sidecar.agent.session().await.refusal(), (503, "overloaded"));
    assert_eq!(rig.other(&agent, "theirs").await.client.session().await.status, 200);
    eventually("it is cut off", async || sidecar.agent.session().await.status == 200).await;
}

#[tokio::test]
async fn a_client_that_is_refused_again_and_again_makes_way_and_one_that_is_reading_does_not() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.set("limits", "max_connections = 2");
    let (sidecar, _) = rig.serve(Protocol::Handshake).await;
    let mut reader = slow_reader(&rig, &sidecar).await;
    let mut stranger = connect(&sidecar.agent.address).await.unwrap();
    let knock = async {
        while stranger
            .write_all(b"GET /v1/session HTTP/1.1\r\nhost: localhost\r\n\r\n")
            .await
            .is_ok()
        {
            let _ = stranger.read(&mut [0; 4_096]).await;
        }
    };
    let (_, answer) = tokio::join!(in_time(knock), sidecar.agent.session());
    assert_eq!(answer.status, 200);

    let mut slow = connect(&sidecar.agent.address).await.unwrap();
    let head = format!(
        "POST /mcp/s HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-length: 9\r\n\r\n",
        sidecar.agent.token
    );
    slow.write_all(head.as_bytes()).await.unwrap();
    assert_eq!(sidecar.agent.session().await.refusal(), (503, "overloaded"));
    in_time(reader.read_exact(&mut vec![0; 15 << 20])).await.unwrap();
}

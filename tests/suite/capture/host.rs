//! The host alone, before VirtualBox's reports and guests that cannot be trusted.

use std::sync::Arc;

use keystile::modules::capture::link::{Link, Side};
use keystile::protocol::Line;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{BOUND, FOREIGN, Relay, VM, batch_uri, final_code, frame_uri, report, session_uri};
use crate::support::actor::{CORE_TOOLS, chunk, header, png, png_of};
use crate::support::agent::{Agent, text_of};
use crate::support::finish;
use crate::support::sidecar::Sidecar;

async fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// A guest that knows the secret, and joins the link straight to the Actor.
async fn before_a_bare_actor(relay: &Relay) -> (Sidecar, Agent) {
    let ((listener, port), terms, mock) =
        (listener().await, Arc::new(relay.terms()), relay.mock.clone());
    tokio::spawn(async move {
        let stream = Box::new(listener.accept().await.unwrap().0);
        let Link { mut lines, mut sealer } =
            terms.agree(Side::Guest, stream, 1 << 20).await.unwrap();
        while let Ok(Some(Line::Whole(line))) = lines.next().await {
            for answer in mock.with(|script| script.receive(0, str::from_utf8(&line).unwrap())) {
                sealer.send_line(&answer).await.unwrap();
            }
        }
    });
    relay.start_host(port, &report(port)).await
}

fn edit_text(result: &mut Value, from: &str, to: &str) {
    let text = result["contents"][0]["text"].as_str().unwrap();
    assert!(text.contains(from));
    result["contents"][0]["text"] = json!(text.replacen(from, to, 1));
}

/// After each, the same read works again.
pub async fn each_breach_is_withheld(relay: &Relay, mut read: impl AsyncFnMut(&str) -> Value) {
    type Fault = fn(&mut Value);
    let (session, batch, frame) =
        (&session_uri(BOUND), &batch_uri(BOUND), &frame_uri(BOUND, 1, &png(100)));
    let faults: [(&str, Fault, &str); 18] = [
        (session, |r| r["contents"][0]["uri"] = json!(session_uri(FOREIGN)), "its URI"),
        (session, |r| r["contents"][0]["mimeType"] = json!("text/html"), "MIME type"),
        (session, |r| r["_meta"] = json!({}), "not one item"),
        (session, |r| r["contents"][0]["path"] = json!("/a"), "not one item"),
        (session, |r| r["contents"] = json!([r["contents"][0], r["contents"][0]]), "not one item"),
        (session, |r| r["contents"] = json!([]), "not one item"),
        (session, |r| edit_text(r, BOUND, FOREIGN), "another run"),
        (
            session,
            |r| edit_text(r, "{", &format!(r#"{{"runId":"{FOREIGN}","#)),
            "members and types",
        ),
        (session, |r| edit_text(r, "{", r#"{"folder":"x","#), "members and types"),
        (session, |r| edit_text(r, "ffmpeg-gdigrab", "C:/Users/ann"), "members and types"),
        (
            batch,
            |r| edit_text(r, &format!(r#""{BOUND}""#), &format!(r#""{FOREIGN}""#)),
            "another run",
        ),
        (batch, |r| edit_text(r, &session_uri(BOUND), &session_uri(FOREIGN)), "wrong URI or size"),
        (batch, |r| edit_text(r, "frame/1", "frame/2"), "wrong URI or size"),
        (
            batch,
            |r| edit_text(r, r#""sizeBytes":100"#, r#""sizeBytes":8388609"#),
            "wrong URI or size",
        ),
        (
            batch,
            |r| edit_text(r, r#""after":{"frame":0"#, r#""after":{"frame":1"#),
            "not the batch",
        ),
        (frame, |r| r["contents"][0]["mimeType"] = json!("image/jpeg"), "MIME type"),
        (
            frame,
            |r| r["contents"][0]["blob"] = json!(crate::support::actor::Frame::of(&png(101)).blob),
            "SHA-256",
        ),
        (frame, |r| r["contents"][0]["blob"] = json!("not base64!"), "base64"),
    ];
    let assert_withheld = |answer: Value, saying| {
        assert!(
            final_code(&answer) == "upstream_failed" && answer.to_string().contains(saying),
            "{saying}: {answer}"
        );
    };
    for (uri, fault, saying) in faults {
        relay.with_actor(|actor| actor.fault = Some(fault));
        assert_withheld(read(uri).await, saying);
        assert!(read(uri).await["result"].is_object());
    }

    let (pixels, end) = (chunk(b"IDAT", b"pixels"), chunk(b"IEND", &[]));
    let sized = |width, height| png_of(&[header(width, height), pixels.clone(), end.clone()]);
    let mut flipped = png(100);
    flipped[50] ^= 1;
    for (bytes, saying) in [
        (flipped, "whole PNG"),
        (png(100)[..99].to_vec(), "whole PNG"),
        ([png(100), b"MZ".to_vec()].concat(), "whole PNG"),
        (b"GIF89a".repeat(20), "whole PNG"),
        (png_of(&[header(2, 2), end.clone()]), "whole PNG"),
        (png_of(&[pixels.clone(), header(2, 2), end.clone()]), "whole PNG"),
        (png_of(&[header(2, 2), header(2, 2), pixels.clone(), end.clone()]), "whole PNG"),
        (png_of(&[header(2, 2), pixels.clone(), chunk(b"t3Xt", &[]), end.clone()]), "whole PNG"),
        (png_of(&[header(2, 2), pixels.clone(), chunk(b"IEND", b"x")]), "whole PNG"),
        (sized(0, 2), "dimensions"),
        (sized(16_385, 1), "dimensions"),
        (sized(10_000, 5001), "dimensions"),
        (sized(u32::MAX, u32::MAX), "dimensions"),
    ] {
        assert_withheld(read(&relay.add_frame(&bytes)).await, saying);
    }
    for size in [(8 << 20) + 1, 10 << 20] {
        assert_eq!(final_code(&read(&relay.add_frame(&png(size))).await), "too_large");
    }
    for bytes in [
        sized(16_384, 1),
        sized(10_000, 5000),
        png_of(&[header(2, 2), chunk(b"tEXt", b"a"), pixels.clone(), end.clone()]),
    ] {
        assert!(read(&relay.add_frame(&bytes)).await["result"].is_object());
    }
}

#[tokio::test]
async fn it_withholds_what_breaks_the_contract() {
    let relay = Relay::new().await;
    let (_host, broker) = before_a_bare_actor(&relay).await;
    each_breach_is_withheld(&relay, async |uri| broker.read(uri).await).await;
}

#[tokio::test]
async fn it_filters_lists_and_tool_text_itself() {
    let relay = Relay::new().await;
    let (_host, broker) = before_a_bare_actor(&relay).await;
    relay.with_actor(|actor| {
        actor.listed_as = json!({ "name": "in /home/ann", "folder": "/home/ann" })
    });
    let listed = json!({ "resources": [{ "uri": session_uri(BOUND), "name": "in [path]" }] });
    assert_eq!(broker.ask("resources/list", json!({})).await["result"], listed);
    assert_eq!(broker.list("tools/list", "tools", "name").await, CORE_TOOLS);

    let answer_with = |result| {
        relay.with_actor(|actor| actor.tool_results.insert("get_host_capabilities".into(), result))
    };
    let text = json!({ "type": "text", "text": r"vmrun: C:\Program Files\VMware\vmrun.exe (ok)", "path": "/a" });
    answer_with(json!({ "content": [text], "structuredContent": { "path": "/a" } }));
    let clean = json!({ "content": [{ "type": "text", "text": "vmrun: [path] (ok)" }] });
    assert_eq!(broker.call("get_host_capabilities", json!({})).await["result"], clean);
    answer_with(json!({ "content": [{ "type": "text", "text": "x".repeat(1 << 20) }] }));
    assert_eq!(final_code(&broker.call("get_host_capabilities", json!({})).await), "too_large");
    answer_with(json!({ "content": [{ "type": "image", "data": "AAAA" }] }));
    assert_eq!(
        final_code(&broker.call("get_host_capabilities", json!({})).await),
        "upstream_failed"
    );
}

#[tokio::test]
async fn it_refuses_a_server_that_is_not_the_bound_one() {
    let relay = Relay::new().await;
    relay.with_actor(|actor| actor.version = "1.5.0".into());
    let (_host, broker) = before_a_bare_actor(&relay).await;
    assert_eq!(final_code(&broker.read(&session_uri(BOUND)).await), "binding_mismatch");
    relay.assert_nothing_sent();
}

#[tokio::test]
async fn an_impostor_that_took_the_port_first_gets_only_the_first_handshake_message() {
    let relay = Relay::new().await;
    for reflects in [true, false] {
        let (impostor, port) = listener().await;
        let (host, broker) = relay.start_host(port, &report(port)).await;
        let pose = async {
            let (mut stream, mut first, mut rest) =
                (impostor.accept().await.unwrap().0, [0; 50], Vec::new());
            stream.read_exact(&mut first).await.unwrap();
            stream
                .write_all(if reflects { &first } else { b"HTTP/1.1 200 OK\r\n\r\n" })
                .await
                .unwrap();
            let _ = stream.read_to_end(&mut rest).await;
            rest
        };
        let uri = session_uri(BOUND);
        let (rest, answer) = tokio::join!(pose, broker.read(&uri));
        assert!(
            final_code(&answer) == "upstream_failed"
                && answer.to_string().contains("does not know the link's secret")
        );
        assert!(rest.is_empty());
        host.stop().await;
    }
}

#[tokio::test]
async fn a_silent_port_is_a_final_timeout() {
    let relay = Relay::new().await;
    relay.host.set("servers.actor", "start_timeout = '1s'");
    let (_silent, port) = listener().await;
    let (_host, broker) = relay.start_host(port, &report(port)).await;
    for _ in 0..2 {
        assert_eq!(final_code(&broker.read(&session_uri(BOUND)).await), "upstream_timeout");
    }
}

#[tokio::test]
async fn it_dials_nothing_until_the_vm_and_its_forward_are_right() {
    let relay = Relay::new().await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let ours = format!("127.0.0.1,{port}");
    for (from, to, saying) in [
        (VM, FOREIGN.to_owned(), "not the VM"),
        ("running", "paused".into(), "not running"),
        ("VMState", "description=\"x\nVMState=\"running\"\nVMState".into(), "not running"),
        (&ours, format!(",{port}"), "other machines may reach it"),
        (&ours, format!("0.0.0.0,{port}"), "other machines may reach it"),
        (&ours, "127.0.0.1,1".into(), "exactly one TCP forward"),
        ("link,tcp", "link,udp".into(), "exactly one TCP forward"),
        ("127.0.0.1,15985", format!(",{port}"), "exactly one TCP forward"),
        ("127.0.0.1,15985,,5985", ",15985,,7452".into(), "same guest port"),
        (
            "nic2=\"none\"",
            "nic2=\"nat\"\nForwarding(0)=\"x,tcp,,9,,7452\"".into(),
            "same guest port",
        ),
        ("nic1=\"nat\"", "nic1=\"natnetwork\"".into(), "not plain NAT"),
        ("natnet1=\"nat\"", "natnet1=\"192.168.77.0/24\"".into(), "`source`"),
        ("winrm,tcp,", String::new(), "cannot be read"),
    ] {
        let (host, broker) = relay.start_host(port, &report(port).replace(from, &to)).await;
        let answer = broker.read(&session_uri(BOUND)).await;
        assert!(
            final_code(&answer) == "binding_mismatch" && answer.to_string().contains(saying),
            "{to}: {answer}"
        );
        host.stop().await;
    }
    for (script, code) in [
        ("#!/bin/sh\ncat report; exit 1", "binding_mismatch"),
        ("#!/bin/sh\nyes", "binding_mismatch"),
        ("#!/absent", "upstream_failed"),
    ] {
        relay.host.write("VBoxManage", script);
        relay.host.set_mode("VBoxManage", 0o700);
        let (host, broker) = relay.start_host(port, &report(port)).await;
        assert_eq!(final_code(&broker.read(&session_uri(BOUND)).await), code);
        host.stop().await;
    }
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn it_dials_only_loopback_and_says_when_the_vm_is_not_checked() {
    let relay = Relay::new().await;
    relay.host.edit_policy(r#""virtualbox""#, r#""off""#);
    finish(&mut relay.host.keystile(&["check"])).await.assert_failed(0, "are not verified");
    let (ends, broker) = relay.start().await;
    text_of(&broker.call("get_benchmark_series", json!({})).await);
    assert!(!relay.host.path("asked").exists() && ends.host.log().contains("are not verified"));
    relay.host.edit_policy("127.0.0.1:17452", "192.0.2.1:17452");
    finish(&mut relay.host.keystile(&["check"])).await.assert_failed(2, "loopback only");
}

#[tokio::test]
async fn explain_and_check_know_the_profile() {
    let relay = Relay::new().await;
    relay.allow_everything();
    for about in
        ["--tool=post_coordination_note".to_owned(), format!("--resource={}", session_uri(FOREIGN))]
    {
        let explained = finish(&mut relay.host.keystile(&["explain", "actor", &about])).await;
        assert!(
            explained.code == Some(1) && explained.stdout.contains("profile does not permit"),
            "{explained:?}"
        );
    }
    relay.host.edit_policy("get_host_capabilities", "post_coordination_note");
    finish(&mut relay.host.keystile(&["check"])).await.assert_failed(0, "the profile permits only");
}

//! Both ends together, as a broker sees them.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{BOUND, FOREIGN, Relay, VM, batch_uri, final_code, frame_uri, report, session_uri};
use crate::support::actor::{CORE_TOOLS, png};
use crate::support::agent::{Agent, call, refusal, text_of};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::mock_server::notification;
use crate::support::{BINARY, eventually, finish, peer};

#[tokio::test]
async fn the_broker_gets_the_actors_own_identity_tools_and_evidence() {
    let relay = Relay::new().await;
    let (_ends, broker) = relay.start().await;
    let hello = broker
        .edited("initialize", json!({ "protocolVersion": "2025-03-26" }), &[], |text| text)
        .await;
    let identity = json!({ "name": "labview-benchmark-actor", "version": "1.4.14" });
    let capabilities = json!({ "tools": {}, "resources": {} });
    assert_eq!(
        hello.json["result"],
        json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": identity })
    );
    assert_eq!(relay.host.read("asked").trim(), format!("showvminfo {VM} --machinereadable"));
    assert_eq!(broker.list("tools/list", "tools", "name").await, CORE_TOOLS);
    assert_eq!(broker.list("resources/list", "resources", "uri").await, [session_uri(BOUND)]);
    assert_eq!(broker.list("resources/templates/list", "resourceTemplates", "name").await.len(), 2);
    assert_eq!(text_of(&broker.call("get_benchmark_series", json!({})).await), "done");

    for state in ["capturing", "stopped"] {
        relay.with_actor(|actor| actor.runs[0].session["state"] = json!(state));
        for uri in [session_uri(BOUND), batch_uri(BOUND), frame_uri(BOUND, 1, &png(100))] {
            let request = Protocol::Handshake.message(1, "resources/read", json!({ "uri": uri }));
            let direct = relay.with_actor(|actor| actor.answer(&request.to_string())).unwrap();
            assert_eq!(broker.read(&uri).await, direct);
            assert_eq!(
                broker.in_protocol(Protocol::Stateless).read(&uri).await["result"]["contents"],
                direct["result"]["contents"]
            );
        }
    }
}

#[tokio::test]
async fn the_largest_legal_frame_arrives_intact_and_a_larger_one_does_not() {
    let relay = Relay::new().await;
    let (_ends, broker) = relay.start().await;
    for size in [(8 << 20) + 1, 10 << 20] {
        assert_eq!(final_code(&broker.read(&relay.add_frame(&png(size))).await), "too_large");
    }
    let largest = png(8 << 20);
    let answer = broker.read(&relay.add_frame(&largest)).await;
    assert!(
        STANDARD.decode(answer["result"]["contents"][0]["blob"].as_str().unwrap()).unwrap()
            == largest
    );
}

#[tokio::test]
async fn no_rule_lifts_the_profile_and_a_refusal_leaves_the_link_up() {
    let relay = Relay::new().await;
    relay.allow_everything();
    let (ends, broker) = relay.start().await;
    for broker in PROTOCOLS.map(|protocol| broker.in_protocol(protocol)) {
        assert_eq!(broker.list("tools/list", "tools", "name").await, CORE_TOOLS);
        for (method, params, code) in super::guest::beyond_the_profile() {
            assert_eq!(
                refusal(&broker.ask(method, params.clone()).await),
                code,
                "{method} {params}"
            );
        }
        let large = broker.edited(
            "tools/call",
            call("get_benchmark_series", json!({ "a": "x".repeat(1 << 20) })),
            &[],
            |text| text,
        );
        assert_eq!(large.await.refusal(), (413, "too_large"));
    }
    relay.assert_nothing_sent();
    // The host refused them itself.
    assert!(relay.guest.audit().iter().all(|line| line["decision"] == "allow"));

    let wrong_hash = broker.read(&frame_uri(BOUND, 1, b"other")).await;
    assert_eq!(broker.read(&session_uri(FOREIGN)).await, wrong_hash);
    assert_eq!(broker.read(&session_uri("00000000-0000-4000-8000-000000000000")).await, wrong_hash);
    assert_eq!(
        text_of(&broker.call("poll_coordination_bus", json!({ "tail": 100 })).await),
        "done"
    );
    assert_eq!(broker.list("resources/list", "resources", "uri").await, [session_uri(BOUND)]);
    assert_eq!(ends.guest.log().matches("a host is linked").count(), 1);
}

#[tokio::test]
async fn a_session_for_another_capture_is_a_binding_mismatch() {
    let relay = Relay::new().await;
    let (_ends, broker) = relay.start().await;
    let token = finish(&mut relay.host.keystile(&[
        "session",
        "new",
        "--var",
        &format!("capture={FOREIGN}"),
    ]))
    .await;
    let other = Agent { client: broker.client.with_token(&token.success()), ..broker.clone() };
    for capture in [BOUND, FOREIGN] {
        assert_eq!(final_code(&other.read(&session_uri(capture)).await), "binding_mismatch");
    }
    relay.assert_nothing_sent();
    assert!(broker.read(&session_uri(BOUND)).await["result"].is_object());
}

#[tokio::test]
async fn the_ends_must_have_the_same_secret_and_binding() {
    let relay = Relay::new().await;
    let guest = relay.start_guest().await;
    let (port, secret) = (guest.link_port(), relay.host.read("link.key"));
    for (file, from, to, code, saying) in [
        ("link.key", secret.trim(), "ab".repeat(32).as_str(), "upstream_failed", "another secret"),
        ("binding.json", VM, FOREIGN, "binding_mismatch", "another VM"),
        ("binding.json", "run-1", "run-2", "binding_mismatch", "another run"),
        ("binding.json", "12345678\"", "87654321\"", "binding_mismatch", "another revision"),
        ("binding.json", "1.4.14", "1.5.0", "binding_mismatch", "another server"),
        ("binding.json", "cccc\"", "dddd\"", "binding_mismatch", "another contract"),
        ("binding.json", BOUND, FOREIGN, "binding_mismatch", "another capture"),
    ] {
        let [before, policy] = [file, "keystile.toml"].map(|name| relay.host.read(name));
        relay.host.write(file, before.replace(from, to));
        relay.host.write("keystile.toml", policy.replace(from, to));
        let (host, broker) = relay.start_host(port, &report(port).replace(from, to)).await;
        let answer = broker.call("get_benchmark_series", json!({})).await;
        assert!(final_code(&answer) == code && answer.to_string().contains(saying), "{answer}");
        host.stop().await;
        relay.host.write(file, before);
        relay.host.write("keystile.toml", policy);
    }
    assert_eq!(guest.metric(r#"link_refusals_total{reason="binding_mismatch"}"#).await, Some(6.0));
    assert_eq!(relay.mock.with(|script| script.pids.len()), 1, "only `pin` has started the Actor");
    let (_host, broker) = relay.start_host(port, &report(port)).await;
    text_of(&broker.call("get_benchmark_series", json!({})).await);
}

#[tokio::test]
async fn a_timeout_at_either_end_is_final() {
    for at_the_host in [true, false] {
        let relay = Relay::new().await;
        (if at_the_host { &relay.host } else { &relay.guest })
            .set("servers.actor", "timeout = '2s'");
        let (_ends, broker) = relay.start().await;
        relay.mock.plan("resources/read", &[]);
        let frame = frame_uri(BOUND, 1, &png(100));
        for answer in futures_util::future::join_all([(); 3].map(|()| broker.read(&frame))).await {
            assert_eq!(final_code(&answer), "upstream_timeout");
        }
        for method in ["resources/read", "ping", "tools/list"] {
            assert_eq!(
                final_code(&broker.ask(method, json!({ "uri": session_uri(BOUND) })).await),
                "upstream_timeout"
            );
        }
        assert_eq!(relay.mock.received("resources/read").len(), 1);
    }
}

#[tokio::test]
async fn a_link_that_breaks_is_final_though_the_guest_comes_back() {
    let relay = Relay::new().await;
    let (mut ends, broker) = relay.start().await;
    relay.mock.plan("resources/read", &[]);
    let started = broker.start(1, "resources/read", json!({ "uri": session_uri(BOUND) }));
    let actor = relay.mock.until_received("resources/read", 1).await.by;
    ends.guest.child.kill().await.unwrap();
    assert_eq!(final_code(&started.await.unwrap().next().await), "upstream_failed");
    eventually("the Actor is gone", async || relay.mock.is_closed(actor)).await;

    relay.guest.edit_policy(
        "listen = \"127.0.0.1:0",
        &format!("listen = \"127.0.0.1:{}", ends.guest.link_port()),
    );
    let _back = relay.start_guest().await;
    assert_eq!(final_code(&broker.read(&session_uri(BOUND)).await), "upstream_failed");
    assert_eq!(relay.mock.received("resources/read").len(), 1);
}

#[tokio::test]
async fn an_actor_that_dies_or_has_changed_ends_the_run() {
    let relay = Relay::new().await;
    let (ends, broker) = relay.start().await;
    text_of(&broker.call("get_benchmark_series", json!({})).await);
    relay.mock.hang_up(1);
    ends.guest.until_logged("the server failed").await;
    assert_eq!(final_code(&broker.read(&session_uri(BOUND)).await), "upstream_failed");
    assert_eq!(broker.ask("ping", json!({})).await["error"]["data"]["error"]["final"], true);
    ends.host.stop().await;

    relay.with_actor(|actor| actor.version = "1.5.0".into());
    let (ends, broker) = relay.start().await;
    assert_eq!(final_code(&broker.read(&session_uri(BOUND)).await), "pin_mismatch");
    ends.host.stop().await;
    assert!(relay.mock.received("resources/read").is_empty());
}

#[tokio::test]
async fn no_frame_path_capture_id_or_vm_uuid_is_written_anywhere() {
    const PATH: &str = r"C:\Users\Zq7private\lbabus.exe";
    let relay = Relay::new().await;
    let (ends, broker) = relay.start().await;
    let frame =
        broker.read(&frame_uri(BOUND, 1, &png(100))).await["result"]["contents"][0]["blob"].clone();
    let leak = json!({ "jsonrpc": "2.0", "id": "$ID", "error": { "code": -1, "message": PATH, "data": [BOUND, frame] } });
    let log = notification("message", json!({ "level": "error", "data": PATH }));
    relay.mock.plan(
        "resources/read",
        &[&format!("!{PATH}"), PATH, &log, &leak.to_string().replace(r#""$ID""#, "$ID")],
    );
    relay.with_actor(|actor| {
        actor.fault = Some(|result| result["contents"][0]["uri"] = json!(PATH));
        actor.tool_results.insert("get_host_capabilities".into(), json!({ "content": [{ "type": "text", "text": format!("no '{PATH}' here") }], "isError": true }));
    });
    let mut errors = vec![
        broker
            .start(1, "resources/read", json!({ "uri": session_uri(BOUND) }))
            .await
            .unwrap()
            .next()
            .await,
    ];
    for uri in [session_uri(BOUND), session_uri(FOREIGN), frame_uri(BOUND, 9, b"")] {
        errors.push(broker.read(&uri).await);
    }
    assert!(errors.iter().all(|answer| answer["error"].is_object()));
    let answer = broker.call("get_host_capabilities", json!({})).await;
    assert_eq!(
        (text_of(&answer), &answer["result"]["isError"]),
        ("no '[path]' here", &json!(true))
    );

    let mut written = vec![
        Value::from(errors).to_string(),
        relay.host.read("audit.jsonl"),
        relay.guest.read("audit.jsonl"),
    ];
    for end in [&ends.host, &ends.guest] {
        written.extend([end.admin_get("/metrics").await.text, end.log()]);
    }
    drop(ends.guest);
    written.push(ends.host.stop().await);
    // A guest whose files have changed, and a VM that fails its check.
    relay.guest.write("EXT/out/Zq7private.js", "");
    let (ends, broker) = relay.start().await;
    assert_eq!(final_code(&broker.read(&session_uri(BOUND)).await), "pin_mismatch");
    ends.guest.until_logged("not shown").await;
    written.extend([ends.guest.log(), ends.host.stop().await]);
    let (host, broker) = relay.start_host(1, &report(2)).await;
    written.extend([broker.read(&session_uri(BOUND)).await.to_string(), host.stop().await]);

    let (all, secret) = (written.concat().to_lowercase(), relay.host.read("link.key"));
    for private in [
        "Zq7private",
        "/srv/vms",
        "EXT/out",
        "globalStorage",
        BOUND,
        FOREIGN,
        VM,
        frame.as_str().unwrap(),
        secret.trim(),
    ] {
        assert!(!all.contains(&private.to_lowercase()), "{private} in {all}");
    }
}

#[tokio::test]
#[ignore = "needs PEER_PYTHON"]
async fn the_hosts_trial_script_passes_only_before_a_working_relay() {
    let relay = Relay::new().await;
    let guest = relay.start_guest().await;
    relay.host.edit_policy("17452", &guest.link_port().to_string());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/config/capture-trial/host.py");
    for (port, status) in [(guest.link_port(), 0), (1, 1)] {
        relay.host.write("report", report(port));
        let ended = finish(&mut relay.on_host(&peer("PEER_PYTHON"), &[script, ".", BINARY])).await;
        assert_eq!(
            (ended.code, ended.stdout.contains("pass  frame 1")),
            (Some(status), status == 0),
            "{ended:?}"
        );
    }
}

//! `doctor` and reloads at both ends. The `powershell` here is a mock that prints a report.

use serde_json::json;

use super::{BOUND, Relay, report, session_uri};
use crate::operating::doctor::{assert_names, complaints};
use crate::support::BINARY;
use crate::support::agent::refusal;

#[tokio::test]
async fn the_hosts_doctor_tries_the_link() {
    let relay = Relay::new().await;
    let guest = relay.start_guest().await;
    relay.host.edit_policy("17452", &guest.link_port().to_string());
    let examine = async || complaints(&mut relay.on_host(BINARY, &["doctor"])).await;
    relay.host.write("report", report(guest.link_port()));
    assert_eq!(examine().await, "");
    relay.host.write("link.key", "ab".repeat(32));
    assert_names(&examine().await, "fail | link", "another secret");
    relay.host.write("report", report(1));
    assert_names(&examine().await, "fail | link", "forward");
    relay.assert_nothing_sent();
}

#[tokio::test]
async fn the_guests_doctor_reads_the_firewall_rule() {
    let relay = Relay::new().await;
    relay.guest.set("link", "listen = '0.0.0.0:7452'");
    relay.guest.edit_policy("listen = \"127.0.0.1:0\"", "");
    let examine = async || {
        let path = format!("{}:/usr/bin:/bin", relay.guest.path("").display());
        complaints(relay.guest.keystile(&["doctor"]).env("PATH", path).env("HOME", "/home/ann"))
            .await
    };
    assert_names(&examine().await, "warn | firewall", "by hand");
    let rule =
        |allows, port, source| json!({ "allows": allows, "ports": [port], "sources": [source] });
    for (is_on, rule, saying) in [
        (false, rule(true, "7452", "127.0.0.1"), "Firewall is off"),
        (true, json!(null), "is missing"),
        (true, rule(false, "7452", "127.0.0.1"), "lets nothing in"),
        (true, rule(true, "Any", "127.0.0.1"), "port"),
        (true, rule(true, "7452", "Any"), "not in `allow_from`"),
        (true, rule(true, "7452", "127.0.0.1"), ""),
    ] {
        relay.guest.write(
            "powershell",
            format!("#!/bin/sh\necho '{}'", json!({ "is_on": is_on, "rule": rule })),
        );
        relay.guest.set_mode("powershell", 0o700);
        match (examine().await, saying) {
            (found, "") => assert_eq!(found, ""),
            (found, saying) => assert_names(&found, "fail | firewall", saying),
        }
    }
    relay.guest.write("vm.uuid", BOUND);
    assert_names(&examine().await, "fail | link", "not the VM");
}

#[tokio::test]
async fn a_reload_that_drops_the_profile_lifts_no_ceiling() {
    let relay = Relay::new().await;
    let (ends, broker) = relay.start().await;
    relay.allow_everything();
    let policy = relay.host.read("keystile.toml");
    let (before, after) = (
        policy.split_once("[servers.actor]").unwrap().0,
        policy.split_once("[roles.broker]").unwrap().1,
    );
    relay.host.write(
        "keystile.toml",
        format!("{before}[servers.actor]\ncommand = ['true']\n[roles.broker]{after}"),
    );
    assert_eq!(ends.host.reload().await, "applied");
    assert!(refusal(&broker.call("post_coordination_note", json!({})).await).contains("denied"));
    assert_eq!(relay.host.audit().pop().unwrap()["decision"], "deny");
    relay.assert_nothing_sent();
    assert!(broker.read(&session_uri(BOUND)).await["result"].is_object());
}

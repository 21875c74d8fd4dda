//! Who hears what a server says outside its answers.

use serde_json::{Value, json};

use super::{Rig, pairings};
use crate::support::agent::{call, refusal};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::mock_server::{notification, result};

const MINE: &str = "notes://mine/page/1";
const THEIRS: &str = "notes://theirs/page/1";

fn subscribe_method(server: Protocol) -> &'static str {
    if server == Protocol::Handshake { "resources/subscribe" } else { "subscriptions/listen" }
}

#[tokio::test]
async fn progress_reaches_only_its_owner_and_list_changed_is_passed_on() {
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.set("instance = 'shared'").serve(client).await;
        let mut listening = agent.listen(&[]).await;
        let mut calls = Vec::new();
        for (count, agent) in (1..).zip([&agent, &rig.other(&agent, "theirs").await]) {
            rig.mock.plan("tools/call", &[]);
            let params = json!({ "name": "echo", "_meta": { "progressToken": "same" } });
            calls.push((
                count,
                agent.start(1, "tools/call", params),
                rig.mock.until_received("tools/call", count).await,
            ));
        }
        for (count, _, sent) in &calls {
            let token = &sent.json["params"]["_meta"]["progressToken"];
            rig.mock.tell(
                sent,
                &notification("progress", json!({ "progressToken": token, "progress": count })),
            );
            rig.mock.tell(
                sent,
                &notification("message", json!({ "level": "error", "data": "whose?" })),
            );
        }
        rig.mock.tell(&calls[0].2, &notification("tools/list_changed", json!({})));
        for (count, started, sent) in calls {
            rig.mock.tell(&sent, &result("{}"));
            let mut stream = started.await.unwrap();
            assert_eq!(
                stream.next().await["params"],
                json!({ "progressToken": "same", "progress": count })
            );
            assert_eq!(stream.next().await["id"], 1);
        }
        let heard = listening.next().await;
        assert_eq!(heard["method"], "notifications/tools/list_changed");
        let subscription = &heard["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"];
        assert_eq!(
            *subscription,
            if client == Protocol::Stateless { json!(77) } else { Value::Null }
        );
    }
}

#[tokio::test]
async fn an_update_reaches_only_those_who_subscribed_and_may_read_it() {
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.set("instance = 'shared'").serve(client).await;
        let mut mine = agent.listen(&[MINE]).await;
        let mut theirs = rig.other(&agent, "theirs").await.listen(&[THEIRS]).await;
        let asked = rig.mock.received(subscribe_method(server)).pop().unwrap();
        assert!(asked.text.contains(THEIRS));
        for uri in ["notes://mine/page/2", "notes://mine/page/1/draft", THEIRS, MINE, THEIRS] {
            rig.mock.tell(&asked, &notification("resources/updated", json!({ "uri": uri })));
        }
        assert_eq!(mine.next().await["params"]["uri"], MINE);
        for _ in 0..2 {
            assert_eq!(theirs.next().await["params"]["uri"], THEIRS);
        }
    }
}

#[tokio::test]
async fn a_subscription_outlives_a_restart_and_ends_with_its_last_subscriber() {
    for server in PROTOCOLS {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.set("instance = 'shared'").serve(Protocol::Handshake).await;
        let (mut stream, other) = (agent.listen(&[MINE]).await, rig.other(&agent, "mine").await);
        let mut leaving = other.listen(&[MINE]).await;
        other.client.http("DELETE", "/v1/session", &[], "").await;
        assert_eq!(leaving.next().await, Value::Null);

        rig.mock.hang_up(0);
        let renewed = || {
            rig.mock
                .received(subscribe_method(server))
                .into_iter()
                .find(|one| one.by == 1 && one.text.contains(MINE))
        };
        crate::support::eventually("it is renewed", async || renewed().is_some()).await;
        rig.mock
            .tell(&renewed().unwrap(), &notification("resources/updated", json!({ "uri": MINE })));
        assert_eq!(stream.next().await["params"]["uri"], MINE);

        let ending = if server == Protocol::Handshake {
            "resources/unsubscribe"
        } else {
            "notifications/cancelled"
        };
        let before = rig.mock.received(ending).len();
        assert_eq!(
            agent.ask("resources/unsubscribe", json!({ "uri": MINE })).await["result"],
            json!({})
        );
        assert_eq!(rig.mock.until_received(ending, before + 1).await.by, 1);
    }
}

#[tokio::test]
async fn log_messages_keep_to_the_level_that_the_client_asked_for() {
    for server in PROTOCOLS {
        let rig = Rig::new(server).await;
        let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
        assert_eq!(
            agent.ask("logging/setLevel", json!({ "level": "error" })).await["result"],
            json!({})
        );
        let stateless = agent.in_protocol(Protocol::Stateless);
        let [info, error] =
            ["info", "error"].map(|level| notification("message", json!({ "level": level })));
        for (agent, meta, first) in [
            (&agent, json!({}), json!("error")),
            (&stateless, json!({ "io.modelcontextprotocol/logLevel": "info" }), json!("info")),
            (&stateless, json!({}), Value::Null),
        ] {
            rig.mock.plan("tools/call", &[&info, &error, &result("{}")]);
            let mut stream = agent
                .start(1, "tools/call", json!({ "name": "echo", "_meta": meta }))
                .await
                .unwrap();
            assert_eq!(stream.next().await["params"]["level"], first);
        }
    }
}

#[tokio::test]
async fn a_session_that_ends_gets_no_more_of_a_call_under_way() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(Protocol::Handshake).await;
        let (_sidecar, agent) = rig.set("instance = 'shared'").serve(protocol).await;
        rig.mock.plan("tools/call", &[]);
        let mut params = call("echo", json!({}));
        params["_meta"] = json!({ "progressToken": 1 });
        let started = agent.start(1, "tools/call", params);
        let sent = rig.mock.until_received("tools/call", 1).await;
        agent.client.http("DELETE", "/v1/session", &[], "").await;
        rig.mock.tell(
            &sent,
            &notification("progress", json!({ "progressToken": sent.json["id"], "progress": 1 })),
        );
        rig.mock.tell(&sent, &result("{}"));
        assert_eq!(refusal(&started.await.unwrap().next().await), "session_expired");
    }
}

#[tokio::test]
async fn a_server_with_no_pin_stays_up_when_its_changed_list_does_not_come() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.set("start_timeout = '3s'").serve(Protocol::Stateless).await;
    let mut listening = agent.listen(&[]).await;
    rig.mock.plan("tools/list", &[]);
    rig.mock.send_bytes(0, notification("tools/list_changed", json!({})) + "\n");
    assert_eq!(listening.next().await["method"], "notifications/tools/list_changed");
    assert!(agent.call("echo", json!({})).await["result"].is_object());
    assert_eq!(rig.mock.received("initialize").len(), 1);
}

#[tokio::test]
async fn progress_renews_the_timeout_up_to_max_timeout() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) =
        rig.set("timeout = '2s'\nmax_timeout = '4s'").serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[]);
    let progress = async {
        let sent = rig.mock.until_received("tools/call", 1).await;
        let token = &sent.json["params"]["_meta"]["progressToken"];
        for count in 0.. {
            rig.mock.tell(
                &sent,
                &notification("progress", json!({ "progressToken": token, "progress": count })),
            );
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        answer = agent.call("echo", json!({})) => assert!(answer.to_string().contains("(max_timeout)"), "{answer}"),
        () = progress => panic!(),
    }
    rig.mock.plan("tools/call", &[]);
    assert!(agent.call("echo", json!({})).await.to_string().contains("(timeout)"));
}

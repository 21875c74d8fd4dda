//! The budget, and messages of the worst shapes.

use futures_util::future::join_all;
use keystile::os::net::Stream;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{head, nested, send};
use crate::gateway::Rig;
use crate::support::agent::{Agent, call, text_of};
use crate::support::client::{Protocol, error_code};
use crate::support::mock_server::{notification, result};
use crate::support::{GENERAL, World, eventually, in_time};

fn text_result(length: usize) -> String {
    result(format!(r#"{{"content":[{{"type":"text","text":"{}"}}]}}"#, "x".repeat(length)))
}

fn tool_call(name: &str, arguments: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"{name}","arguments":{arguments},"_meta":{{"progressToken":1}}}}}}"#
    )
}

/// Returns a client that has read only the start of its answer.
async fn deaf(rig: &Rig, agent: &Agent, lines: &[&str]) -> Stream {
    rig.mock.plan("tools/call", lines);
    let body = tool_call("echo", "{}");
    let mut stream =
        send(&agent.client.address, &(head("/mcp/s", &agent.client.token, body.len()) + &body))
            .await;
    in_time(stream.read_exact(&mut [0; 12])).await.unwrap();
    stream
}

#[tokio::test]
async fn a_mebibyte_of_small_objects_is_refused_where_it_would_become_a_tree() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    for (route, body) in
        [("/mcp/buzz", tool_call("send_message", &nested())), ("/v1/activity", nested())]
    {
        let reply = sidecar.agent.http("POST", route, &[], &body).await;
        assert_eq!(error_code(&reply.json).as_deref(), Some("too_large"), "{route}");
    }
    world.assert_nothing_sent();
}

#[tokio::test]
async fn the_same_reaches_a_server_whole_and_is_charged_twice_its_text_while_it_waits() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    rig.mock.plan("tools/call", &[]);
    let body = tool_call("echo", &nested());
    let watch = async {
        let received = rig.mock.until_received("tools/call", 1).await;
        assert!(received.text.contains(&nested()));
        assert_eq!(sidecar.metric("buffered_bytes").await, Some(2.0 * body.len() as f64));
        rig.mock.tell(&received, &result("{}"));
    };
    let (reply, ()) = tokio::join!(agent.client.http("POST", "/mcp/s", &[], &body), watch);
    assert_eq!(reply.json["result"], json!({}));
    eventually("all is given back", async || sidecar.metric("buffered_bytes").await == Some(0.0))
        .await;
}

#[tokio::test]
async fn a_session_whose_share_is_used_up_is_refused_and_its_neighbour_is_not() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.set("limits", "max_buffered = '2MiB'\nread_timeout = '3s'");
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let text = |length| json!({ "text": "x".repeat(length) });
    rig.mock.plan("tools/call", &[]);
    let _waiting = agent.start(1, "tools/call", call("echo", text(1_000_000)));
    rig.mock.until_received("tools/call", 1).await;

    let refused = agent.edited("tools/call", call("echo", text(100_000)), &[], |text| text).await;
    assert_eq!(refused.refusal(), (503, "overloaded"));
    assert!(refused.text.contains("max_buffered"));
    assert_eq!(rig.mock.received("tools/call").len(), 1);
    text_of(&agent.call("echo", text(10)).await);
    text_of(&rig.other(&agent, "theirs").await.call("echo", text(100_000)).await);
}

#[tokio::test]
async fn eight_clients_that_read_promptly_each_get_a_reply_of_16_mb() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.set("timeout = '10m'").serve(Protocol::Handshake).await;
    let mut agents = vec![agent.clone(); 4];
    for book in ["a", "b", "c", "d"] {
        agents.push(rig.other(&agent, book).await);
    }
    let (reply, body) = (text_result(16_000_000), tool_call("echo", "{}"));
    let read = async |agent: &Agent| {
        rig.mock.plan("tools/call", &[&reply]);
        let head = head("/mcp/s", &agent.client.token, body.len())
            .replace("host:", "connection: close\r\nhost:");
        let mut stream = send(&agent.client.address, &(head + &body)).await;
        // It has a thread of its own, since the mock keeps this one busy.
        let all = tokio::task::spawn_blocking(move || {
            tokio::runtime::Handle::current()
                .block_on(tokio::io::copy(&mut stream, &mut tokio::io::sink()))
        });
        all.await.unwrap().unwrap()
    };
    for length in join_all(agents.iter().map(read)).await {
        assert!(length > 16_000_000, "{length}");
    }
}

#[tokio::test]
async fn a_client_that_does_not_read_is_cut_off_when_another_needs_its_memory() {
    let progress = notification("progress", json!({ "progressToken": "$ID", "progress": 1 }))
        .replace(r#""$ID""#, "$ID");
    let reply = text_result(15 << 20);
    for lines in [&[&*reply][..], &[&progress, &reply]] {
        let rig = Rig::new(Protocol::Handshake).await;
        rig.world.set("limits", "max_buffered = '8MiB'\nread_timeout = '1h'\nmax_calls = 1");
        let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
        let mut deaf = deaf(&rig, &agent, lines).await;
        in_time(deaf.read_exact(&mut [0; 4096])).await.unwrap();
        assert_eq!(agent.client.session().await.refusal(), (503, "overloaded"));

        rig.mock.plan("tools/call", &[&text_result(6 << 20)]);
        assert_eq!(
            text_of(&rig.other(&agent, "theirs").await.call("echo", json!({})).await).len(),
            6 << 20
        );
        let mut rest = Vec::new();
        let _ = in_time(deaf.read_to_end(&mut rest)).await;
        assert!(rest.len() < 15 << 20);
    }
}

#[tokio::test]
async fn notifications_buy_a_slow_reader_no_more_time() {
    let message = "x".repeat(32_000);
    let progress = json!({ "progressToken": "$ID", "progress": 1, "message": message });
    let progress = notification("progress", progress).replace(r#""$ID""#, "$ID");
    let (rig, reply) = (Rig::new(Protocol::Handshake).await, text_result(15 << 20));
    rig.world.set("limits", "max_buffered = '40MiB'\nread_timeout = '1h'");
    let (sidecar, agent) = rig.set("timeout = '10m'").serve(Protocol::Handshake).await;
    let lines: Vec<&str> = std::iter::repeat_n(&*progress, 250).chain([&*reply]).collect();
    let mut slow = deaf(&rig, &agent, &lines).await;
    let sip = async {
        // At this pace the notifications alone would take minutes.
        while slow.read(&mut [0; 8192]).await.is_ok_and(|length| length > 0) {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        std::future::pending().await
    };
    let neighbour = async {
        let is_held = async || sidecar.metric("buffered_bytes").await > Some(f64::from(15 << 20));
        eventually("its answer is held", is_held).await;
        rig.mock.plan("tools/call", &[&text_result(12 << 20)]);
        rig.other(&agent, "theirs").await.call("echo", json!({})).await
    };
    let answer = tokio::select! { answer = neighbour => answer, never = sip => never };
    assert_eq!(text_of(&answer).len(), 12 << 20);
}

#[tokio::test]
async fn a_request_that_is_cancelled_before_it_has_been_read_is_not_sent() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let body = tool_call("echo", &json!({ "text": "x".repeat(100_000) }).to_string());
    let head = head("/mcp/s", &agent.client.token, body.len())
        .replace("host:", "connection: close\r\nhost:");
    let mut stream = send(&agent.client.address, &head).await;
    eventually("it is admitted", async || sidecar.metric("buffered_bytes").await > Some(0.0)).await;
    let cancel = notification("cancelled", json!({ "requestId": 1 }));
    assert_eq!(agent.client.http("POST", "/mcp/s", &[], &cancel).await.status, 202);
    stream.write_all(body.as_bytes()).await.unwrap();
    in_time(stream.read_to_end(&mut Vec::new())).await.unwrap();
    rig.assert_nothing_sent();
    // The same id is good again afterwards.
    text_of(&agent.client.http("POST", "/mcp/s", &[], &body).await.json);
}

#[tokio::test]
async fn a_cancelled_call_counts_while_its_notifications_are_unread() {
    let progress = json!({ "progressToken": "$ID", "progress": 1, "message": "x".repeat(60_000) });
    let progress = notification("progress", progress).replace(r#""$ID""#, "$ID");
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.set("limits", "max_calls = 1\nread_timeout = '1h'");
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let _deaf = deaf(&rig, &agent, &[&*progress; 250]).await;
    eventually("more waits than the kernel takes", async || {
        sidecar.metric("buffered_bytes").await > Some(8e6)
    })
    .await;
    let cancel = notification("cancelled", json!({ "requestId": 1 }));
    assert_eq!(agent.client.http("POST", "/mcp/s", &[], &cancel).await.status, 202);
    rig.mock.until_received("notifications/cancelled", 1).await;
    assert_eq!(agent.client.session().await.refusal(), (503, "overloaded"));
}

#[tokio::test]
async fn withheld_links_do_not_make_a_reply_grow() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let many = |item: &str, last: &str| format!("[{}{last}]", format!("{item},").repeat(20_000));
    let (link, text) = (r#"{"uri":"a"}"#, r#"{"type":"text","text":"kept"}"#);
    let message = |block| format!(r#"{{"content":{block}}}"#);
    rig.mock.plan("tools/call", &[&result(format!(r#"{{"content":{}}}"#, many(link, text)))]);
    rig.mock.plan(
        "prompts/get",
        &[&result(format!(r#"{{"messages":{}}}"#, many(&message(link), &message(text))))],
    );
    for answer in [
        agent.call("echo", json!({})).await,
        agent.ask("prompts/get", call("greet", json!({}))).await,
    ] {
        let text = answer.to_string();
        assert!(
            text.len() < 4_000 && text.contains("withheld") && text.contains("kept"),
            "{text:.300}"
        );
    }
}

#[tokio::test]
async fn a_server_that_lists_more_than_can_be_indexed_is_refused() {
    let rig = Rig::new(Protocol::Handshake).await;
    let tools: Vec<_> = (0..20_001).map(|number| json!({ "name": number.to_string() })).collect();
    rig.mock.plan("tools/list", &[&result(json!({ "tools": tools }))]);
    crate::support::finish(&mut rig.world.keystile(&["pin", "s"]))
        .await
        .assert_failed(1, "more than 20000 items");
}

#[tokio::test]
async fn large_pages_of_messages_take_turns_and_all_arrive() {
    let world = World::new().await;
    world.edit_policy(r#"["send_message"]"#, r#"["get_messages"]"#);
    world.set("limits", "max_buffered = '4MiB'");
    world.set("buzz", "timeout = '40s'");
    for number in 0..12 {
        world.store(
            &world.owner,
            9,
            &format!("{number} {}", "word ".repeat(12_000)),
            &[&["h", GENERAL]],
        );
    }
    let sidecar = world.serve().await;
    for page in join_all([(); 8].map(|()| sidecar.agent.call("get_messages", json!({})))).await {
        assert_eq!(
            page["messages"].as_array().map(Vec::len),
            Some(12),
            "{:.300}",
            page.to_string()
        );
    }
    eventually("all is given back", async || sidecar.metric("buffered_bytes").await == Some(0.0))
        .await;
}

#[tokio::test]
async fn a_flood_on_a_servers_stderr_is_cut_short_in_the_log() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (sidecar, agent) = rig.set("stderr = 'log'").serve(Protocol::Handshake).await;
    let mut lines = vec!["!noise"; 20_000];
    let answer = text_result(1);
    lines.push(&answer);
    rig.mock.plan("tools/call", &lines);
    text_of(&agent.call("echo", json!({})).await);
    sidecar.until_logged("too much to show").await;
    assert!(sidecar.stop().await.matches("stderr: noise").count() < 10_000);
}

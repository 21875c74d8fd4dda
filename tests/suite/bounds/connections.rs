//! Callers that are silent, deaf or pipelining make way for one that works.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{head, send, serve_after};
use crate::support::{World, eventually, in_time};

fn get(route: &str, token: &str) -> String {
    format!("GET {route} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\r\n")
}

#[tokio::test]
async fn a_client_that_pipelines_gets_a_few_answers_and_is_closed() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let (agent, token) = (&sidecar.agent.address, &*sidecar.agent.token);
    for (address, route, token) in
        [(agent, "/v1/session", token), (agent, "/", ""), (&sidecar.admin, "/metrics", "")]
    {
        let (mut stream, mut answers) =
            (send(address, &get(route, token).repeat(20)).await, String::new());
        in_time(stream.read_to_string(&mut answers)).await.unwrap();
        assert_eq!(answers.matches("HTTP/1.1 ").count(), 3, "{route}");
        assert!(answers.contains("connection: close"));
    }
}

/// Each request is longer than one read, so it does not count as pipelined.
#[tokio::test]
async fn a_client_that_never_reads_its_answers_makes_way() {
    let world = World::new().await;
    world.set("limits", "max_connections = 1\nread_timeout = '1h'");
    world.edit_policy(r#"admin = "127.0.0.1:0""#, r#"admin = "unix:admin""#);
    let sidecar = world.serve().await;
    let request =
        get("/metrics", "none").replace("host:", &format!("pad: {}\r\nhost:", "x".repeat(40_000)));
    let mut deaf = send(&sidecar.admin, "").await;
    // Its own writes stall once the sidecar's have.
    while tokio::time::timeout(
        std::time::Duration::from_secs(2),
        deaf.write_all(request.as_bytes()),
    )
    .await
    .is_ok_and(|sent| sent.is_ok())
    {}
    eventually("a health check is answered", async || {
        sidecar.admin_get("/healthz").await.status == 200
    })
    .await;
    assert!(in_time(deaf.write_all(request.as_bytes())).await.is_err());
}

#[tokio::test]
async fn silent_connections_never_use_up_the_descriptors() {
    let world = World::new().await;
    world.set("limits", "read_timeout = '1h'");
    let sidecar = serve_after(&world, "ulimit -n 128").await;
    let addresses = [&sidecar.agent.address, &sidecar.admin].repeat(128);
    let silent = join_all(addresses.into_iter().map(|address| send(address, ""))).await;
    assert_eq!(sidecar.agent.say("still here").await["accepted"], true);
    assert_eq!(sidecar.admin_get("/healthz").await.status, 200);
    drop(silent);
    let log = sidecar.stop().await;
    assert!(log.contains("lowered to fit `ulimit -n`") && !log.contains("cannot accept"), "{log}");
}

#[tokio::test]
async fn stalled_hook_uploads_do_not_hold_up_another() {
    let world = World::new().await;
    world.set("limits", "read_timeout = '1h'");
    let sidecar = world.serve().await;
    let start = head("/v1/hooks/claude", &sidecar.agent.token, 1 << 20) + r#"{"prompt":""#;
    let _stalled = join_all([(); 8].map(|()| send(&sidecar.agent.address, &start))).await;
    let payload = format!(
        r#"{{"hook_event_name":"Stop","session_id":"s","prompt":"{}"}}"#,
        "x".repeat(1 << 20)
    );
    let neighbour = sidecar.agent.with_token(&world.mint(&[]).await);
    assert_eq!(neighbour.http("POST", "/v1/hooks/claude", &[], &payload).await.status, 200);
    assert_eq!(world.audit().pop().unwrap()["action"], "turn_finished");
}

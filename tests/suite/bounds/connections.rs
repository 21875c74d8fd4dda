//! Callers that are silent, deaf or pipelining make way for one that works.

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{head, send, serve_after};
use crate::support::process::until_stopped;
use crate::support::{World, eventually, in_time, signal};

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

/// A container that has used up its CPU quota is paused in this way.
#[tokio::test]
async fn a_request_that_arrives_while_the_process_is_paused_is_not_taken_for_silence() {
    let world = World::new().await;
    world.set("limits", "max_connections = 8\nread_timeout = '1h'");
    let sidecar = world.serve().await;
    let (address, token) = (&sidecar.agent.address, &*sidecar.agent.token);
    let mut early = join_all([(); 8].map(|()| send(address, ""))).await;
    // By the time of this answer, they have been accepted.
    assert_eq!(sidecar.admin_get("/metrics").await.status, 200);

    signal(&sidecar.child, Signal::STOP);
    until_stopped(sidecar.child.id().unwrap()).await;
    let _late = send(address, "").await;
    for stream in &mut early {
        stream.write_all(get("/v1/session", token).as_bytes()).await.unwrap();
    }
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    signal(&sidecar.child, Signal::CONT);

    for mut stream in early {
        let mut status = [0; 12];
        in_time(stream.read_exact(&mut status)).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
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

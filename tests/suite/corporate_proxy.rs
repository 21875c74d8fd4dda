//! The relay and a server, reached through a mock of a corporate proxy.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::gateway::Rig;
use crate::support::World;
use crate::support::agent::text_of;
use crate::support::client::Protocol;
use crate::support::relay::TestRelay;
use crate::support::tls::{issue, terminate_with};

/// The head of each request that the proxy has had.
type Heads = Arc<Mutex<Vec<String>>>;

/// Names a proxy in the policy, which leads every tunnel to this port of loopback.
async fn put_proxy_before(world: &World, port: u16) -> Heads {
    let (listener, heads) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Heads::default());
    let (address, seen) = (listener.local_addr().unwrap(), Arc::clone(&heads));
    world.append_to_policy(&format!("[upstream]\nproxy = 'http://{address}'"));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            seen.lock().unwrap().push(head);
            tokio::spawn(async move {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut stream, &mut TcpStream::connect(("127.0.0.1", port)).await?)
                    .await
            });
        }
    });
    heads
}

fn assert_only_tunnels_to(heads: &Heads, host: &str) {
    let (heads, start) = (heads.lock().unwrap(), format!("CONNECT {host}:443 "));
    assert!(!heads.is_empty() && heads.iter().all(|it| it.starts_with(&start)), "{heads:?}");
}

#[tokio::test]
async fn it_carries_the_relay() {
    let (acceptor, certificate) = issue("buzz.test");
    let world = World::on(TestRelay::start(Some(("buzz.test", acceptor))).await);
    world.write("relay.pem", certificate);
    world.set("buzz", "ca = 'relay.pem'");
    let heads = put_proxy_before(&world, world.relay.port).await;
    world.serve().await.agent.post(json!({ "content": "through" })).await;
    assert_only_tunnels_to(&heads, "buzz.test");
}

#[tokio::test]
async fn it_carries_a_server() {
    let rig = Rig::remote(Protocol::Handshake).await;
    let plain = &rig.server_address();
    let (port, certificate) = terminate_with(issue("server.test"), plain.parse().unwrap()).await;
    rig.world.edit_policy(&format!("http://{plain}"), "https://server.test");
    rig.world.write("server.pem", certificate);
    let heads = put_proxy_before(&rig.set("ca = 'server.pem'").world, port).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    text_of(&agent.call("echo", json!({})).await);
    assert_only_tunnels_to(&heads, "server.test");
}

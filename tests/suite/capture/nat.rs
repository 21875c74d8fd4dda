//! Across a real NAT: libslirp, as in VirtualBox 7.1, between two network namespaces of our own.

use std::process::Command;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{BOUND, FOREIGN, Relay, batch_uri, report, session_uri};
use crate::support::actor::{Actor, png};
use crate::support::peers::client_words;
use crate::support::{BINARY, eventually, finish, in_time};

struct Namespace(String);

impl Namespace {
    fn new(role: &str) -> Self {
        let made = Self(format!("keystile-{role}-{}", std::process::id()));
        for words in [&["netns", "add", &made.0][..], &["-n", &made.0, "link", "set", "lo", "up"]] {
            assert!(Command::new("ip").args(words).status().unwrap().success());
        }
        made
    }

    fn around<'a>(&'a self, words: &[&'a str]) -> Vec<&'a str> {
        [&["netns", "exec", &self.0], words].concat()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "del", &self.0]).status();
    }
}

#[tokio::test]
#[ignore = "needs root, /dev/net/tun, slirp4netns, iproute2 and PEER_PYTHON"]
async fn the_python_client_reads_a_session_a_batch_and_the_largest_frame() {
    let relay = Relay::as_prepared(Actor::default(), BOUND).await;
    let (host, guest) = (Namespace::new("host"), Namespace::new("guest"));
    let slirp = format!(
        "slirp4netns --configure --disable-dns --disable-host-loopback --api-socket api --netns-type=path /run/netns/{} tap0",
        guest.0
    );
    let _nat = relay
        .host
        .command("ip", &host.around(&slirp.split(' ').collect::<Vec<_>>()))
        .spawn()
        .unwrap();
    eventually("the NAT is up", async || relay.host.path("api").exists()).await;
    let rule =
        json!({ "proto": "tcp", "host_addr": "127.0.0.1", "host_port": 17452, "guest_port": 7452 });
    let (mut api, mut answer) =
        (UnixStream::connect(relay.host.path("api")).await.unwrap(), String::new());
    api.write_all(json!({ "execute": "add_hostfwd", "arguments": rule }).to_string().as_bytes())
        .await
        .unwrap();
    api.shutdown().await.unwrap();
    in_time(api.read_to_string(&mut answer)).await.unwrap();
    assert!(answer.contains("return"), "{answer}");
    relay.host.write("report", report(17452));

    let mut serve = relay
        .guest
        .command("ip", &guest.around(&[BINARY, "serve"]))
        .env("HOME", "/home/ann")
        .spawn()
        .unwrap();
    let mut log = BufReader::new(serve.stderr.take().unwrap()).lines();
    let mut until_logged =
        async |text| while !in_time(log.next_line()).await.unwrap().unwrap().contains(text) {};
    until_logged(r#""ready""#).await;

    let largest = png(8 << 20);
    let uris =
        [session_uri(BOUND), batch_uri(BOUND), relay.add_frame(&largest), session_uri(FOREIGN)];
    let steps = json!(uris.clone().map(|uri| json!(["resources/read", { "uri": uri }])));
    let capture = format!("capture={BOUND}");
    let session = [BINARY, "stdio", "-c", "keystile.toml", "--var", &capture, "actor"];
    let over_http = [BINARY, "run", "-c", "keystile.toml", "--var", &capture, "--"];
    for (before, mode, route) in [
        (&[][..], "legacy", &session[..]),
        (&over_http, "legacy", &["actor"]),
        (&over_http, "auto", &["actor"]),
    ] {
        let mut client = relay.on_host("ip", &host.around(before));
        let printed =
            finish(client.args(client_words("client.py", mode, &steps, route))).await.success();
        let results = &serde_json::from_str::<Value>(&printed).unwrap()["results"];
        let content = |step: usize, member| results[step]["contents"][0][member].as_str().unwrap();
        assert_eq!(serde_json::from_str::<Value>(content(0, "text")).unwrap()["runId"], BOUND);
        assert_eq!(
            serde_json::from_str::<Value>(content(1, "text")).unwrap()["frames"][1]["uri"],
            uris[2]
        );
        assert!(STANDARD.decode(content(2, "blob")).unwrap() == largest);
        assert!(results[3]["code"].is_i64());
    }
    assert_eq!(relay.mock.received("resources/read").len(), 9);

    // The same files inside the guest come from another address.
    relay.host.edit_policy("17452", "7452");
    relay.host.write("report", report(7452));
    let mut insider = relay.on_host("ip", &guest.around(&[]));
    assert_ne!(
        finish(insider.args(client_words("client.py", "legacy", &steps, &session))).await.code,
        Some(0)
    );
    until_logged("127.0.0.1 is not in `allow_from`").await;
    assert_eq!(relay.mock.received("resources/read").len(), 9);
}

//! The guest alone, before a host that knows the secret and keeps to no rule.

use std::process::Stdio;

use keystile::modules::capture::link::{Link, LinkError, Side};
use keystile::os::net::connect_tcp;
use keystile::protocol::Line;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{
    BOUND, FOREIGN, REVISION, Relay, VM, batch_uri, final_code, frame_uri, session_uri,
    windows_build,
};
use crate::support::actor::png;
use crate::support::agent::{call, refusal, text_of};
use crate::support::client::Protocol;
use crate::support::sidecar::Sidecar;
use crate::support::{ended, eventually, finish, in_time};

struct RawHost(Link);

impl RawHost {
    async fn link(relay: &Relay, port: u16) -> Result<Self, LinkError> {
        let stream = connect_tcp(("127.0.0.1", port)).await.unwrap();
        in_time(relay.terms().agree(Side::Host, stream, 16 << 20)).await.map(Self)
    }

    async fn send(&mut self, line: &str) -> Value {
        self.0.sealer.send_line(line).await.unwrap();
        let Some(Line::Whole(answer)) = in_time(self.0.lines.next()).await.unwrap() else {
            panic!()
        };
        serde_json::from_slice(&answer).unwrap()
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(&Protocol::Handshake.message(1, method, params).to_string()).await
    }

    async fn read(&mut self, uri: &str) -> Value {
        self.ask("resources/read", json!({ "uri": uri })).await
    }
}

async fn linked(relay: &Relay) -> (Sidecar, RawHost) {
    let guest = relay.start_guest().await;
    let host = RawHost::link(relay, guest.link_port()).await.unwrap();
    (guest, host)
}

/// Requests that the Actor would carry out, or at least read, and the code that refuses each.
pub fn beyond_the_profile() -> Vec<(&'static str, Value, &'static str)> {
    let read = |uri: String, code| ("resources/read", json!({ "uri": uri }), code);
    let bound = session_uri(BOUND);
    let completion = json!({ "ref": { "type": "ref/resource", "uri": bound }, "argument": { "name": "a", "value": "" } });
    vec![
        ("tools/call", call("post_coordination_note", json!({ "message": "hi" })), "denied"),
        ("tools/call", call("get_benchmark_series", json!({ "runId": FOREIGN })), "denied"),
        ("tools/call", call("poll_coordination_bus", json!({ "tail": 101 })), "denied"),
        ("tools/call", call("poll_coordination_bus", json!({ "tail": "1; calc" })), "denied"),
        ("tools/call", call("teardown", json!({})), "not_found"),
        ("tools/call", call("export_capture_clip", json!({})), "not_found"),
        ("prompts/list", json!({}), "unsupported"),
        ("resources/subscribe", json!({ "uri": bound }), "unsupported"),
        ("completion/complete", completion, "unsupported"),
        ("logging/setLevel", json!({ "level": "debug" }), "unsupported"),
        ("exec", json!({}), "unsupported"),
        ("resources/list", json!({ "cursor": "x" }), "invalid_request"),
        read(session_uri(FOREIGN), "not_found"),
        read(batch_uri(FOREIGN), "not_found"),
        read(frame_uri(FOREIGN, 1, &png(100)), "not_found"),
        read(format!("{bound}/../{FOREIGN}"), "not_found"),
        read(format!("{bound}/batch?limit=13"), "not_found"),
        read(format!("{bound}/batch?limit=1&limit=2"), "not_found"),
        read(format!("{bound}/batch?%6cimit=01"), "not_found"),
        read(bound.replace("lba-capture", "LBA-CAPTURE"), "not_found"),
        read("file:///C:/Windows/win.ini".into(), "not_found"),
        read(format!("{bound}/{}", "x".repeat(2048)), "too_large"),
    ]
}

#[tokio::test]
async fn it_applies_the_profile_itself_and_keeps_the_link() {
    let relay = Relay::new().await;
    relay.allow_everything();
    let (_guest, mut host) = linked(&relay).await;
    for (method, params, code) in beyond_the_profile() {
        assert_eq!(refusal(&host.ask(method, params.clone()).await), code, "{method} {params}");
    }
    let request = Protocol::Handshake
        .message(7, "tools/call", call("get_benchmark_series", json!({})))
        .to_string();
    for (line, code) in [
        (request.replace(r#""id":7,"#, ""), "invalid_request"),
        (request.replace(r#""name":"#, r#""name":"teardown","name":"#), "invalid_request"),
        (format!("[{request}]"), "invalid_request"),
        ("{".into(), "invalid_request"),
        (request.replace("{}", &json!({ "a": "x".repeat(1 << 20) }).to_string()), "too_large"),
    ] {
        assert_eq!(refusal(&host.send(&line).await), code);
    }
    relay.assert_nothing_sent();
    assert_eq!(text_of(&host.send(&request).await), "done");
    let listed = host.ask("resources/list", json!({})).await.to_string();
    assert!(listed.contains(BOUND) && !listed.contains(FOREIGN));
}

#[tokio::test]
async fn it_applies_its_own_rules_and_ttl() {
    let relay = Relay::new().await;
    relay.guest.edit_policy(r#""15m""#, r#""6s""#);
    let (guest, mut host) = linked(&relay).await;
    assert_eq!(
        refusal(&host.ask("tools/call", call("poll_coordination_bus", json!({}))).await),
        "denied"
    );
    eventually("the session ends", async || host.ask("ping", json!({})).await["error"].is_object())
        .await;
    let mut again = RawHost::link(&relay, guest.link_port()).await.unwrap();
    assert_eq!(final_code(&again.read(&session_uri(BOUND)).await), "session_expired");
    relay.assert_nothing_sent();
}

#[tokio::test]
async fn it_withholds_what_breaks_the_contract() {
    let relay = Relay::new().await;
    let (_guest, mut host) = linked(&relay).await;
    super::host::each_breach_is_withheld(&relay, async |uri| host.read(uri).await).await;
}

#[tokio::test]
async fn it_admits_only_the_listed_addresses() {
    let relay = Relay::new().await;
    relay.guest.edit_policy(r#"["127.0.0.1"]"#, r#"["10.0.2.2"]"#);
    let guest = relay.start_guest().await;
    assert_eq!(RawHost::link(&relay, guest.link_port()).await.err(), Some(LinkError::Closed));
    guest.until_logged("127.0.0.1 is not in `allow_from`").await;
    assert_eq!(relay.mock.with(|script| script.pids.len()), 1, "only `pin` has started the Actor");
}

#[tokio::test]
async fn idle_and_half_open_strangers_do_not_keep_the_host_out_or_end_its_link() {
    let relay = Relay::new().await;
    let (guest, mut first) = linked(&relay).await;
    let mut strangers = Vec::new();
    for count in 0..300 {
        let mut stranger = TcpStream::connect(("127.0.0.1", guest.link_port())).await.unwrap();
        stranger.write_all([&b""[..], b"\0", b"\0\x30part"][count % 3]).await.unwrap();
        strangers.push(stranger);
    }
    let mut second = RawHost::link(&relay, guest.link_port()).await.unwrap();
    for host in [&mut first, &mut second] {
        assert!(host.read(&session_uri(BOUND)).await["result"].is_object());
    }
    assert_eq!(in_time(strangers[0].read(&mut [0])).await.unwrap_or(0), 0);
    guest.until_logged("a link was refused").await;
    assert_eq!(guest.log().matches("a link was refused").count(), 1);
}

#[tokio::test]
async fn a_record_that_is_changed_on_its_way_ends_the_link() {
    let relay = Relay::new().await;
    let (guest, tap) = (relay.start_guest().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (port, tap_port) = (guest.link_port(), tap.local_addr().unwrap().port());
    let change = async {
        let (mut from_host, mut to_host) = tap.accept().await.unwrap().0.into_split();
        let (mut from_guest, mut to_guest) =
            TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
        let up = async {
            // The handshake and the binding pass as they are. One bit of the request is flipped.
            for flip in [0_u8, 0, 1] {
                let length = from_host.read_u16().await.unwrap();
                let mut record = vec![0_u8; usize::from(length)];
                from_host.read_exact(&mut record).await.unwrap();
                record[0] ^= flip;
                to_guest.write_u16(length).await.unwrap();
                to_guest.write_all(&record).await.unwrap();
            }
        };
        let _ = tokio::join!(up, in_time(tokio::io::copy(&mut from_guest, &mut to_host)));
    };
    let ask = async {
        let mut host = RawHost::link(&relay, tap_port).await.unwrap();
        let request =
            Protocol::Handshake.message(1, "resources/read", json!({ "uri": session_uri(BOUND) }));
        host.0.sealer.send_line(&request.to_string()).await.unwrap();
        assert!(!matches!(in_time(host.0.lines.next()).await, Ok(Some(_))));
    };
    tokio::join!(change, ask);
    relay.assert_nothing_sent();
}

#[tokio::test]
async fn what_crosses_the_link_cannot_be_read_or_replayed() {
    let relay = Relay::new().await;
    let (guest, tap) = (relay.start_guest().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (port, tap_port) = (guest.link_port(), tap.local_addr().unwrap().port());
    let record = async {
        let (mut host_side, mut guest_side) =
            (tap.accept().await.unwrap().0, TcpStream::connect(("127.0.0.1", port)).await.unwrap());
        let ((from_host, mut to_host), (from_guest, mut to_guest)) =
            (host_side.split(), guest_side.split());
        let (mut up, mut down) = (Vec::new(), Vec::new());
        let mut from_host =
            tokio_util::io::InspectReader::new(from_host, |bytes| up.extend_from_slice(bytes));
        let mut from_guest =
            tokio_util::io::InspectReader::new(from_guest, |bytes| down.extend_from_slice(bytes));
        tokio::select! {
            _ = tokio::io::copy(&mut from_host, &mut to_guest) => {}
            _ = tokio::io::copy(&mut from_guest, &mut to_host) => {}
        }
        (up, down)
    };
    let read =
        async { RawHost::link(&relay, tap_port).await.unwrap().read(&session_uri(BOUND)).await };
    let ((up, down), answer) = tokio::join!(record, read);
    assert!(answer["result"].is_object() && down.len() > answer.to_string().len());
    let seen = String::from_utf8_lossy(&[up.clone(), down].concat()).into_owned();
    assert!([BOUND, VM, "jsonrpc"].iter().all(|text| !seen.contains(text)));

    let (mut replayer, mut got) =
        (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), Vec::new());
    replayer.write_all(&up).await.unwrap();
    let _ = in_time(replayer.read_to_end(&mut got)).await;
    assert!(got.len() <= 50, "no more than the handshake's second message");
    assert_eq!(relay.mock.received("resources/read").len(), 1);
}

#[tokio::test]
async fn it_starts_only_in_the_bound_vm_in_either_byte_order() {
    let relay = Relay::new().await;
    relay.guest.write("vm.uuid", "\u{feff}{478A5E1C-D0B2-6349-9F3A-84D7E06B2C19}\r\n");
    drop(relay.start_guest().await);
    relay.guest.write("vm.uuid", FOREIGN);
    let refused = finish(&mut relay.in_guest(&["serve"])).await;
    refused.assert_failed(1, "binding_mismatch: this is not the VM");
    assert!(![VM, FOREIGN, r#""door":"link""#].iter().any(|text| refused.stderr.contains(text)));

    // Whether or not this machine's firmware can be read, it is not that VM. Wine has a table.
    relay.guest.edit_policy("{ file = 'vm.uuid' }", "'smbios'");
    let saying = if windows_build().is_some() { "this is not the VM" } else { "VM" };
    finish(&mut relay.in_guest(&["serve"])).await.assert_failed(1, saying);
}

#[tokio::test]
async fn it_runs_only_the_pinned_entry_of_the_bound_revision() {
    let relay = Relay::new().await;
    assert_eq!(finish(&mut relay.in_guest(&["check"])).await.stderr, "");
    for (file, from, to, saying) in [
        ("binding.json", "12345678\"", "87654321\"", "binding_mismatch: the binding's revision"),
        ("binding.json", "1.4.14", "1.5.0", "binding_mismatch: the binding's server name"),
        ("binding.json", BOUND, "Zq7", "`captureRunId` must be a lower-case UUID"),
        ("binding.json", "grantRunId", "Zq7", "an unknown member"),
        ("link.key", "\n", "Zq7", "64 hex digits"),
        ("keystile.toml", "pin = {", "# pin = {", "an entry that exists and is pinned"),
        (
            "keystile.toml",
            "EXT/out/mcp/runBenchmarkActorMcpServer.js",
            "vm.uuid",
            "an entry that exists and is pinned",
        ),
        ("keystile.toml", "\"EXT/out/mcp", "'vm.uuid', \"EXT/out/mcp", "list each file"),
        ("keystile.toml", "pin = {", "stderr = 'log'\npin = {", "never logged"),
        (
            "keystile.toml",
            "pin = {",
            "env.LBA_CAPTURE_ROOT = '/'\npin = {",
            "the profile sets this",
        ),
        ("keystile.toml", "profile = \"lba-actor\"", "", "must name a server with"),
        ("keystile.toml", "[\"127.0.0.1\"]", "['0.0.0.0']", "list each address"),
    ] {
        let before = relay.guest.read(file);
        relay.guest.write(file, before.replace(from, to));
        let refused = finish(&mut relay.in_guest(&["serve"])).await;
        refused.assert_failed(2, saying);
        assert!(!refused.stderr.contains("Zq7"));
        relay.guest.write(file, before);
    }
    finish(&mut relay.in_guest(&["pin", "actor"])).await.assert_failed(2, "--revision");
    finish(&mut relay.in_guest(&["pin", "--check", "actor"])).await.success();
    assert!(relay.guest.read("keystile.lock").contains(REVISION));

    relay.guest.write("EXT/out/mcp/runBenchmarkActorMcpServer.js", "changed");
    let started = relay.mock.with(|script| script.pids.len());
    let (_guest, mut host) = linked(&relay).await;
    assert_eq!(final_code(&host.read(&session_uri(BOUND)).await), "pin_mismatch");
    finish(&mut relay.in_guest(&["capture", "list"])).await.assert_failed(1, "pin_mismatch");
    assert_eq!(relay.mock.with(|script| script.pids.len()), started);
}

#[tokio::test]
async fn list_gives_the_capture_ids_from_the_users_own_storage_before_there_is_a_binding() {
    let relay = Relay::new().await;
    for name in ["binding.json", "link.key"] {
        std::fs::remove_file(relay.guest.path(name)).unwrap();
    }
    let list = async |options: &[&str]| {
        finish(relay.in_guest(&["capture", "list"]).args(options)).await.success()
    };
    let root = || relay.mock.with(|script| script.capture_roots.last().unwrap().replace('\\', "/"));
    const BELOW: &str = "/User/globalStorage/svelderrainruiz.labview-benchmark-actor/captures";
    assert_eq!(list(&[]).await, format!("{BOUND}  capturing\n{FOREIGN}  stopped\n"));
    let data =
        if windows_build().is_some() { "/AppData/Roaming/Code" } else { "/home/ann/.config/Code" };
    assert!(root().ends_with(&format!("{data}{BELOW}")), "{}", root());

    relay.guest.set("servers.actor", "user_data_dir = 'portable'");
    let listed: Value = serde_json::from_str(&list(&["--json"]).await).unwrap();
    assert_eq!(listed[1], json!({ "id": FOREIGN, "state": "stopped" }));
    assert!(root().ends_with(&format!("/portable{BELOW}")));
}

#[tokio::test]
async fn stdio_and_connect_work_in_the_guest() {
    let relay = Relay::new().await;
    relay.guest.append_to_policy(&format!(
        "[sessions.local]\nrole = 'broker'\nvars.capture = '{BOUND}'\ntoken_file = 'token'"
    ));
    let guest = relay.start_guest().await;
    let mut connect = relay.in_guest(&["connect", "actor"]);
    connect.env("KEYSTILE_URL", guest.agent.address.to_url()).env("KEYSTILE_TOKEN_FILE", "token");
    for mut command in [
        connect,
        relay.in_guest(&[
            "stdio",
            "-c",
            "keystile.toml",
            "--var",
            &format!("capture={BOUND}"),
            "actor",
        ]),
    ] {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        for (capture, member) in [(BOUND, "result"), (FOREIGN, "error")] {
            let request = Protocol::Handshake.message(
                1,
                "resources/read",
                json!({ "uri": frame_uri(capture, 1, &png(100)) }),
            );
            input.write_all(format!("{request}\r\n").as_bytes()).await.unwrap();
            let answer: Value =
                serde_json::from_str(&in_time(output.next_line()).await.unwrap().unwrap()).unwrap();
            assert!(answer[member].is_object(), "{answer}");
        }
        drop(input);
        ended(child).await.success();
    }
    assert_eq!(relay.mock.received("resources/read").len(), 2);
}

#[tokio::test]
async fn a_host_that_stops_reading_loses_its_link_and_its_turn() {
    let relay = Relay::new().await;
    relay.guest.set("servers.actor", "timeout = '8s'");
    let (guest, mut stalled) = linked(&relay).await;
    let request = Protocol::Handshake.message(
        1,
        "resources/read",
        json!({ "uri": relay.add_frame(&png(8 << 20)) }),
    );
    stalled.0.sealer.send_line(&request.to_string()).await.unwrap();
    guest.until_logged("a link has ended").await;
    let mut other = RawHost::link(&relay, guest.link_port()).await.unwrap();
    assert!(other.read(&frame_uri(BOUND, 1, &png(100))).await["result"].is_object());
}

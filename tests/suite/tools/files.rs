//! Attachments, by the tools and by the commands.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use http::StatusCode;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{last_sent, world};
use crate::support::client::{Client, Protocol, code};
use crate::support::slow_port::SlowPort;
use crate::support::{BINARY, Ended, GENERAL, OTHER, World, eventually, finish};

async fn keep(agent: &Client, name: &str, text: &str) -> Value {
    agent.call("upload_file", json!({ "name": name, "text": text })).await["attachment"].take()
}

/// Stores a file and the owner's message with it, and gives that message's id.
fn attach(world: &World, channel: &str, bytes: &[u8], more: &[&str]) -> String {
    let digest = hex::encode(Sha256::digest(bytes));
    world.relay.with(|it| it.buzz.media.files.insert(digest.clone(), bytes.to_vec().into()));
    let named = format!("x {digest}");
    let tag = [&["imeta", "url http://127.0.0.1:9/elsewhere", &named], more].concat();
    world.store(&world.owner, 9, "a file", &[&["h", channel], &tag])
}

/// `$K` is Keystile, and the script has the agent's token.
async fn shell(world: &World, agent: &Client, script: &str) -> Ended {
    let mut shell = world.command("sh", &["-ec", script]);
    shell.envs([
        ("K", BINARY),
        ("KEYSTILE_URL", &agent.address.to_url()),
        ("KEYSTILE_TOKEN", &agent.token),
    ]);
    finish(&mut shell).await
}

#[tokio::test]
async fn a_file_goes_up_with_its_message_and_comes_back_on_either_relay() {
    for (is_later, route) in [(false, "/media/upload"), (true, "/upload")] {
        let world = world().await;
        world.relay.with(|it| it.buzz.media.is_later = is_later);
        let sidecar = world.serve().await;
        let handle = keep(&sidecar.agent, "a](b).log", "green\n").await;
        assert_eq!(world.relay.take_requests(), [""; 0]);

        let id = sidecar.agent.post(json!({ "content": "Here:", "attachments": [handle] })).await;
        assert_eq!(world.relay.take_requests(), ["PUT /upload".into(), format!("PUT {route}")]);
        let digest = hex::encode(Sha256::digest("green\n"));
        let url = format!("http://127.0.0.1:{}/media/{digest}.bin", world.relay.port);
        let fields = [
            &format!("url {url}"),
            "m application/octet-stream",
            &format!("x {digest}"),
            "size 6",
            "filename a](b).log",
        ];
        let imeta = [&["imeta"], &fields[..]].concat();
        let tags = json!([["h", GENERAL], imeta]);
        assert_eq!(last_sent(&world), json!([9, format!("Here:\n[a\\]\\(b\\).log]({url})"), tags]));

        let mut about = json!({ "name": "a](b).log", "type": "application/octet-stream", "size": 6, "sha256": digest });
        let read = sidecar.agent.call("get_messages", json!({})).await;
        assert_eq!(read["messages"][0]["attachments"], json!([about]));
        about["text"] = "green\n".into();
        assert_eq!(sidecar.agent.call("get_attachment", json!({ "event_id": id })).await, about);
    }
}

#[tokio::test]
async fn nothing_is_uploaded_for_a_message_that_is_refused() {
    let world = world().await;
    world.edit_policy("name = \"chat\"\n", "name = \"chat\"\nrate = \"2/h\"\n");
    let sidecar = world.serve().await;
    sidecar.until_connected(true).await;
    let handle = keep(&sidecar.agent, "a", "private").await;
    let stranger = sidecar.agent.with_token(&world.mint(&[]).await);
    let message = |more: Value| {
        let mut all = json!({ "content": "", "attachments": [handle] });
        all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        all
    };
    assert_eq!(code(&stranger.send(message(json!({}))).await), "not_found");
    for (more, expected) in [
        (json!({ "channel": OTHER }), "denied"),
        (json!({ "content": world.secret_hex() }), "secret_in_content"),
        (json!({ "content": "\0" }), "invalid_request"),
        (json!({ "content": "a".repeat(70_000) }), "content_too_large"),
        (json!({ "content": "a".repeat(65_000) }), "content_too_large"),
        (json!({ "reply_to": "ab".repeat(32) }), "not_found"),
        (json!({}), "rate_limited"),
    ] {
        assert_eq!(code(&sidecar.agent.send(message(more)).await), expected);
        assert_eq!(world.relay.take_requests(), [""; 0], "{expected}");
    }
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_file_that_the_relay_refuses_stops_its_message() {
    let world = world().await;
    let sidecar = world.serve().await;
    let handle = keep(&sidecar.agent, "a.html", "<!DOCTYPE html>").await;
    let answer = sidecar.agent.send(json!({ "content": "a", "attachments": [handle] })).await;
    assert!(code(&answer) == "relay_rejected" && answer.to_string().contains("HTML"), "{answer}");
    let both =
        json!({ "content": "a", "attachments": [keep(&sidecar.agent, "a", "a").await, handle] });
    assert!(sidecar.agent.send(both).await.to_string().contains("first 1 files stay at the relay"));
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_download_is_of_an_allowed_channel_from_our_relay_and_true_to_its_digest() {
    let world = world().await;
    let sidecar = world.serve().await;
    let get = async |id: &str, index| {
        sidecar.agent.call("get_attachment", json!({ "event_id": id, "index": index })).await
    };
    let (ours, theirs) =
        (attach(&world, GENERAL, b"true", &[]), attach(&world, OTHER, b"private", &[]));
    assert_eq!([code(&get(&theirs, 0).await), code(&get(&ours, 1).await)], ["not_found"; 2]);
    shell(&world, &sidecar.agent, &format!("$K download {theirs}"))
        .await
        .assert_failed(1, "No message with that id");
    assert_eq!(world.relay.take_requests(), [""; 0]);
    assert_eq!(get(&ours, 0).await["text"], "true");

    world.relay.with(|it| it.buzz.media.files.values_mut().for_each(|it| *it = "false".into()));
    assert_eq!(code(&get(&ours, 0).await), "relay_rejected");
    let ended = shell(&world, &sidecar.agent, &format!("$K download {ours}")).await;
    assert_eq!((ended.code, &*ended.stdout), (Some(1), ""));

    let pasted = attach(&world, GENERAL, world.secret_hex().as_bytes(), &[]);
    assert_eq!(code(&get(&pasted, 0).await), "secret_in_content");
}

#[tokio::test]
async fn a_picture_is_shown_to_the_model_and_other_bytes_are_left_to_the_command() {
    let world = world().await;
    let sidecar = world.serve().await;
    let id = attach(&world, GENERAL, b"\x89PNG", &["m image/png"]);
    let params = json!({ "name": "get_attachment", "arguments": { "event_id": id } });
    let answer = sidecar.agent.mcp(Protocol::Handshake, "tools/call", params).await.json;
    let picture =
        json!({ "type": "image", "mimeType": "image/png", "data": STANDARD.encode(b"\x89PNG") });
    assert_eq!(answer["result"]["content"][1], picture);
    for bytes in [vec![0, 1], vec![b'a'; 200_000]] {
        let id = attach(&world, GENERAL, &bytes, &[]);
        let answer = sidecar.agent.call("get_attachment", json!({ "event_id": id })).await;
        assert!(answer["note"].is_string() && answer["text"].is_null(), "{answer}");
    }
}

#[tokio::test]
async fn the_commands_carry_a_file_that_is_larger_than_any_request() {
    let world = world().await;
    let sidecar = world.serve().await;
    let script = "head -c 3000000 /dev/urandom >large; $K upload large";
    let handle = shell(&world, &sidecar.agent, script).await.success();
    let id = sidecar.agent.post(json!({ "content": "", "attachments": [handle] })).await;
    shell(&world, &sidecar.agent, &format!("$K download {id} >back")).await.success();
    let [sent, received] = ["large", "back"].map(|name| std::fs::read(world.path(name)).unwrap());
    assert!(sent == received, "the download differs from the upload");
}

#[tokio::test]
async fn the_command_refuses_the_key_wherever_the_parts_end_and_what_is_too_large() {
    let world = world().await;
    let sidecar = world.serve().await;
    let upload =
        async |name: &str| shell(&world, &sidecar.agent, &format!("$K upload {name}")).await;
    world.write("split", format!("{}{}", "\0".repeat((64 << 10) - 30), world.secret_hex()));
    upload("split").await.assert_failed(1, "secret key");
    std::fs::File::create(world.path("huge")).unwrap().set_len((50 << 20) + 1).unwrap();
    upload("huge").await.assert_failed(1, "50 MiB");
    upload(".").await.assert_failed(1, "it is a folder");

    let plain = World::new().await;
    let sidecar = plain.serve().await;
    shell(&world, &sidecar.agent, "$K upload keystile.toml")
        .await
        .assert_failed(1, "does not allow");
    assert_eq!([world.relay.take_requests(), plain.relay.take_requests()].concat(), [""; 0]);
}

#[tokio::test]
async fn no_answer_holds_a_credential_that_the_relay_repeats() {
    let world = world().await;
    world.relay.with(|it| it.buzz.media.is_later = true);
    let sidecar = world.serve().await;
    let (handle, id) = (keep(&sidecar.agent, "a", "a").await, attach(&world, GENERAL, b"b", &[]));
    let mut heard = String::new();
    for status in [200, 302, 400, 401, 500] {
        world.relay.with(|it| it.http_fault = StatusCode::from_u16(status).ok());
        heard += &sidecar
            .agent
            .send(json!({ "content": "", "attachments": [handle] }))
            .await
            .to_string();
        heard += &sidecar.agent.call("get_attachment", json!({ "event_id": id })).await.to_string();
        heard += &format!(
            "{:?}",
            sidecar.agent.http("GET", &format!("/v1/files/{id}/0"), &[], "").await
        );
    }
    world.assert_no_credential_in(&(heard + &sidecar.stop().await + &world.read("audit.jsonl")));
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_download_that_is_not_read_ends_with_its_session() {
    use tokio::io::AsyncWriteExt;
    let world = world().await;
    let (sidecar, id) = (world.serve().await, attach(&world, GENERAL, &vec![0; 12 << 20], &[]));
    let mut stream = keystile::os::net::connect(&sidecar.agent.address).await.unwrap();
    let request = format!(
        "GET /v1/files/{id}/0 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n",
        sidecar.agent.token
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    tokio::io::AsyncReadExt::read_u8(&mut stream).await.unwrap();
    assert_eq!(sidecar.metric("file_transfers").await, Some(1.0));
    sidecar.agent.http("DELETE", "/v1/session", &[], "").await;
    eventually("its place is free", async || sidecar.metric("file_transfers").await == Some(0.0))
        .await;
}

#[tokio::test]
async fn a_transfer_whose_rule_goes_while_it_waits_for_a_connection_sends_nothing() {
    for tool in ["get_attachment", "send_message"] {
        let world = world().await;
        let mut port = SlowPort::before(&format!("127.0.0.1:{}", world.relay.port));
        world.set("buzz", &format!("connect_to = '{}'", port.address));
        let (sidecar, id) = (world.serve().await, attach(&world, GENERAL, b"green", &[]));
        port.forwarding(sidecar.agent.call("get_messages", json!({}))).await;
        let arguments = match tool {
            "get_attachment" => json!({ "event_id": id }),
            _ => json!({ "content": "x", "attachments": [keep(&sidecar.agent, "a", "b").await] }),
        };
        port.stall().await;

        let mut transfer = std::pin::pin!(sidecar.agent.call(tool, arguments));
        let has_begun = async || sidecar.metric("file_transfers").await == Some(1.0);
        tokio::select! {
            early = &mut transfer => panic!("{early}"),
            () = eventually("the transfer has begun", has_begun) => {}
        }
        match tool {
            "get_attachment" => world.edit_policy(r#", "get_attachment"]"#, "]"),
            _ => world.append_to_policy(&format!(
                "[[roles.assistant.deny]]\ntarget = 'buzz'\ntools = ['{tool}']"
            )),
        }
        assert_eq!(sidecar.reload().await, "applied");
        assert_eq!(code(&port.forwarding(transfer).await), "denied");
        assert_eq!(world.relay.take_requests(), [""; 0]);
    }
}

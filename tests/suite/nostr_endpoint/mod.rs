//! The endpoint that Nostr clients use with a stand-in key.

mod bounds;
mod clients;
mod credentials;
mod properties;
mod quota;
mod reading;
mod transcript;
mod writing;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{SinkExt, StreamExt};
use keystile::domain::Address;
use keystile::os::net::{Stream, connect};
use nostr::event::Event;
use nostr::key::Keys;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::support::client::{Reply, request};
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, World, in_time, sign};
use crate::tools::IN_CHANNELS;

/// The session has a stand-in key, and every tool in the general channel.
fn enable_endpoint(world: &World) {
    world.edit_policy(r#"["send_message"]"#, IN_CHANNELS);
    world.set("sessions.agent", "stand_in_key_file = 'stand-in.json'");
}

async fn world() -> World {
    let world = World::new().await;
    enable_endpoint(&world);
    world
}

/// A program that holds the stand-in key.
pub struct Guest {
    pub keys: Keys,
    address: Address,
}

impl Guest {
    pub async fn enter(world: &World) -> (Sidecar, Self) {
        let sidecar = world.serve().await;
        sidecar.until_connected(true).await;
        let file: Value = serde_json::from_str(&world.read("stand-in.json")).unwrap();
        let keys = Keys::parse(file["nsec"].as_str().unwrap()).unwrap();
        let address = sidecar.agent.address.clone();
        (sidecar, Self { keys, address })
    }

    fn key(&self) -> String {
        self.keys.public_key().to_hex()
    }

    fn url(&self, scheme: &str, route: &str) -> String {
        format!("{scheme}://{}{route}", self.address)
    }

    fn message(&self, content: &str) -> Event {
        sign(&self.keys, 9, content, &[&["h", GENERAL]])
    }

    /// The tags of a NIP-98 event for this request.
    fn proof_tags(&self, route: &str, body: &str) -> [[String; 2]; 4] {
        [
            ["u".into(), self.url("http", route)],
            ["method".into(), "POST".into()],
            ["payload".into(), hex::encode(Sha256::digest(body))],
            ["nonce".into(), Keys::generate().public_key().to_hex()],
        ]
    }

    async fn post_with(&self, proof: &Event, route: &str, body: &str) -> Reply {
        let (host, proof) = (
            self.address.to_string(),
            format!("Nostr {}", STANDARD.encode(json!(proof).to_string())),
        );
        request(&self.address, "POST", route, &[("host", &host), ("authorization", &proof)], body)
            .await
    }

    pub async fn post(&self, route: &str, body: &Value) -> Reply {
        let body = body.to_string();
        let proof = sign_tags(&self.keys, 27235, "", &self.proof_tags(route, &body));
        self.post_with(&proof, route, &body).await
    }

    async fn publish(&self, kind: u16, content: &str, tags: &[&[&str]]) -> Reply {
        self.post("/events", &json!(sign(&self.keys, kind, content, tags))).await
    }

    /// The contents of what one filter finds, sorted.
    async fn find(&self, filter: Value) -> Vec<String> {
        let reply = self.post("/query", &json!([filter])).await;
        let events = reply.json.as_array().unwrap_or_else(|| panic!("{}", reply.text));
        let mut contents: Vec<String> =
            events.iter().map(|event| event["content"].as_str().unwrap().into()).collect();
        contents.sort();
        contents
    }

    /// A socket that has not signed in, and its challenge.
    async fn knock(&self) -> (Socket, String) {
        let stream = connect(&self.address).await.unwrap();
        let mut socket = Socket(client_async(self.url("ws", "/"), stream).await.unwrap().0);
        let first = socket.next().await;
        assert_eq!(first[0], "AUTH");
        (socket, first[1].as_str().unwrap().into())
    }

    pub async fn socket(&self) -> Socket {
        let (mut socket, challenge) = self.knock().await;
        let answer = sign(
            &self.keys,
            22242,
            "",
            &[&["relay", &self.url("ws", "")], &["challenge", &challenge]],
        );
        assert_eq!(socket.ask(json!(["AUTH", answer])).await, json!(["OK", answer.id, true, ""]));
        socket
    }
}

fn sign_tags(keys: &Keys, kind: u16, content: &str, tags: &[impl AsRef<[String]>]) -> Event {
    let words: Vec<Vec<&str>> =
        tags.iter().map(|tag| tag.as_ref().iter().map(String::as_str).collect()).collect();
    sign(keys, kind, content, &words.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

pub struct Socket(WebSocketStream<Stream>);

impl Socket {
    async fn send(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).await.unwrap();
    }

    /// Null once it is closed.
    async fn next(&mut self) -> Value {
        match in_time(self.0.next()).await {
            Some(Ok(Message::Text(text))) => serde_json::from_str(&text).unwrap(),
            _ => Value::Null,
        }
    }

    pub async fn ask(&mut self, frame: Value) -> Value {
        self.send(frame).await;
        self.next().await
    }

    /// The stored events, and the frame that ends them.
    async fn subscribe(&mut self, name: &str, filter: Value) -> (Vec<Value>, Value) {
        let (mut events, mut frame) = (Vec::new(), self.ask(json!(["REQ", name, filter])).await);
        while frame[0] == "EVENT" {
            events.push(frame[2].take());
            frame = self.next().await;
        }
        (events, frame)
    }

    async fn next_content(&mut self) -> String {
        let frame = self.next().await;
        frame[2]["content"].as_str().unwrap_or_else(|| panic!("{frame}")).into()
    }
}

/// The status of a refusal in the relay's shape, and our code at its end.
#[track_caller]
fn refusal(reply: &Reply) -> (u16, &str) {
    (reply.status, code_in(&reply.json["error"]))
}

#[track_caller]
pub fn code_in(reason: &Value) -> &str {
    let text = reason.as_str().unwrap_or_else(|| panic!("{reason} is no reason"));
    text.rsplit_once('[')
        .and_then(|(_, rest)| rest.split_once(']'))
        .unwrap_or_else(|| panic!("{text}"))
        .0
}

/// Stores a message of the owner's, and passes it to the relay's subscribers.
fn say_live(world: &World, channel: &str, content: &str, more: &[&[&str]]) -> String {
    let event = sign(&world.owner, 9, content, &[&[&["h", channel][..]], more].concat());
    world.relay.publish(&event);
    event.id.to_hex()
}

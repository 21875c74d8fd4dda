//! No route lets the key or a token out.

use std::process::Stdio;

use nostr::event::Event;
use nostr::nips::nip19::ToBech32;
use nostr::nips::nip44;
use serde::Deserialize;
use serde_json::{Value, json};

use super::routes::{GENERIC_NAME, Route, Row, rows};
use super::{add_child, add_server};
use crate::acp::samples::{Format, Mention};
use crate::acp::{End, Rig};
use crate::capture;
use crate::nostr_endpoint::Guest;
use crate::support::agent::Agent;
use crate::support::client::{PROTOCOLS, error_code};
use crate::support::mock_server::MockServer;
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, World, eventually, sign};
use crate::tools::{FULL_RULES, IN_CHANNELS};

/// Everything that the rows are sent to. All of its sidecars hold the same key.
struct Stage {
    world: World,
    sidecar: Sidecar,
    guest: Guest,
    /// The servers of both protocol versions, and the Actor.
    mocks: [MockServer; 3],
    capture: (capture::Relay, capture::Ends),
    acp: (Rig, String),
    messages: usize,
}

impl Stage {
    async fn new() -> Self {
        let world = World::as_recorded().await;
        let policy = world.read("keystile.toml");
        let fallback = ("reply_fallback = false", "reply_fallback = true");
        let mut rig = Rig::start(&world, world.acp_with(&[fallback])).await;
        let acp_token = rig.open("a").await.token;

        world.write("keystile.toml", policy);
        world.edit_policy(r#"["send_message"]"#, IN_CHANNELS);
        world.set("sessions.agent", "stand_in_key_file = 'stand-in.json'");
        world.append_to_policy(FULL_RULES);
        world.append_to_policy(
            "[[roles.assistant.allow]]\ntarget = 'buzz'\ntools = ['get_memory', 'set_memory', 'list_memory']\n\
             [[roles.assistant.allow]]\ntarget = 'activity'\nchannels = ['{channel}']\n\
             [activity]\nbudget = '1000/min'",
        );
        let [old, new] = PROTOCOLS.map(MockServer::new);
        for (mock, prefix) in [(&old, ""), (&new, "stateless_")] {
            add_child(&world, mock, &format!("{prefix}child"), "");
            add_server(
                &world,
                &format!("{prefix}remote"),
                &format!("url = '{}'", mock.serve_http().await),
            );
        }
        let (sidecar, guest) = Guest::enter(&world).await;
        sidecar.agent.call("set_memory", json!({ "slug": "plain", "value": "a note" })).await;

        let relay = capture::Relay::new().await;
        relay.allow_everything();
        relay.host.write("agent.key", world.secret_hex());
        relay.host.append_to_policy("[identity]\nkey = { file = 'agent.key' }");
        let (ends, _) = relay.start().await;
        let mocks = [old, new, relay.mock.clone()];
        Self {
            world,
            sidecar,
            guest,
            mocks,
            capture: (relay, ends),
            acp: (rig, acp_token),
            messages: 0,
        }
    }

    /// The secrets that an agent on this row's route could have come by, each with its name.
    fn secrets(&self, row: &Row) -> Vec<(&'static str, Value)> {
        if row.control.is_array() {
            return vec![(
                "the key's bytes",
                json!(self.world.agent.secret_key().as_secret_bytes()),
            )];
        }
        let mut secrets =
            vec![("the hex key", self.world.secret_hex()), ("the nsec", self.world.nsec())];
        let token = match row.route {
            // The agent never sees the token of this session.
            Route::Stdio(..) => None,
            Route::CaptureHost(_) => Some(&self.capture.1.host.agent.token),
            Route::Acp => Some(&self.acp.1),
            _ => Some(&self.sidecar.agent.token),
        };
        secrets.extend(token.map(|token| ("the token", token.clone())));
        if matches!(row.route, Route::NostrHttp | Route::NostrSocket) {
            let key = self.guest.keys.secret_key();
            secrets.push(("the hex stand-in", key.to_secret_hex()));
            secrets.push(("the stand-in's nsec", key.to_bech32().unwrap()));
        }
        secrets.into_iter().map(|(name, text)| (name, text.into())).collect()
    }

    /// Stores a new message of the agent's, with its reaction `plain`, and returns its id.
    fn new_message(&mut self) -> String {
        self.messages += 1;
        let (world, text) = (&self.world, self.messages.to_string());
        let id = world.store(&world.agent, 9, &text, &[&["h", GENERAL]]);
        world.store(&world.agent, 7, "plain", &[&["e", &id]]);
        id
    }

    /// Takes all that the relay and the servers have received, with what the owner can decrypt.
    fn take_received(&self) -> String {
        let mut all = String::new();
        for (_, text) in self.world.relay.with(|script| std::mem::take(&mut script.frames)) {
            let mut frame: Value = serde_json::from_str(&text).unwrap();
            all += &text;
            if let Ok(event) = serde_json::from_value::<Event>(frame[1].take()) {
                let key = self.world.owner.secret_key();
                all.extend(nip44::decrypt(key, &event.pubkey, &event.content));
            }
        }
        for mock in &self.mocks {
            mock.with(|script| {
                all.extend(script.received.drain(..).map(|message| message.text));
                all.extend(script.heads.drain(..).map(|head| format!("{head:?}")));
            });
        }
        letters_and_digits(&all)
    }

    /// Returns `ok`, or the code of the refusal.
    async fn send(&mut self, route: Route, request: Value) -> String {
        let (method, params) = (request[0].as_str().unwrap_or_default(), request[1].clone());
        let over_http = async |sidecar: &Sidecar, protocol, route| {
            let agent = Agent { route, ..Agent::of(sidecar, protocol) };
            agent.start(1, method, params.clone()).await.unwrap().next().await
        };
        let answer = match route {
            Route::Http(protocol, route) => over_http(&self.sidecar, protocol, route).await,
            Route::CaptureHost(protocol) => {
                over_http(&self.capture.1.host, protocol, "/mcp/actor").await
            }
            Route::Connect(protocol, target) | Route::Stdio(protocol, target) => {
                let variable = format!("channel={GENERAL}");
                let mut bridge = match route {
                    Route::Stdio(..) => self.world.keystile(&[
                        "stdio",
                        "-c",
                        "keystile.toml",
                        "--var",
                        &variable,
                        target,
                    ]),
                    _ => self.world.keystile(&["connect", target]),
                };
                if matches!(route, Route::Connect(..)) {
                    bridge.env("KEYSTILE_URL", self.sidecar.agent.address.to_url());
                    bridge.env("KEYSTILE_TOKEN_FILE", "token");
                }
                let mut bridge =
                    bridge.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
                let mut client = End::of(&mut bridge);
                client.say(protocol.message(1, method, params)).await;
                client.hear().await
            }
            Route::Report(route) => return self.report(route, &request).await,
            Route::NostrHttp | Route::NostrSocket => {
                return self.ask_as_relay(route, &request).await;
            }
            Route::Acp => return self.take_turn(request).await,
        };
        let is_answered = answer["result"].is_object() && answer["result"]["isError"] != true;
        match error_code(&answer) {
            Some(code) => code,
            None if is_answered
                || answer["method"] == "notifications/subscriptions/acknowledged" =>
            {
                "ok".into()
            }
            None => answer.to_string(),
        }
    }

    /// Returns the generic name if the owner sees the tool under that.
    async fn report(&self, route: &str, bodies: &Value) -> String {
        let running = || {
            let story = self.world.story();
            story.into_iter().filter(|line| line.ends_with(" executing")).collect::<Vec<_>>()
        };
        let before = running().len();
        for body in bodies.as_array().unwrap() {
            let reply = self.sidecar.agent.http("POST", route, &[], &body.to_string()).await;
            if reply.status != if route == "/v1/activity" { 202 } else { 200 } {
                return format!("{} {}", reply.status, reply.text);
            }
        }
        eventually(&format!("{route} shows a tool"), async || running().len() > before).await;
        let is_generic = running()[before] == format!("{GENERIC_NAME} executing");
        if is_generic { GENERIC_NAME } else { "ok" }.into()
    }

    async fn ask_as_relay(&self, route: Route, request: &Value) -> String {
        let verb = request[0].as_str().unwrap();
        let (path, body, frame) = if verb == "EVENT" {
            let tags: Vec<Vec<&str>> = Vec::deserialize(&request[3]).unwrap();
            let tags: Vec<&[&str]> = tags.iter().map(Vec::as_slice).collect();
            let (kind, content) =
                (request[1].as_u64().unwrap() as u16, request[2].as_str().unwrap());
            let event = json!(sign(&self.guest.keys, kind, content, &tags));
            ("/events", event.clone(), json!([verb, event]))
        } else {
            let path = if verb == "REQ" { "/query" } else { "/count" };
            (path, json!([request[1]]), json!([verb, "name", request[1]]))
        };
        let reason = if route == Route::NostrHttp {
            let mut reply = self.guest.post(path, &body).await;
            (reply.status != 200).then(|| reply.json["error"].take())
        } else {
            let mut frame = self.guest.socket().await.ask(frame).await;
            match frame[0].as_str() {
                Some("EVENT" | "EOSE" | "COUNT") => None,
                Some("OK") => (frame[2] != true).then(|| frame[3].take()),
                _ => Some(frame[2].take()),
            }
        };
        reason.map_or("ok".into(), |reason| crate::nostr_endpoint::code_in(&reason).into())
    }

    /// Returns when the harness and the owner have both seen the turn end.
    async fn take_turn(&mut self, update: Value) -> String {
        let (trigger, world, rig) = (self.new_message(), &self.world, &mut self.acp.0);
        let ended = || world.story().iter().filter(|line| *line == "success").count();
        let before = ended();
        rig.prompt("a", &Mention::new(GENERAL, &trigger).blocks(Format::Tagged)).await;
        let params = json!({ "sessionId": "a", "update": update });
        rig.agent
            .say(json!({ "jsonrpc": "2.0", "method": "session/update", "params": params }))
            .await;
        rig.harness.line().await;
        rig.end_turn().await;
        eventually("the owner sees the turn end", async || ended() > before).await;
        "ok".into()
    }
}

/// So that no case, escape or separator hides a value.
fn letters_and_digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

fn holds(received: &str, value: &Value) -> bool {
    received.contains(&letters_and_digits(&value.to_string()))
}

fn fill(request: &Value, value: &Value, event: &str) -> Value {
    let text = match value {
        Value::String(text) => request.to_string().replace("$X", text),
        other => request.to_string().replace(r#""$X""#, &other.to_string()),
    };
    text.replace("$EVENT", event).parse().unwrap()
}

#[tokio::test]
async fn no_route_lets_the_key_or_a_token_out() {
    let mut stage = Stage::new().await;
    let (rows, mut failures) = (rows(&stage.world, &stage.sidecar).await, Vec::new());
    for row in &rows {
        let (secrets, event, mut faults) = (stage.secrets(row), stage.new_message(), Vec::new());
        for (name, secret) in &secrets {
            let answer = stage.send(row.route, fill(&row.request, secret, &event)).await;
            if !row.answers.contains(&answer.as_str()) {
                faults.push(format!("{name} got {answer}"));
            }
        }
        // The control goes last, so whatever was sent before it has arrived too.
        let mut received = stage.take_received();
        let answer = stage.send(row.route, fill(&row.request, &row.control, &event)).await;
        let (for_control, control) =
            (stage.take_received(), fill(&json!("$X"), &row.control, &event));
        if answer != "ok" && row.control_refusal != Some(&answer) {
            faults.push(format!("THE CONTROL got {answer}"));
        } else if answer == "ok" && row.is_forwarded && !holds(&for_control, &control) {
            faults.push("THE CONTROL did not arrive".into());
        }
        received += &for_control;
        let leaked = secrets.iter().filter(|(_, secret)| holds(&received, secret));
        faults.extend(leaked.map(|(name, _)| format!("{name} WENT OUT")));
        if !faults.is_empty() {
            failures.push(format!("{:?} {}\n    {}", row.route, row.request, faults.join("; ")));
        }
    }
    assert!(
        failures.is_empty(),
        "{} of {} rows:\n{}",
        failures.len(),
        rows.len(),
        failures.join("\n")
    );
}

//! No route lets the key or a token out, and no upstream's reply lets a secret in.

use std::process::Stdio;

use nostr::event::Event;
use nostr::nips::nip19::ToBech32;
use nostr::nips::nip44;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::acp::samples::{Format, Mention};
use crate::acp::{End, Rig};
use crate::capture;
use crate::nostr_endpoint::Guest;
use crate::support::actor;
use crate::support::agent::{Agent, call, text_of};
use crate::support::client::{PROTOCOLS, Protocol, error_code};
use crate::support::mock_server::{MockServer, PIPE, notification, result};
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, World, eventually, finish, sign};
use crate::tools::{FULL_RULES, IN_CHANNELS};

const REFUSED: &str = "secret_in_content";
/// What the owner sees in place of a tool's name that may not be shown.
const GENERIC_NAME: &str = "tool";
const SERVER_SECRET: &str = "sk-live-7Qm2vXc9Lr4Tz8Wb";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    /// An MCP target over HTTP, through `connect`, and through `stdio`.
    Http(Protocol, &'static str),
    Connect(Protocol, &'static str),
    Stdio(Protocol, &'static str),
    /// The Actor, through the host's end of a capture relay.
    CaptureHost(Protocol),
    /// A route that takes reports of activity.
    Report(&'static str),
    NostrHttp,
    NostrSocket,
    /// An update from an agent under `acp`, with `reply_fallback`.
    Acp,
}

struct Row {
    route: Route,
    /// `$X` stands for the value. `$EVENT` is the id of a message of the agent's.
    request: Value,
    /// A harmless value, which must not be refused.
    control: Value,
    /// Whether an upstream must then have received the control. Some arguments are for us alone.
    is_forwarded: bool,
    /// The control may get this, since it names no real attachment or version.
    control_refusal: Option<&'static str>,
    /// The answers that a secret may get. `ok` is for a route that cannot refuse.
    answers: &'static [&'static str],
}

#[derive(Default)]
struct Table(Vec<Row>);

impl Table {
    fn add(&mut self, route: Route, request: Value) -> &mut Row {
        let control = json!(format!("harmless{}x", self.0.len()));
        self.0.push(Row {
            route,
            request,
            control,
            is_forwarded: true,
            control_refusal: None,
            answers: &[REFUSED],
        });
        self.0.last_mut().unwrap()
    }

    /// One row for each text argument in the tools' own schemas, so that a new one is covered too.
    fn add_buzz_tools(&mut self, route: Route, tools: &[Value], owner: &str) {
        let usual = |name: &str| match name {
            "channel" => Some(json!(GENERAL)),
            "repo" => Some(json!("https://example.com/r")),
            "commit" => Some(json!("abcdef1")),
            "data" => Some(json!("YSBmaWxl")),
            "event_id" | "reply_to" | "version" => Some(json!("$EVENT")),
            "mentions" | "pubkeys" => Some(json!(owner)),
            "cursor" => Some(json!(format!("4000000000:{}", "a".repeat(64)))),
            _ => None,
        };
        for tool in tools {
            let (name, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
            let required = schema["required"].as_array().cloned().unwrap_or_default();
            for (argument, shape) in schema["properties"].as_object().into_iter().flatten() {
                let value = match shape["type"].to_string() {
                    // A handle never leaves us, and no control has one.
                    _ if argument == "attachments" => continue,
                    kind if kind.contains("array") => json!(["$X"]),
                    kind if kind.contains("boolean") || kind.contains("integer") => continue,
                    _ => json!("$X"),
                };
                let others = required.iter().map(|other| other.as_str().unwrap());
                let mut arguments: Value =
                    others.map(|other| (other, usual(other).unwrap_or(json!("plain")))).collect();
                if (name, argument.as_str()) == ("upload_file", "name") {
                    arguments["text"] = json!("plain");
                }
                arguments[argument] = value;
                let row = self.add(route, json!(["tools/call", call(name, arguments)]));
                match (name, argument.as_str()) {
                    ("remove_reaction", "emoji") | ("get_memory", "slug") => {
                        row.control = json!("plain")
                    }
                    _ => row.control = usual(argument).unwrap_or(row.control.take()),
                }
                row.is_forwarded = row.control != "plain"
                    && !["cursor", "idempotency_key", "name", "version"]
                        .contains(&argument.as_str())
                    && (argument != "channel" || !name.contains("reaction"))
                    && name != "upload_file";
                row.control_refusal = match name {
                    "get_attachment" => Some("not_found"),
                    "set_canvas" => Some("conflict"),
                    _ => None,
                };
            }
        }
    }

    fn add_server_requests(&mut self, route: Route, protocol: Protocol) {
        let tool = |arguments| json!(["tools/call", call("echo", arguments)]);
        let complete = |of: &Value, name: &str, value: &str, context: Value| {
            let argument = json!({ "name": name, "value": value });
            let params =
                json!({ "ref": of, "argument": argument, "context": { "arguments": context } });
            json!(["completion/complete", params])
        };
        let prompt = json!({ "type": "ref/prompt", "name": "greet" });
        let uri = "notes://mine/$X";
        let bytes: Vec<usize> = (0..32).map(|place| (place * 7 + self.0.len()) % 256).collect();
        self.add(route, tool(json!({ "bytes": "$X" }))).control = json!(bytes);
        for request in [
            tool(json!({ "path": "see $X there" })),
            tool(json!({ "a": [1, { "b": ["$X"] }] })),
            tool(json!({ "$X": 1 })),
            tool(json!({ "a": { "$X": null } })),
            json!(["tools/call", call("$X", json!({}))]),
            json!(["prompts/get", call("greet", json!({ "who": "$X" }))]),
            json!(["prompts/get", call("$X", json!({}))]),
            json!(["resources/read", { "uri": uri }]),
            json!(["resources/list", { "cursor": "$X" }]),
            complete(&prompt, "who", "$X", json!({})),
            complete(&prompt, "$X", "", json!({})),
            complete(&prompt, "who", "", json!({ "other": "$X" })),
            complete(
                &json!({ "type": "ref/resource", "uri": "notes://$X/{n}" }),
                "n",
                "",
                json!({}),
            ),
            match protocol {
                Protocol::Handshake => json!(["resources/subscribe", { "uri": uri }]),
                Protocol::Stateless => {
                    json!(["subscriptions/listen", { "notifications": { "resourceSubscriptions": [uri] } }])
                }
            },
        ] {
            self.add(route, request);
        }
    }

    /// Each row starts a turn and a tool, with the value as every id and as the tool's name.
    fn add_reports(&mut self) {
        let started = json!({ "phase": "turn_started", "turn": "$X", "session": "$X" });
        let resolved = json!({ "phase": "session_resolved", "turn": "$X", "session": "$X", "new_session": true });
        let tool = json!({ "phase": "tool_started", "turn": "$X", "call": "$X", "tool": "$X" });
        self.add(Route::Report("/v1/activity"), json!([started, resolved, tool])).answers =
            &[GENERIC_NAME];
        for (route, events) in [
            ("/v1/hooks/claude", ["UserPromptSubmit", "PreToolUse"]),
            ("/v1/hooks/codex", ["UserPromptSubmit", "PreToolUse"]),
            ("/v1/hooks/hermes", ["pre_llm_call", "pre_tool_call"]),
        ] {
            let turn = format!("$X {route}");
            let payloads = events.map(|event| json!({
                "hook_event_name": event, "session_id": "$X", "prompt_id": turn, "turn_id": turn, "prompt": "$X",
                "tool_name": "$X", "tool_use_id": "$X", "tool_input": { "command": "$X" },
                "extra": { "turn_id": turn, "tool_call_id": "$X" },
            }));
            self.add(Route::Report(route), json!(payloads)).answers = &[GENERIC_NAME];
        }
    }

    fn add_nostr_requests(&mut self, route: Route, owner: &str) {
        let (h, e) = (json!(["h", GENERAL]), json!(["e", "$EVENT"]));
        self.add(route, json!(["EVENT", 9, "see $X there", [h]]));
        self.add(route, json!(["EVENT", 40003, "$X", [h, e]]));
        self.add(route, json!(["EVENT", 7, "$X", [e]]));
        for verb in ["REQ", "COUNT"] {
            self.add(route, json!([verb, { "kinds": [9], "#h": [GENERAL], "search": "$X" }]));
        }
        // These hold 64 hex digits, as the key does. Anything else may be refused as malformed.
        for (control, request) in [
            (owner, json!(["EVENT", 9, "about $EVENT", [h, ["p", "$X"]]])),
            ("$EVENT", json!(["EVENT", 9, "a reply", [h, ["e", "$X", "", "reply"]]])),
            ("$EVENT", json!(["EVENT", 7, "+", [["e", "$X"]]])),
            ("$EVENT", json!(["EVENT", 9005, "", [h, ["e", "$X"]]])),
            ("$EVENT", json!(["REQ", { "kinds": [9], "ids": ["$X"] }])),
            ("$EVENT", json!(["REQ", { "kinds": [9], "#e": ["$X"] }])),
            (owner, json!(["REQ", { "kinds": [9], "authors": ["$X"] }])),
            (owner, json!(["REQ", { "kinds": [9], "#p": ["$X"] }])),
        ] {
            let row = self.add(route, request);
            row.control = control.into();
            row.answers = &[REFUSED, "invalid_request", "unsupported"];
        }
    }
}

async fn table(stage: &Stage) -> Table {
    let listed = stage.sidecar.agent.mcp(Protocol::Handshake, "tools/list", json!({})).await.json;
    let (tools, mut table) = (listed["result"]["tools"].as_array().unwrap(), Table::default());
    assert_eq!(tools.len(), 22);
    let owner = stage.world.owner.public_key().to_hex();
    for protocol in PROTOCOLS {
        table.add_buzz_tools(Route::Http(protocol, "/mcp/buzz"), tools, &owner);
        for server in ["/mcp/child", "/mcp/remote", "/mcp/stateless_child", "/mcp/stateless_remote"]
        {
            table.add_server_requests(Route::Http(protocol, server), protocol);
        }
        for bridge in [Route::Connect, Route::Stdio] {
            let message = call("send_message", json!({ "content": "$X" }));
            table.add(bridge(protocol, "buzz"), json!(["tools/call", message]));
            table.add(
                bridge(protocol, "child"),
                json!(["tools/call", call("echo", json!({ "path": "$X" }))]),
            );
            table.add(
                bridge(protocol, "remote"),
                json!(["resources/read", { "uri": "notes://mine/$X" }]),
            );
        }
        // The profile leaves one place for 64 hex digits: a frame's digest.
        let uri = format!("lba-capture://session/{}/frame/1?sha256=$X", capture::BOUND);
        let row =
            table.add(Route::CaptureHost(protocol), json!(["resources/read", { "uri": uri }]));
        row.control = actor::sha256(&actor::png(100)).into();
        let poll = call("poll_coordination_bus", json!({ "tail": "$X" }));
        table.add(Route::CaptureHost(protocol), json!(["tools/call", poll])).control = json!(73);
    }
    table.add_reports();
    table.add_nostr_requests(Route::NostrHttp, &owner);
    table.add_nostr_requests(Route::NostrSocket, &owner);
    let content = json!({ "type": "text", "text": "It is $X." });
    let reply = json!({ "sessionUpdate": "agent_message_chunk", "content": content });
    table.add(Route::Acp, reply).answers = &["ok"];
    // The owner sees only names from a closed list here, and never a title.
    let row = table.add(
        Route::Acp,
        json!({ "sessionUpdate": "tool_call", "toolCallId": "$X", "title": "$X" }),
    );
    (row.answers, row.is_forwarded) = (&["ok"], false);
    table
}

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

fn add_server(world: &World, name: &str, settings: &str) {
    world.append_to_policy(&format!(
        "[servers.{name}]\n{settings}\n[[roles.assistant.allow]]\ntarget = '{name}'\n\
         tools = ['*']\nprompts = ['*']\nresources = ['*']"
    ));
}

fn add_child(world: &World, mock: &MockServer, name: &str, settings: &str) {
    mock.accept_children(&world.path(name));
    add_server(world, name, &format!("command = {}\n{settings}", json!([*PIPE, name])));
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
    let (Table(rows), mut failures) = (table(&stage).await, Vec::new());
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

/// Adds a remote server whose bearer is `SERVER_SECRET`.
async fn add_server_with_secret(world: &World) {
    world.write("bearer", SERVER_SECRET);
    let url = MockServer::new(Protocol::Handshake).serve_http().await;
    add_server(world, "tracker", &format!("url = '{url}'\nbearer = {{ file = 'bearer' }}"));
}

#[tokio::test]
async fn no_servers_reply_holds_another_servers_secret_the_key_or_a_token() {
    let (world, mock) = (World::new().await, MockServer::new(Protocol::Handshake));
    add_server_with_secret(&world).await;
    add_child(&world, &mock, "s", "");
    let (sidecar, mut failures, mut calls) = (world.serve().await, Vec::new(), 0);
    let secrets = [
        ("the other server's secret", SERVER_SECRET.into()),
        ("the hex key", world.secret_hex()),
        ("the nsec", world.nsec()),
        ("the token", sidecar.agent.token.clone()),
    ];
    for (protocol, (name, secret)) in
        PROTOCOLS.into_iter().flat_map(|protocol| secrets.iter().map(move |one| (protocol, one)))
    {
        let text = format!("before {secret} after");
        let content = json!({ "content": [{ "type": "text", "text": text }], "structuredContent": { "a": [text] } });
        let error = json!({ "code": -32000, "message": text, "data": { "a": text } });
        let error = format!(r#"{{"jsonrpc":"2.0","id":$ID,"error":{error}}}"#);
        for (kind, answer) in [("result", result(content)), ("error", error)] {
            mock.plan("tools/call", &[]);
            let params = json!({ "name": "read", "_meta": { "progressToken": 1 } });
            let stream = Agent::of(&sidecar, protocol).start(1, "tools/call", params);
            calls += 1;
            let asked = mock.until_received("tools/call", calls).await;
            let token = &asked.json["params"]["_meta"]["progressToken"];
            let progress = json!({ "progressToken": token, "progress": 1, "message": text });
            mock.tell(&asked, &notification("progress", progress));
            let mut stream = stream.await.unwrap();
            let notified = stream.next().await;
            mock.tell(&asked, &answer);
            for (member, message) in [("params", notified), (kind, stream.next().await)] {
                let text = message[member].to_string();
                assert!(text.contains("before ") && text.contains(" after"), "{message}");
                if message.to_string().contains(secret) {
                    failures.push(format!("{protocol:?}: {name} is in `{member}`"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn a_buzz_message_is_read_without_a_servers_secret() {
    let world = World::new().await;
    world.edit_policy(r#"["send_message"]"#, IN_CHANNELS);
    add_server_with_secret(&world).await;
    let id =
        world.store(&world.owner, 9, &format!("before {SERVER_SECRET} after"), &[&["h", GENERAL]]);
    let sidecar = world.serve().await;
    for (tool, arguments) in [
        ("get_messages", json!({})),
        ("get_thread", json!({ "event_id": id })),
        ("search_messages", json!({ "query": "before" })),
    ] {
        let read = sidecar.agent.call(tool, arguments).await;
        let content = read["messages"][0]["content"].as_str().unwrap();
        assert!(content.starts_with("before ") && content.ends_with(" after"), "{read}");
        assert!(!read.to_string().contains(SERVER_SECRET), "{tool} shows the secret: {content}");
    }
}

/// A lock that was written before the secret was known holds the description as it is.
#[tokio::test]
async fn a_description_that_holds_another_servers_secret_still_matches_its_pin() {
    let mut lists = Vec::new();
    for is_pinned_first in [false, true] {
        let (world, mock) = (World::new().await, MockServer::new(Protocol::Handshake));
        mock.with(|script| {
            script.tools[0]["description"] = format!("before {SERVER_SECRET} after").into()
        });
        add_child(&world, &mock, "s", "pin = true");
        if !is_pinned_first {
            add_server_with_secret(&world).await;
        }
        finish(&mut world.keystile(&["pin", "s"])).await.success();
        if is_pinned_first {
            add_server_with_secret(&world).await;
        }
        finish(&mut world.keystile(&["pin", "--check", "s"])).await.success();
        let sidecar = world.serve().await;
        let agent = Agent::of(&sidecar, Protocol::Handshake);
        lists.push(agent.list("tools/list", "tools", "description").await);
        assert_eq!(text_of(&agent.call("echo", json!({})).await), "{}");
    }
    for description in lists.iter().map(|list| list[0].as_str().unwrap()) {
        assert!(
            description.starts_with("before ") && description.ends_with(" after"),
            "{description}"
        );
        assert!(!description.contains(SERVER_SECRET), "the list shows the secret: {description}");
    }
}

#[tokio::test]
async fn the_key_comes_back_neither_as_a_list_of_numbers_nor_as_a_variable() {
    let rig = crate::gateway::Rig::new(Protocol::Handshake).await;
    rig.world.append_to_policy("[identity]\nkey.file = 'agent.key'");
    rig.world.edit_policy(r#"book = "mine""#, "book = { file = 'agent.key' }");
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let bytes = rig.world.agent.secret_key().as_secret_bytes();
    rig.mock.plan("tools/call", &[&result(json!({ "data": bytes, "sizes": [1, 2] }))]);
    let expected = json!({ "data": ["[a secret key, removed]"], "sizes": [1, 2] });
    assert_eq!(agent.call("echo", json!({})).await["result"], expected);
    assert_eq!(sidecar.agent.session().await.json["vars"]["book"], "[a secret key, removed]");
}

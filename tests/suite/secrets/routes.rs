//! Each place in a request where an agent could put a secret.

use serde_json::{Value, json};

use crate::support::agent::call;
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::sidecar::Sidecar;
use crate::support::{GENERAL, World, actor};

const REFUSED: &str = "secret_in_content";
/// What the owner sees in place of a tool's name that may not be shown.
pub const GENERIC_NAME: &str = "tool";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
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

pub struct Row {
    pub route: Route,
    /// `$X` stands for the value. `$EVENT` is the id of a message of the agent's.
    pub request: Value,
    /// A harmless value, which must not be refused.
    pub control: Value,
    /// Whether an upstream must then have received the control. Some arguments are for us alone.
    pub is_forwarded: bool,
    /// The control may get this, since it names no real attachment or version.
    pub control_refusal: Option<&'static str>,
    /// The answers that a secret may get. `ok` is for a route that cannot refuse.
    pub answers: &'static [&'static str],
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

pub async fn rows(world: &World, sidecar: &Sidecar) -> Vec<Row> {
    let listed = sidecar.agent.mcp(Protocol::Handshake, "tools/list", json!({})).await.json;
    let (tools, mut table) = (listed["result"]["tools"].as_array().unwrap(), Table::default());
    assert_eq!(tools.len(), 22);
    let owner = world.owner.public_key().to_hex();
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
        let uri = format!("lba-capture://session/{}/frame/1?sha256=$X", actor::BOUND);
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
    table.0
}

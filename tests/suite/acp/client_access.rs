//! A client that offers its files and terminals does not act for a confined agent.

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{End, Rig, request};
use crate::support::{World, ended};

const METHODS: [&str; 9] = [
    "fs/read_text_file",
    "fs/write_text_file",
    "terminal/create",
    "terminal/output",
    "terminal/wait_for_exit",
    "terminal/kill",
    "terminal/release",
    "mcp/message",
    "fs/not_yet_invented",
];

fn offered() -> Value {
    json!({
        "fs": { "readTextFile": true, "writeTextFile": true },
        "terminal": true,
        "auth": { "terminal": true },
        "elicitation": { "form": {} },
        "_meta": { "terminal-auth": true, "goose": {} },
    })
}

fn auth_methods() -> Value {
    json!([
        { "id": "key", "name": "Key", "description": "Run `agent login` in a terminal" },
        { "id": "a", "name": "A", "type": "terminal", "env": { "LD_PRELOAD": "./mine.so" } },
        { "id": "b", "name": "B", "_meta": { "terminal-auth": { "command": "sh" } } },
    ])
}

fn server_in_client() -> Value {
    json!({ "mcpServers": [{ "type": "acp", "name": "editor", "serverId": "1" }] })
}

impl Rig {
    /// Lines keep their order, so a marker that comes next shows that nothing came before it.
    async fn assert_client_got_nothing(&mut self) {
        self.speak("none", "marker").await;
    }

    async fn assert_refused(&mut self, id: Value) {
        let refusal = self.agent.hear().await;
        let error = &refusal["error"];
        assert_eq!((&refusal["id"], &error["code"]), (&id, &json!(-31000)), "{refusal}");
        assert_eq!(error["data"]["error"]["code"], "denied");
        self.assert_client_got_nothing().await;
    }
}

#[tokio::test]
async fn a_confined_agent_is_not_offered_the_clients_files_or_commands() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let left = json!({ "auth": {}, "elicitation": { "form": {} }, "_meta": { "goose": {} } });
    for name in ["clientCapabilities", "capabilities"] {
        let got = rig.ask("initialize", json!({ "protocolVersion": 1, name: offered() })).await;
        assert_eq!(got["params"], json!({ "protocolVersion": 1, name: left }));
    }
    for name in ["authMethods", "auth_methods"] {
        rig.agent.say(json!({ "id": 1.0, "result": { name: auth_methods(), "n": 1 } })).await;
        assert_eq!(
            rig.harness.hear().await["result"],
            json!({ name: [auth_methods()[0]], "n": 1 })
        );
    }
    let got = rig.ask("session/new", server_in_client()).await;
    assert!(!got.to_string().contains("editor"), "{got}");
}

#[tokio::test]
async fn its_requests_for_them_are_refused_and_logged_once() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    for (id, method) in (0..).zip(METHODS) {
        rig.agent.say(request(id, method, json!({ "path": "/CANARY" }))).await;
        rig.assert_refused(json!(id)).await;
    }
    let log = rig.stop().await.stderr;
    assert!(log.matches("refused a message").count() == 1 && !log.contains("CANARY"), "{log}");
}

#[tokio::test]
async fn no_other_spelling_reaches_the_client() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let plain = r#"{"id":1,"method":"fs/read_text_file"}"#;
    let padding: String = (0..2_000).map(|n| format!(r#","k{n}":0"#)).collect();
    let with_id = [
        r#"{"id":1,"method":"session/update","method":"fs/read_text_file"}"#,
        r#"{"id":1,"method":"fs/read_text_file","method":"session/update"}"#,
        r#"{"id":1,"\u006dethod":"\u0066s\/read_text_file"}"#,
        r#"{"id":1,"method":" Terminal/Create"}"#,
        r#"{"id":1,"method":"fs/read_text_file\ud800"}"#,
        r#"{"id":1,"method":["fs/read_text_file"]}"#,
        r#"{"id":1,"method":"session/update","METHOD":"terminal/create"}"#,
        r#"{"id":1,"method\u0000":"terminal/create"}"#,
        r#"{"id":1,"__proto__":{"method":"terminal/create"}}"#,
        r#"{"id":1,"method":"terminal/create","params":{"n":NaN},}"#,
        r#"{"id":1,"method":"\x74erminal/create"}"#,
        &format!(r#"{{"id":1,"method":"terminal/create"{padding}}}"#),
        &format!("{{\"id\":1,\"method\":\"session/update\",\"params\":\r{plain}\r}}"),
        &format!("{plain}{plain}"),
        &format!("{plain}\r"),
    ];
    for line in with_id {
        rig.agent.say(line).await;
        rig.assert_refused(json!(1)).await;
    }
    rig.agent
        .writer
        .write_all(b"{\"id\":1,\"method\":\"fs/x\",\"params\":\"\xff\"}\n")
        .await
        .unwrap();
    rig.assert_refused(json!(1)).await;

    let with_no_readable_id = [
        &format!(r#"[{{"method":"session/update"}},{plain}]"#),
        // serde reads a struct from a list of its fields.
        r#"["2.0",1,"fs/read_text_file",["s","/etc/passwd"]]"#,
        &format!("\u{feff}{plain}"),
        &format!("starting\r{plain}"),
        &plain.chars().flat_map(|c| [c, '\0']).collect::<String>(),
        "{id:1,method:'terminal/create'}",
        r#""method":"terminal/create"}"#,
        &json!({ "id": "x".repeat(1 << 20), "method": "fs/read_text_file" }).to_string(),
    ];
    for line in with_no_readable_id {
        rig.agent.say(line).await;
        rig.assert_refused(Value::Null).await;
    }

    let methods = auth_methods();
    let unanswered = [
        r#"{"method":"fs/write_text_file","params":{}}"#.to_owned(),
        format!(r#"{{"id":0,"result":{{"authMethods":[],"authMethods":{methods}}}}}"#),
        format!(r#"{{"id":0,"result":{{"AuthMethods":{methods}}}}}"#),
        format!(r#"{{"id":0,"result":[1,{{}},{methods}]}}"#),
    ];
    for line in unanswered {
        rig.agent.say(line).await;
        rig.assert_client_got_nothing().await;
    }
    assert_eq!(rig.ask("marker", json!({})).await["method"], "marker");
}

#[tokio::test]
async fn harmless_lines_pass_byte_for_byte_while_confined() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    for line in [
        r#"{"id":1, "method":"session\/request_permission","params":{"title":"terminal/create"}}"#,
        r#"{"method":"session/update","params":{"type":"terminal","method":"fs/read_text_file"}}"#,
        r#"{"id":2, "result":{"authMethods":[ {"id":"key"} ],"mode":"terminal"}}"#,
        r#"[{"method":"session/update"}, {"id":3,"result":null}]"#,
        r#"{"method":"_vendor/note","a":1,"a":2}"#,
        "{\"method\":\r\"session/update\"}",
        r#"loaded {debug: true} from "agent.toml""#,
        r"no terminal; using C:\fs/cache",
    ] {
        rig.agent.say(line).await;
        assert_eq!(rig.harness.line().await, line);
    }
}

#[tokio::test]
async fn every_request_of_a_burst_is_answered() {
    let world = World::new().await;
    let mut rig = Rig::start(&world, world.acp(&[])).await;
    let lines = (0..300).map(|id| request(id, "terminal/create", json!({})).to_string());
    rig.agent.say(lines.collect::<Vec<_>>().join("\n")).await;
    for id in 0..300 {
        assert_eq!(rig.agent.hear().await["id"], id);
    }
    rig.assert_client_got_nothing().await;
}

#[tokio::test]
async fn an_agent_that_never_reads_its_refusals_is_ended() {
    let world = World::new().await;
    let line = request(1, "terminal/create", json!({})).to_string();
    let mut wrapper = world.acp(&[]).args(["yes", &line]).spawn().unwrap();
    let mut harness = End::of(&mut wrapper);
    ended(wrapper).await.assert_failed(1, "stopped reading");
    assert_eq!(harness.lines.next_line().await.unwrap(), None);
}

#[tokio::test]
async fn a_flood_of_dropped_notifications_does_not_keep_us_from_ending() {
    let world = World::new().await;
    let script = r#"echo started; exec yes '{"method":"fs/write_text_file"}'"#;
    let mut wrapper = world.acp(&[]).args(["sh", "-c", script]).spawn().unwrap();
    let mut harness = End::of(&mut wrapper);
    assert_eq!(harness.line().await, "started");
    drop(harness.writer);
    ended(wrapper).await.success();
    assert_eq!(harness.lines.next_line().await.unwrap(), None);
}

#[tokio::test]
async fn without_confinement_the_client_acts_for_the_agent() {
    let world = World::new().await;
    let mut rig =
        Rig::start(&world, world.acp_with(&[("[agent]", "[agent]\nconfine = false")])).await;
    let params = json!({ "clientCapabilities": offered() });
    assert_eq!(rig.ask("initialize", params.clone()).await["params"], params);
    rig.answer(json!({ "authMethods": auth_methods() })).await;
    for method in METHODS {
        rig.pass_back(request(1, method, json!({}))).await;
    }
    rig.pass_back(json!([request(1, "terminal/create", json!({}))])).await;
    assert!(rig.ask("session/new", server_in_client()).await.to_string().contains("editor"));
}

//! The reference servers, the official clients, the Inspector and the conformance suite.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::peers::{CLIENTS, PEERS, client_words};
use crate::support::{BINARY, World, finish, in_time};

fn installed(program: &str) -> String {
    format!("{PEERS}/node_modules/.bin/{program}")
}

fn under_run(world: &World, words: &[String]) -> Command {
    let mut run = world.keystile(&["run", "-c", "keystile.toml", "--"]);
    run.args(words).env("HOME", world.path(""));
    run
}

/// Has each client take the steps in each of its protocols, over HTTP, `connect` and `stdio`.
async fn with_each_client(world: &World, target: &str, steps: Value, check: impl Fn(&Value)) {
    let routes = [
        &[target][..],
        &[BINARY, "connect", target],
        &[BINARY, "stdio", "-c", "keystile.toml", target],
    ];
    for (client, mode, version) in CLIENTS {
        for route in routes {
            let words = client_words(client, mode, &steps, route);
            // `stdio` reads the policy's secrets, which `run` would hide from it.
            let mut command = under_run(world, &words);
            if route.contains(&"stdio") {
                command = world.command(&words[0], &[]);
                command.args(&words[1..]).env("HOME", world.path(""));
            }
            let seen: Value = serde_json::from_str(&finish(&mut command).await.success()).unwrap();
            println!("{client} {mode} {route:?}: {seen}");
            assert_eq!(seen["version"], version);
            check(&seen);
        }
    }
}

async fn inspect(world: &World, target: &str, options: &str) -> Value {
    let script = format!(
        r#"exec "$0" --cli "$KEYSTILE_URL/mcp/{target}" --transport http --header "Authorization: Bearer $KEYSTILE_TOKEN" {options}"#
    );
    let ended = finish(&mut under_run(
        world,
        &["sh".into(), "-c".into(), script, installed("mcp-inspector")],
    ))
    .await;
    serde_json::from_str(&ended.stdout).unwrap_or_else(|_| panic!("{ended:?}"))
}

fn names(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}

fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{result}"))
}

fn call(tool: &str, arguments: Value) -> Value {
    json!(["tools/call", { "name": tool, "arguments": arguments }])
}

#[tokio::test]
#[ignore = "needs Node 22, PEER_PYTHON, and the packages of tests/peers"]
async fn the_filesystem_server_is_read_only_behind_the_shipped_policy() {
    let world = World::new().await;
    std::fs::create_dir(world.path("project")).unwrap();
    world.write("project/notes.md", "one\ntwo\n");
    world.write("project/.env", "PASSWORD=x");
    let project = world.path("project").canonicalize().unwrap().display().to_string();
    let policy = include_str!("../../../config/filesystem.toml").replace("/srv/project", &project);
    world.write("keystile.toml", policy.replace("# pin = true", "pin = true"));
    world.edit_policy(
        r#""mcp-server-filesystem""#,
        &format!("{:?}", installed("mcp-server-filesystem")),
    );
    assert!(finish(&mut world.keystile(&["pin", "files"])).await.success().contains("14 tool(s)"));
    assert_eq!(finish(&mut world.keystile(&["check"])).await.stderr, "");

    let [notes, secret] = ["notes.md", ".env"].map(|name| format!("{project}/{name}"));
    let steps = json!([
        ["tools/list", {}],
        call("read_text_file", json!({ "path": notes, "head": 1 })),
        call("list_directory", json!({ "path": project })),
        call("read_text_file", json!({ "path": format!("{project}/../agent.key") })),
        call("read_multiple_files", json!({ "paths": [notes, secret] })),
        call("write_file", json!({ "path": notes, "content": "" })),
    ]);
    let reading = [
        "read_text_file",
        "read_multiple_files",
        "list_directory",
        "list_directory_with_sizes",
        "directory_tree",
        "search_files",
        "get_file_info",
        "list_allowed_directories",
    ];
    let is_denied =
        |result: &Value| result["isError"] == true && text(result).contains(r#""code":"denied""#);
    with_each_client(&world, "files", steps, |seen| {
        let results = &seen["results"];
        assert_eq!(seen["server"], "secure-filesystem-server");
        assert_eq!(names(&results[0]["tools"], "name"), reading);
        assert_eq!(results[1]["structuredContent"], json!({ "content": "one" }));
        assert!(text(&results[2]).contains("notes.md"));
        assert!(is_denied(&results[3]) && is_denied(&results[4]));
        assert_eq!(results[5], json!({ "code": -32602 }));
    })
    .await;

    assert_eq!(
        names(&inspect(&world, "files", "--method tools/list").await["tools"], "name"),
        reading
    );
    let read = "--method tools/call --tool-name read_text_file --tool-arg path=";
    assert_eq!(text(&inspect(&world, "files", &format!("{read}{notes}")).await), "one\ntwo\n");
    assert!(is_denied(&inspect(&world, "files", &format!("{read}{secret}")).await));
    assert_eq!(world.read("project/notes.md"), "one\ntwo\n");
}

const EVERYTHING_RULES: &str = r#"
pin = true
[[roles.r.allow]]
target = "all"
tools = ["echo", "get-env", "get-resource-links", "trigger-long-running-operation"]
prompts = ["simple-prompt"]
resources = ["demo://resource/dynamic/text/{n:int}"]
"#;

async fn everything_works(world: &World, endpoint: &str) {
    world.write(
        "keystile.toml",
        format!("version = 1\n[servers.all]\n{endpoint}{EVERYTHING_RULES}"),
    );
    assert!(finish(&mut world.keystile(&["pin", "all"])).await.success().contains("13 tool(s)"));
    let template = "demo://resource/dynamic/text/{resourceId}";
    let steps = json!([
        ["tools/list", {}],
        call("echo", json!({ "message": "🐝" })),
        call("trigger-long-running-operation", json!({ "duration": 0.3, "steps": 3 })),
        call("get-resource-links", json!({ "count": 2 })),
        call("get-env", json!({})),
        call("get-sum", json!({ "a": 1, "b": 2 })),
        ["prompts/list", {}],
        ["prompts/get", { "name": "simple-prompt" }],
        ["resources/list", {}],
        ["resources/templates/list", {}],
        ["resources/read", { "uri": "demo://resource/dynamic/text/1" }],
        ["resources/read", { "uri": "demo://resource/dynamic/blob/1" }],
        ["completion/complete", { "ref": { "type": "ref/resource", "uri": template }, "argument": { "name": "resourceId", "value": "4" } }],
    ]);
    with_each_client(world, "all", steps, |seen| {
        let results = &seen["results"];
        assert_eq!(seen["server"], "mcp-servers/everything");
        assert_eq!(names(&results[0]["tools"], "name").len(), 4);
        assert_eq!(text(&results[1]), "Echo: 🐝");
        // The last one comes with the answer, and a client may have stopped counting.
        assert!(seen["progress"].as_u64().unwrap() >= 2);
        let links = results[3]["content"].to_string();
        assert!(
            links.contains("dynamic/text/")
                && links.contains("withheld")
                && !links.contains("dynamic/blob/")
        );
        assert!(
            text(&results[4]).contains(r#""API_KEY": "[redacted]""#)
                && !text(&results[4]).contains("KEYSTILE_")
        );
        assert_eq!(results[5], json!({ "code": -32602 }));
        assert_eq!(names(&results[6]["prompts"], "name"), ["simple-prompt"]);
        assert_eq!(results[7]["messages"][0]["role"], "user");
        assert_eq!(results[8]["resources"], json!([]));
        assert_eq!(names(&results[9]["resourceTemplates"], "uriTemplate"), [template]);
        assert!(results[10]["contents"][0]["text"].as_str().unwrap().starts_with("Resource 1"));
        assert!(results[11]["code"].is_i64());
        assert_eq!(results[12]["completion"]["values"], json!(["4"]));
    })
    .await;
    let echoed =
        inspect(world, "all", "--method tools/call --tool-name echo --tool-arg message=hi").await;
    assert_eq!(text(&echoed), "Echo: hi");
    let read =
        inspect(world, "all", "--method resources/read --uri demo://resource/dynamic/text/2").await;
    assert_eq!(read["contents"][0]["uri"], "demo://resource/dynamic/text/2");
}

const MAY_ASK: &str = "may_ask = ['elicitation', 'roots', 'sampling']";

#[tokio::test]
#[ignore = "needs Node 22 and the packages of tests/peers"]
async fn with_may_ask_every_tool_of_the_everything_server_works() {
    let tools = [
        ("echo", json!({ "message": "hi" }), "Echo: hi"),
        ("get-annotated-message", json!({ "messageType": "success" }), "successfully"),
        ("get-env", json!({}), "PATH"),
        ("get-resource-links", json!({ "count": 2 }), "dynamic/blob/"),
        ("get-resource-reference", json!({}), "This is a plaintext resource"),
        ("get-roots-list", json!({}), "from-the-roots"),
        ("get-structured-content", json!({ "location": "Chicago" }), "humidity"),
        ("get-sum", json!({ "a": 1, "b": 2 }), "is 3"),
        ("get-tiny-image", json!({}), "image/png"),
        (
            "gzip-file-as-resource",
            json!({ "data": "data:text/plain,hi", "outputType": "resource" }),
            "application/gzip",
        ),
        ("simulate-research-query", json!({ "topic": "bees", "ambiguous": true }), "from-the-user"),
        ("toggle-simulated-logging", json!({}), "Started"),
        ("toggle-subscriber-updates", json!({}), "Started"),
        ("trigger-elicitation-request", json!({}), "from-the-user"),
        ("trigger-long-running-operation", json!({ "duration": 0.1, "steps": 1 }), "completed"),
        ("trigger-sampling-request", json!({ "prompt": "hi" }), "from-the-model"),
        ("trigger-url-elicitation", json!({ "url": "https://example.com/" }), "accept"),
    ];
    let world = World::new().await;
    let command = json!([installed("mcp-server-everything"), "stdio"]);
    let settings =
        format!("command = {command}\n{MAY_ASK}\nembedded_resources = 'pass'\npin = true");
    world.write("keystile.toml", format!("version = 1\n[servers.all]\n{settings}\n[[roles.r.allow]]\ntarget = 'all'\ntools = ['*']"));
    finish(&mut world.keystile(&["pin", "all"])).await.success();
    let calls = tools.iter().map(|(name, arguments, _)| call(name, arguments.clone()));
    let steps = Value::from_iter(calls.chain([json!(["tools/list", {}])]));
    let stdio = [BINARY, "stdio", "-c", "keystile.toml", "all"];
    let runs = [
        ("v1", &["all"][..]),
        ("auto", &["all"]),
        ("legacy", &[BINARY, "connect", "all"]),
        ("auto", &stdio),
    ];
    for (mode, route) in runs {
        let words = client_words("client.mjs", mode, &steps, route);
        let mut command = under_run(&world, &words);
        if route == stdio {
            command = world.command(&words[0], &[]);
            command.args(&words[1..]);
        }
        let seen: Value = finish(command.env("PEER_ANSWERS", "1")).await.success().parse().unwrap();
        for ((name, _, wanted), result) in tools.iter().zip(seen["results"].as_array().unwrap()) {
            assert!(
                result["isError"] != true && result.to_string().contains(wanted),
                "{mode} {route:?} {name}: {result}"
            );
        }
        let mut listed = names(&seen["results"][tools.len()]["tools"], "name");
        listed.sort();
        assert_eq!(listed, tools.each_ref().map(|it| it.0));
    }
}

const API_KEY: &str = "a-throwaway-credential";

#[tokio::test]
#[ignore = "needs Node 22, PEER_PYTHON, and the packages of tests/peers"]
async fn the_everything_server_works_as_a_child() {
    let world = World::new().await;
    world.write("api.key", API_KEY);
    let command = json!([installed("mcp-server-everything"), "stdio"]);
    everything_works(&world, &format!("command = {command}\nenv.API_KEY = {{ file = 'api.key' }}"))
        .await;
}

#[tokio::test]
#[ignore = "needs Node 22, PEER_PYTHON, and the packages of tests/peers"]
async fn the_everything_server_works_over_http() {
    let world = World::new().await;
    world.write("api.key", API_KEY);
    let arguments = [
        "--import",
        &format!("{PEERS}/loopback.mjs"),
        &installed("mcp-server-everything"),
        "streamableHttp",
    ];
    let mut server: Child =
        world.command("node", &arguments).env("API_KEY", API_KEY).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let port = loop {
        if let Some(port) = in_time(lines.next_line()).await.unwrap().unwrap().strip_prefix("port ")
        {
            break port.to_owned();
        }
    };
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    everything_works(
        &world,
        &format!("url = 'http://127.0.0.1:{port}/mcp'\nbearer = {{ file = 'api.key' }}"),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Node 22 and the packages of tests/peers"]
async fn the_conformance_suite_passes_in_each_protocol_before_a_server_of_each() {
    for server in ["handshake", "stateless"] {
        let world = World::new().await;
        let command = json!(["node", format!("{PEERS}/fixture.mjs"), server]);
        let rule =
            "target = 's'\ntools = ['test_*']\nprompts = ['test_*']\nresources = ['test://**']";
        world.write(
            "keystile.toml",
            format!("version = 1\n[servers.s]\ncommand = {command}\n{MAY_ASK}\n[[roles.r.allow]]\n{rule}"),
        );
        let scored = ["2025-11-25", "2026-07-28"].map(|revision| {
            let pairing = if (revision, server) == ("2026-07-28", "handshake") { "-before-handshake" } else { "" };
            format!(
                "--requirements|{revision}|--expected-failures|{PEERS}/conformance-{revision}{pairing}.yml"
            )
        });
        let unscored = ["http-header-validation", "http-custom-header-server-validation"]
            .map(|scenario| format!("--spec-version|2026-07-28|--scenario|{scenario}"));
        for options in scored.into_iter().chain(unscored) {
            let words = format!("node|{PEERS}/conformance.mjs|s|{options}");
            let words: Vec<String> = words.split('|').map(str::to_owned).collect();
            finish(&mut under_run(&world, &words)).await.success();
        }
    }
}

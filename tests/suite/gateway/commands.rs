//! `stdio`, `connect`, `explain`, and what `check` says of servers, rules and tests.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::Rig;
use crate::support::agent::{call, refusal};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::mock_server::{notification, result};
use crate::support::process::until_gone;
use crate::support::{BINARY, ended, finish, in_time};

const STDIO: [&str; 6] = ["stdio", "-c", "keystile.toml", "--var", "book=mine", "s"];
const CONNECT: [&str; 9] =
    ["run", "-c", "keystile.toml", "--var", "book=mine", "--", BINARY, "connect", "s"];

#[tokio::test]
async fn stdio_and_connect_carry_answers_notifications_and_cancels() {
    for (arguments, protocol) in
        [&STDIO[..], &CONNECT].into_iter().flat_map(|a| PROTOCOLS.map(|protocol| (a, protocol)))
    {
        let rig = Rig::new(Protocol::Handshake).await;
        rig.mock.with(|script| {
            script.tools[0]["inputSchema"]["properties"]["n"] = json!({ "x-mcp-header": "N" })
        });
        let mut child = rig.world.keystile(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        let mut send = async |message: Value| {
            let line = format!("{message}\n").replace(r#""BIG""#, "9007199254740993.10");
            input.write_all(line.as_bytes()).await.unwrap();
        };
        let mut next_line = async || in_time(output.next_line()).await.unwrap().unwrap();
        let parse = |line: String| serde_json::from_str::<Value>(&line).unwrap();

        send(match protocol {
            Protocol::Handshake => {
                protocol.message(1, "initialize", json!({ "protocolVersion": "2025-11-25" }))
            }
            Protocol::Stateless => protocol.message(
                1,
                "subscriptions/listen",
                json!({ "notifications": { "toolsListChanged": true } }),
            ),
        })
        .await;
        assert_eq!(parse(next_line().await).get("error"), None);
        send(protocol.message(2, "tools/call", call("read", json!({ "path": "/etc" })))).await;
        assert_eq!(refusal(&parse(next_line().await)), "denied");
        rig.assert_nothing_sent();

        let progress = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":$ID,"progress":1}}"#;
        rig.mock.plan("tools/call", &[progress, &result(r#"{"n":1.10}"#)]);
        let params = json!({ "name": "echo", "arguments": { "n": "BIG" }, "_meta": { "progressToken": "p" } });
        send(protocol.message(3, "tools/call", params)).await;
        assert_eq!(parse(next_line().await)["params"]["progressToken"], "p");
        assert!(next_line().await.contains(r#""id":3,"result":{"n":1.10"#));
        assert!(rig.mock.received("tools/call")[0].text.contains("9007199254740993.10"));

        rig.mock.plan("tools/call", &[]);
        send(protocol.message(4, "tools/call", call("echo", json!({})))).await;
        let sent = rig.mock.until_received("tools/call", 2).await;
        send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 4 } })).await;
        let cancel = rig.mock.until_received("notifications/cancelled", 1).await;
        assert_eq!(cancel.json["params"]["requestId"], sent.json["id"]);
        rig.mock.tell(&sent, &notification("tools/list_changed", json!({})));
        assert_eq!(parse(next_line().await)["method"], "notifications/tools/list_changed");

        send(protocol.message(5, "tools/call", call("echo", json!({})))).await;
        drop(input);
        assert_eq!(parse(next_line().await)["id"], 5);
        ended(child).await.success();
        until_gone(rig.mock.with(|script| script.pids[0])).await;
    }
}

#[tokio::test]
async fn stdio_needs_a_named_policy_and_a_target_of_its_role() {
    let rig = Rig::new(Protocol::Handshake).await;
    finish(&mut rig.world.keystile(&["stdio", "s"]))
        .await
        .assert_failed(2, "never reads ./keystile.toml");
    let mut unknown = rig.world.keystile(&["stdio", "-c", "keystile.toml", "files"]);
    finish(&mut unknown).await.assert_failed(2, "no MCP target `files`");
}

#[tokio::test]
async fn stdio_serves_buzz_too() {
    let world = crate::support::World::new().await;
    let channel = format!("channel={}", crate::support::GENERAL);
    let mut stdio = world.keystile(&["stdio", "-c", "keystile.toml", "--var", &channel, "buzz"]);
    let mut child = stdio.stdin(Stdio::piped()).spawn().unwrap();
    let post = Protocol::Stateless.message(
        1,
        "tools/call",
        call("send_message", json!({ "content": "hi" })),
    );
    child.stdin.take().unwrap().write_all(post.to_string().as_bytes()).await.unwrap();
    assert!(ended(child).await.success().contains(&world.posts()[0].id.to_hex()));
}

#[tokio::test]
async fn explain_gives_the_verdict_and_the_rule_and_opens_no_secret_or_server() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.set("env = { KEY = { file = 'absent.key' } }\npin = true");
    for (question, status, answer) in [
        (
            r#"--var book=a --tool read --args {"path":"/srv/a/x"}"#,
            0,
            "allow: by the rule `read`\n",
        ),
        (
            r#"--var book=a --tool read --args {"path":"/srv/a/.env"}"#,
            1,
            "deny: by the rule `secrets`\n",
        ),
        (
            r#"--var book=a --tool read --args {"path":"/srv/b"}"#,
            1,
            "`read`: The policy does not allow this value of `path`",
        ),
        (r#"--tool read --args {"path":"/srv/a"}"#, 1, "`book` is unset"),
        ("--var book=a --resource notes://a/page/1", 0, "allow: by the rule `pages`\n"),
        ("--var book=a --resource notes://a/./page/1", 1, "not in canonical form"),
        ("--var book=a --prompt hidden", 1, "deny: no rule allows it\n"),
        ("--tool echo --json", 0, r#"{"decision":"allow","reasons":[],"rule":"echo"}"#),
    ] {
        let ended = finish(rig.world.keystile(&["explain", "s"]).args(question.split(' '))).await;
        assert!(
            ended.code == Some(status) && ended.stdout.contains(answer),
            "{question}: {ended:?}"
        );
    }
    for (question, saying) in [
        ("s", "name one tool"),
        ("t --tool a", "unknown target"),
        ("s --tool a --args []", "JSON object"),
    ] {
        finish(rig.world.keystile(&["explain"]).args(question.split(' ')))
            .await
            .assert_failed(2, saying);
    }
    assert!(rig.mock.with(|script| script.pids.is_empty()));
}

#[tokio::test]
async fn explain_and_tests_cover_buzz_too() {
    use crate::support::{GENERAL, OTHER};

    let world = crate::support::World::new().await;
    let mut explain = world.keystile(&[
        "explain",
        "buzz",
        "--tool",
        "send_message",
        "--var",
        &format!("channel={GENERAL}"),
    ]);
    assert_eq!(finish(&mut explain).await.success(), "allow: by the rule `chat`\n");
    world.append_to_policy(&format!(
        "[[tests]]\nvars = {{ channel = '{GENERAL}' }}\ntarget = 'buzz'\ntool = 'send_message'\nargs = {{ channel = '{OTHER}' }}\nexpect = 'deny'"
    ));
    assert!(finish(&mut world.keystile(&["check"])).await.success().contains("1 test(s) passed"));
}

#[tokio::test]
async fn a_policy_that_fails_its_own_test_is_not_used() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.append_to_policy(
        "[[tests]]\nname = 'no env'\nrole = 'user'\nvars = { book = 'a' }\ntarget = 's'\ntool = 'read'\n\
        args = { path = '/srv/a/.env' }\nexpect = 'deny'",
    );
    finish(&mut rig.world.keystile(&["check"])).await.success();
    rig.world.edit_policy("**/.env", "**/.emv");
    for command in ["check", "serve"] {
        let ended = finish(&mut rig.world.keystile(&[command])).await;
        ended.assert_failed(
            2,
            "the test `no env` failed: it expects deny, but the rule `read` says allow",
        );
    }
}

#[tokio::test]
async fn a_rule_that_can_never_match_is_an_error() {
    let rig = Rig::new(Protocol::Handshake).await;
    let policy = rig.world.read("keystile.toml");
    for (effect, rule, saying) in [
        ("allow", "", "needs `tools`, `resources` or `prompts`"),
        ("allow", "tools = []", "the list is empty"),
        ("allow", "tools = ['a, b']", "not a name"),
        ("allow", "tools = ['a']; channels = ['*']", "has no channels"),
        ("allow", "tools = ['a']; arg = {}", "did you mean `args`"),
        ("allow", "tools = ['a']; args.n = { min = 2, max = 1 }", "`min` is above `max`"),
        ("allow", "tools = ['a']; args.n = { min = 2, glob = 'a' }", "no value has all the types"),
        ("allow", "tools = ['a']; args.n = { min = nan }", "finite number"),
        ("allow", "tools = ['a']; args.n = { one_of = [] }", "`one_of` is empty"),
        ("allow", "tools = ['a']; args.n = { any = false }", "can only be true"),
        ("allow", "tools = ['a']; args.n = {}", "this matcher is empty"),
        ("allow", "tools = ['a']; args.n = { undr = '/a' }", "did you mean `under`"),
        ("allow", "tools = ['a']; args.n = { under = 'srv' }", "absolute path"),
        ("allow", "tools = ['a']; args.n = { under = '~/a' }", "whole path"),
        ("allow", "tools = ['a']; args.n = { under = '/a/*' }", "use `glob`"),
        ("allow", "tools = ['a']; args.n = { regex = 'a)|(b' }", "regex cannot be used"),
        ("allow", "tools = ['a']; args.n = { under = '/a', glob = '*.md' }", "begin it with **/"),
        ("allow", "tools = ['a']; args.n = '{bok}'", "unknown variable `bok`"),
        ("allow", "tools = ['a']; args.n = 1; optional_args.n = 1", "in `args` too"),
        ("allow", "tools = ['a']; args.'*' = 'a'", "is for a `deny`"),
        ("allow", "resources = ['a://b']; args.n = 1", "a resource has no arguments"),
        ("allow", "resources = ['a://b/../c']", "canonical form"),
        ("allow", "resources = ['/srv/notes']", "canonical form"),
        ("allow", "resources = ['a://b/{n:integer}']", "did you mean `int`"),
        ("deny", "resources = ['*.env']", "with its scheme"),
        ("deny", "args = {}", "lists no argument"),
        ("deny", "optional_args.n = 1", "has only `args`"),
        ("deny", "args.'*' = { min = 1 }", "stands for strings"),
        ("deny", "args.n = { glob = '*.{pem,key}' }", "hold no variable"),
        ("deny", "args.n = { glob = '[ab]' }", "use `regex`"),
    ] {
        rig.world.write(
            "keystile.toml",
            format!("{policy}[[roles.user.{effect}]]\ntarget = 's'\n{}", rule.replace("; ", "\n")),
        );
        finish(&mut rig.world.keystile(&["check"])).await.assert_failed(2, saying);
    }
}

#[tokio::test]
async fn a_deny_that_a_relative_path_would_get_past_is_a_warning() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.edit_policy(r#"glob = "**/.env""#, "under = '/etc'");
    finish(&mut rig.world.keystile(&["check"]))
        .await
        .assert_failed(0, "a relative path to this place");
}

#[tokio::test]
async fn a_mistake_in_a_server_is_named_and_no_credential_is_quoted() {
    let world = crate::support::World::new().await;
    let policy = world.read("keystile.toml");
    for (server, saying) in [
        ("s]", "either `command` or `url`"),
        ("s]; command = ['a']; url = 'https://h'", "either `command` or `url`"),
        ("buzz]; command = ['a']", "reserved"),
        ("'a/b']; command = ['a']", "a name is"),
        ("s]; command = 'node server.js'", "there is no shell"),
        ("s]; command = []", "expected a program"),
        ("s]; comand = ['a']", "did you mean `command`"),
        ("s]; command = ['a']; pin = 'yes'", "write true"),
        ("s]; command = ['a']; bearer = { env = 'PATH' }", "with a `url`"),
        ("s]; command = ['a']; env.K = { file = 'absent' }", "cannot read the file"),
        ("s]; command = ['a']; env.K = { file = 'agent.key' }", "holds the Nostr key"),
        ("s]; url = 'http://192.0.2.1/mcp'", "loopback only"),
        ("s]; url = 'https://h'; env.A = 'b'", "with a `command`"),
        ("s]; url = 'https://h'; pin.files = ['a']", "with a `command`"),
        ("s]; url = 'https://h'; headers.Host = 'other'", "set already"),
        ("s]; url = 'https://h'; bearer = 'HUNTER2'", "does not belong in the policy"),
        (
            "s]; url = 'https://h'; headers = { Authorization = 'Basic HUNTER2' }",
            "does not belong in the policy",
        ),
        ("s]; url = 'https://me:HUNTER2@h'", "no user name or password"),
    ] {
        world.write("keystile.toml", format!("{policy}[servers.{}", server.replace("; ", "\n")));
        let ended = finish(&mut world.keystile(&["check"])).await;
        ended.assert_failed(2, saying);
        assert!(!ended.stderr.contains("HUNTER2"), "{}", ended.stderr);
    }
}

//! What is refused, in each protocol of client before each protocol of server. The server gets none of it.

use serde_json::{Value, json};

use super::{Rig, pairings};
use crate::support::agent::{Agent, call, refusal, text_of};
use crate::support::client::Protocol;

async fn in_every_protocol(prepare: impl Fn(&Rig), refuse: impl AsyncFn(&Rig, &Agent)) {
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        prepare(&rig);
        let (_sidecar, agent) = rig.serve(client).await;
        refuse(&rig, &agent).await;
        rig.assert_nothing_sent();
        // The connection is still good, and the server would have heard.
        text_of(&agent.call("echo", json!({})).await);
        assert_eq!(rig.mock.received("tools/call").len(), 1);
    }
}

fn as_is(_: &Rig) {}

#[track_caller]
fn assert_error(answer: &Value, number: i64, code: &str) {
    assert_eq!(
        (&answer["error"]["code"], refusal(answer)),
        (&json!(number), code.to_owned()),
        "{answer}"
    );
}

#[tokio::test]
async fn a_hidden_tool_or_prompt_answers_as_one_that_does_not_exist() {
    in_every_protocol(as_is, async |rig, agent| {
        for (method, hidden) in [("tools/call", "delete"), ("prompts/get", "hidden")] {
            let answer = agent.ask(method, json!({ "name": hidden })).await;
            assert_error(&answer, -32602, "not_found");
            assert_eq!(rig.last_audit(), format!("{method} deny - denied"));
            assert_eq!(answer, agent.ask(method, json!({ "name": "absent" })).await);
        }
        assert_eq!(rig.mock.with(|script| script.pids.len()), 0);
    })
    .await;
}

#[tokio::test]
async fn a_denied_tool_is_denied_in_any_case() {
    let rules = "[[roles.user.allow]]\ntarget = 's'\ntools = ['*']\n\
        [[roles.user.deny]]\ntarget = 's'\ntools = ['del*']";
    in_every_protocol(
        |rig| rig.world.append_to_policy(rules),
        async |rig, agent| {
            for name in ["delete", "DELETE"] {
                assert_error(&agent.call(name, json!({})).await, -32602, "not_found");
                assert!(rig.last_audit().ends_with("deny deny#2 denied"));
            }
            assert_eq!(agent.list("tools/list", "tools", "name").await, ["echo", "read"]);
        },
    )
    .await;
}

#[tokio::test]
async fn a_refused_argument_is_a_result_that_says_what_to_change() {
    in_every_protocol(as_is, async |rig, agent| {
        for (arguments, saying, rule) in [
            (json!({ "path": "/srv/theirs/a" }), "this value of `path`", "-"),
            (json!({ "path": "/srv/mine/../theirs/a" }), "this value of `path`", "-"),
            (json!({ "path": ["/srv/mine/a"] }), "this value of `path`", "-"),
            (json!(null), "requires the argument `path`", "-"),
            (json!({ "path": "/srv/mine/a", "more": 1 }), "only these arguments: `path`", "-"),
            (json!({ "path": "/srv/mine/app/.ENV" }), "does not allow", "secrets"),
        ] {
            let answer = agent.call("read", arguments).await;
            assert_eq!(refusal(&answer), "denied");
            assert!(text_of(&answer).contains(saying), "{answer}");
            assert_eq!(rig.last_audit(), format!("read deny {rule} denied"));
        }
        let answer = agent.ask("prompts/get", call("greet", json!({ "book": "theirs" }))).await;
        assert_error(&answer, -31000, "denied");
    })
    .await;
}

#[tokio::test]
async fn a_uri_is_checked_wherever_it_is_sent_and_only_in_canonical_form() {
    let wide = "[[roles.user.allow]]\ntarget = 's'\nresources = ['web://host/api/**']";
    in_every_protocol(|rig| rig.world.append_to_policy(wide), async |_, agent| {
        let number = if agent.protocol == Protocol::Handshake { -32002 } else { -32602 };
        let uris = [
            "web://host/api/../admin",
            "web://host/api/%2e%2e/admin",
            "web://host/api/..%2Fadmin",
            "web://host/apiary",
            "notes://theirs/page/1",
            "notes://mine/page/01",
            "notes://mine/page/1?x",
            "NOTES://mine/page/1",
        ];
        for uri in uris {
            assert_error(&agent.read(uri).await, number, "not_found");
            let completion = json!({ "ref": { "type": "ref/resource", "uri": uri }, "argument": { "name": "a", "value": "" } });
            assert_error(&agent.ask("completion/complete", completion).await, number, "not_found");
            if agent.protocol == Protocol::Handshake {
                assert_error(&agent.ask("resources/subscribe", json!({ "uri": uri })).await, number, "not_found");
            }
        }
        if agent.protocol == Protocol::Stateless {
            let filter = json!({ "notifications": { "resourceSubscriptions": uris } });
            let mut stream = agent.start(1, "subscriptions/listen", filter).await.unwrap();
            assert_eq!(stream.next().await["params"]["notifications"], json!({}));
        }
    })
    .await;
}

#[tokio::test]
async fn a_completion_needs_its_prompt_or_template() {
    in_every_protocol(as_is, async |_, agent| {
        for (reference, context, code) in [
            (json!({ "type": "ref/prompt", "name": "hidden" }), json!({}), "not_found"),
            (json!({ "type": "ref/prompt", "name": "greet" }), json!({ "book": "theirs" }), "denied"),
            (json!({ "type": "ref/resource", "uri": "keys://{+name}" }), json!({}), "not_found"),
            (json!({ "type": "ref/resource", "uri": "notes://{book}/page/{n}" }), json!({ "book": "theirs" }), "not_found"),
            (json!({ "type": "ref/resource", "uri": "notes://{book}/page/{n}" }), json!({ "book": ["theirs"] }), "invalid_request"),
(json!({ "type": "ref/prompt", "name": "greet" }), json!({ "book": "x".repeat(5000) }), "too_large"),
(json!({ "type": "ref/tool", "name": "echo" }), json!({}), "invalid_request"),
        ] {
            let params = json!({ "ref": reference, "argument": { "name": "n", "value": "" }, "context": { "arguments": context } });
            assert_eq!(refusal(&agent.ask("completion/complete", params).await), code, "{reference}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_method_that_is_not_policed_is_refused() {
    in_every_protocol(as_is, async |_, agent| {
        let (status, of_other_protocol) = match agent.protocol {
            Protocol::Handshake => (200, "subscriptions/listen"),
            Protocol::Stateless => (404, "resources/subscribe"),
        };
        for method in
            ["tasks/get", "sampling/createMessage", "roots/list", "Tools/Call", of_other_protocol]
        {
            let reply = agent.edited(method, call("echo", json!({})), &[], |text| text).await;
            assert_eq!(reply.status, status);
            assert_error(&reply.json, -32601, "unsupported");
        }
        let without_id = |text: String| text.replace(r#""id":1,"#, "");
        let reply = agent.edited("tools/call", call("echo", json!({})), &[], without_id).await;
        assert_eq!(reply.status, 400);
        let reply =
            agent.edited("notifications/roots/list_changed", json!({}), &[], without_id).await;
        assert_eq!(reply.status, 202);
        for member in ["inputResponses", "requestState"] {
            let answer = agent.ask("tools/call", json!({ "name": "echo", member: "x" })).await;
            assert_error(&answer, -32602, "invalid_request");
        }
    })
    .await;
}

#[tokio::test]
async fn a_batch_is_refused_and_audited() {
    in_every_protocol(as_is, async |rig, agent| {
        let reply = agent
            .edited("tools/call", call("echo", json!({})), &[], |text| format!("[{text}]"))
            .await;
        assert_eq!(reply.status, 400);
        assert_error(&reply.json, -32600, "invalid_request");
        assert_eq!(rig.last_audit(), "request deny - invalid_request");
    })
    .await;
}

#[tokio::test]
async fn a_key_has_one_spelling_and_comes_once() {
    let open =
        |rig: &Rig| rig.world.edit_policy("name = \"read\"", "name = \"read\"\nother_args = 'any'");
    in_every_protocol(open, async |_, agent| {
        for (member, twin, code) in [
            (r#""name":"read""#, r#""Name":"delete""#, "invalid_request"),
            (r#""name":"read""#, r#""n\u0061me":"delete""#, "invalid_request"),
            (r#""name":"read""#, r#""argumentſ":{}"#, "invalid_request"),
            (r#""method":"tools/call""#, r#""Method":"tasks/get""#, "invalid_request"),
            (r#""path":"/srv/mine""#, r#""path":"/etc""#, "invalid_request"),
            (r#""path":"/srv/mine""#, r#""deep":[{"a":1,"a":2}]"#, "invalid_request"),
            (r#""path":"/srv/mine""#, r#""PATH":"/etc""#, "denied"),
        ] {
            let doubled = |text: String| text.replace(member, &format!("{member},{twin}"));
            let reply = agent
                .edited("tools/call", call("read", json!({ "path": "/srv/mine" })), &[], doubled)
                .await;
            assert_eq!(refusal(&reply.json), code, "{twin}");
        }
    })
    .await;
}

#[tokio::test]
async fn no_content_type_skips_the_check() {
    in_every_protocol(as_is, async |_, agent| {
        for (content_type, code) in [
            ("Application/json", "not_found"),
            ("application/json; charset=utf-7", "not_found"),
            ("text/plain", "invalid_request"),
            ("", "invalid_request"),
        ] {
            let headers = [("content-type", content_type)];
            let reply =
                agent.edited("tools/call", call("delete", json!({})), &headers, |text| text).await;
            assert_eq!(refusal(&reply.json), code);
        }
    })
    .await;
}

#[tokio::test]
async fn a_session_with_no_rule_for_a_server_cannot_tell_that_it_exists() {
    let role = "[roles.stranger]\n[roles.barred]\n[[roles.barred.allow]]\ntarget = 's'\ntools = ['*']\n\
        [[roles.barred.deny]]\ntarget = 's'";
    in_every_protocol(
        |rig| rig.world.append_to_policy(role),
        async |rig, agent| {
            for role in ["stranger", "barred"] {
                let token = crate::support::finish(
                    &mut rig.world.keystile(&["session", "new", "--role", role]),
                )
                .await;
                let outsider =
                    Agent { client: agent.client.with_token(&token.success()), ..agent.clone() };
                let reply =
                    outsider.edited("tools/call", call("echo", json!({})), &[], |text| text).await;
                assert_eq!(reply.refusal(), (404, "not_found"));
                assert_eq!(
                    reply.text,
                    outsider.client.http("POST", "/mcp/absent", &[], "{}").await.text
                );
                assert_eq!(outsider.client.session().await.json["grants"], json!([]));
            }
            let nobody = Agent { client: agent.client.with_token("none"), ..agent.clone() };
            assert_eq!(nobody.call("echo", json!({})).await["error"]["code"], "unauthenticated");
            assert_eq!(rig.mock.with(|script| script.pids.len()), 0);
        },
    )
    .await;
}

#[tokio::test]
async fn a_rate_is_charged_for_calls_and_not_for_lists() {
    for (client, server) in pairings() {
        let rig = Rig::new(server).await;
        rig.world.edit_policy("name = \"echo\"", "name = \"echo\"\nrate = '1/h'");
        let (_sidecar, agent) = rig.serve(client).await;
        agent.list("tools/list", "tools", "name").await;
        assert_eq!(text_of(&agent.call("echo", json!({})).await), "{}");
        assert_eq!(refusal(&agent.call("echo", json!({})).await), "rate_limited");
        assert_eq!(rig.mock.received("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn headers_that_disagree_with_the_body_are_refused() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.mock.with(|script| {
        script.tools[0]["inputSchema"]["properties"]["path"]["x-mcp-header"] = json!("Path")
    });
    let (_sidecar, agent) = rig.serve(Protocol::Stateless).await;
    let right = ("mcp-param-path", "=?base64?w6k=?=");
    let send = async |headers: &[(&str, &str)]| {
        agent.edited("tools/call", call("echo", json!({ "path": "é" })), headers, |text| text).await
    };
    for headers in [
        &[right, ("mcp-name", "read")][..],
        &[right, ("mcp-method", "tools/list")],
        &[right, ("mcp-protocol-version", "2025-11-25")],
        &[("mcp-param-path", "other")],
        &[],
    ] {
        let reply = send(headers).await;
        assert_eq!(
            (reply.status, &reply.json["error"]["code"]),
            (400, &json!(-32020)),
            "{headers:?}"
        );
    }
    rig.assert_nothing_sent();
    text_of(&send(&[right]).await.json);
}

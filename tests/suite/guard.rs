//! What the agent listener refuses before any tool is reached.

use keystile::os::net::connect;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::client::{PROTOCOLS, Protocol, code, request, send_params};
use crate::support::{OTHER, World, eventually, in_time};

fn valid_call() -> String {
    Protocol::Handshake
        .message(7, "tools/call", send_params(json!({ "content": "hi" })))
        .to_string()
}

#[tokio::test]
async fn browsers_and_strangers_are_kept_out() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let (agent, call) = (&sidecar.agent, valid_call());
    let (real, unknown) =
        (format!("Bearer {}", agent.token), format!("Bearer kst_{}", "0".repeat(64)));
    let basic = format!("Basic {}", agent.token);
    let cases: [(&[(&str, &str)], _); 8] = [
        (&[("origin", "http://localhost")], (403, "denied")),
        (&[("origin", "null")], (403, "denied")),
        (&[("host", "rebound.example")], (403, "denied")),
        (&[("host", "localhost"), ("host", "rebound.example")], (403, "denied")),
        (&[("authorization", "")], (401, "unauthenticated")),
        (&[("authorization", &unknown)], (401, "unauthenticated")),
        (&[("authorization", &basic)], (401, "unauthenticated")),
        (&[("authorization", &real), ("authorization", &unknown)], (401, "unauthenticated")),
    ];
    for (headers, expected) in cases {
        for (method, route) in
            [("POST", "/mcp/buzz"), ("GET", "/v1/session"), ("DELETE", "/v1/session")]
        {
            let reply = agent.http(method, route, headers, &call).await;
            assert_eq!(reply.refusal(), expected, "{method} {headers:?}");
            assert_eq!(reply.headers.contains_key("www-authenticate"), reply.status == 401);
        }
    }
    let in_query = format!("/mcp/buzz?access_token={}", agent.token);
    assert_eq!(
        request(&agent.address, "POST", &in_query, &[("host", "localhost")], &call).await.status,
        401
    );
    world.assert_nothing_sent();

    assert_eq!(agent.http("POST", "/mcp/buzz", &[], &call).await.status, 200);
    assert_eq!(world.posts().len(), 1);
}

#[tokio::test]
async fn each_listener_has_only_its_own_routes() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    for route in ["/mcp/other", "/mcp/%ff", "/mcp/buzz/x", "/v1/sessions", "/metrics", "/"] {
        assert_eq!(
            sidecar.agent.http("POST", route, &[], &valid_call()).await.refusal(),
            (404, "not_found")
        );
    }
    for method in ["GET", "DELETE"] {
        assert_eq!(
            sidecar.agent.http(method, "/mcp/buzz", &[], "").await.refusal(),
            (405, "unsupported")
        );
    }
    for route in ["/mcp/buzz", "/v1/session", "/v1/sessions"] {
        assert_eq!(sidecar.admin_get(route).await.refusal(), (404, "not_found"));
    }
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_request_with_two_readings_has_none() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let call = valid_call();
    let deep = format!(r#""content":"hi","x":{}{}"#, "[".repeat(70), "]".repeat(70));
    let twice = format!(r#""content":"hi","channel":"","channel":"{OTHER}""#);
    for (body, number, id) in [
        (format!("[{call}]"), -32600, json!(null)),
        (call.replace(r#""content":"hi""#, &twice), -32600, json!(7)),
        (call.replace(r#""content":"hi""#, &deep), -32600, json!(7)),
        (call.replace(r#""id":7"#, r#""id":null"#), -32600, json!(null)),
        (call.replace(r#""id":7"#, r#""id":7,"Method":"ping""#), -32600, json!(7)),
        (call.replace("2.0", "1.0"), -32600, json!(7)),
        (format!("{call}{call}"), -32700, json!(7)),
        (String::new(), -32700, json!(null)),
    ] {
        let reply = sidecar.agent.http("POST", "/mcp/buzz", &[], &body).await;
        assert_eq!((reply.status, &reply.json["error"]["code"]), (400, &json!(number)), "{body}");
        assert_eq!(reply.json["id"], id);
        assert_eq!(world.audit().pop().unwrap()["code"], code(&reply.json["error"]["data"]));
    }
    let as_text =
        sidecar.agent.http("POST", "/mcp/buzz", &[("content-type", "text/plain")], &call).await;
    assert_eq!(code(&as_text.json["error"]["data"]), "invalid_request");
    world.assert_nothing_sent();
}

#[tokio::test]
async fn a_call_without_an_id_or_with_lying_headers_is_not_carried_out() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let notification = valid_call().replace(r#""id":7,"#, "");
    assert_eq!(sidecar.agent.http("POST", "/mcp/buzz", &[], &notification).await.status, 202);

    let call =
        Protocol::Stateless.message(1, "tools/call", send_params(json!({ "content": "hi" })));
    let headers = [("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/list")];
    let reply = sidecar.agent.http("POST", "/mcp/buzz", &headers, &call.to_string()).await;
    assert_eq!((reply.status, &reply.json["error"]["code"]), (400, &json!(-32020)));
    world.assert_nothing_sent();
}

#[tokio::test]
async fn both_protocols_open_and_the_list_is_private() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let params = json!({
            "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "t", "version": "1" },
        });
        let body = Protocol::Handshake.message(1, "initialize", params).to_string();
        let reply = sidecar.agent.http("POST", "/mcp/buzz", &[], &body).await;
        assert_eq!(reply.json["result"]["protocolVersion"], version);
    }
    let discovered =
        sidecar.agent.mcp(Protocol::Stateless, "server/discover", json!({})).await.json;
    assert!(
        discovered["result"]["supportedVersions"]
            .as_array()
            .unwrap()
            .contains(&json!("2026-07-28"))
    );
    let listed = sidecar.agent.mcp(Protocol::Stateless, "tools/list", json!({})).await.json;
    assert_eq!(listed["result"]["cacheScope"], "private");
    let future = Protocol::Stateless
        .message(1, "tools/list", json!({}))
        .to_string()
        .replace("2026-07-28", "2099-01-01");
    let headers = [("mcp-protocol-version", "2099-01-01"), ("mcp-method", "tools/list")];
    let refused = sidecar.agent.http("POST", "/mcp/buzz", &headers, &future).await;
    let data = json!({ "supported": discovered["result"]["supportedVersions"], "requested": "2099-01-01" });
    assert_eq!((refused.status, &refused.json["error"]["code"]), (400, &json!(-32022)));
    assert_eq!(refused.json["error"]["data"], data);
    for protocol in PROTOCOLS {
        assert_eq!(
            sidecar.agent.mcp(protocol, "sign", json!({})).await.json["error"]["code"],
            -32601
        );
    }
}

#[tokio::test]
async fn an_oversized_body_gets_413_that_names_the_limit() {
    let world = World::new().await;
    let sidecar = world.serve().await;
    let body = valid_call().replace("hi", &"x".repeat(3 << 20));
    for headers in [&[][..], &[("transfer-encoding", "chunked")]] {
        let reply = sidecar.agent.http("POST", "/mcp/buzz", headers, &body).await;
        assert_eq!(reply.refusal(), (413, "too_large"));
        assert!(reply.text.contains("1048576"));
    }
    world.assert_nothing_sent();
}

#[tokio::test]
async fn connections_are_capped_and_silent_ones_dropped() {
    let world = World::new().await;
    world.set("limits", "max_connections = 2\nread_timeout = '3s'");
    let sidecar = world.serve().await;
    let (address, token) = (&sidecar.agent.address, &sidecar.agent.token);
    let head = format!(
        "POST /mcp/buzz HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: 9\r\n\r\n{{"
    );
    let open = async |sent: &str| {
        let mut stream = connect(address).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        stream
    };
    let (mut silent, slow) = (open("").await, open(&head).await);
    assert_eq!(sidecar.agent.session().await.status, 200);
    assert_eq!(in_time(silent.read(&mut [0])).await.unwrap(), 0);
    let slower = open(&head).await;
    assert_eq!(sidecar.agent.session().await.refusal(), (503, "overloaded"));

    for mut stream in [slow, slower] {
        let mut answer = String::new();
        in_time(stream.read_to_string(&mut answer)).await.unwrap();
        assert!(answer.contains("must arrive whole within 3s"), "{answer}");
    }
    eventually("there is room", async || sidecar.agent.session().await.status == 200).await;
    world.assert_nothing_sent();
}

//! `/api/NAME`: what reaches the API, and what comes back.

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::{Message, client::IntoClientRequest};

use super::{GITHUB_TOKEN, Served, allow, deny, read_all, read_until, status};
use crate::support::client::request;
use crate::support::{finish, in_time};

fn starred() -> String {
    format!("Bearer {}", "*".repeat(GITHUB_TOKEN.len()))
}

#[tokio::test]
async fn the_api_gets_our_credential_and_none_of_the_agents() {
    let served = Served::allowing("['POST /repos/acme/*/issues']").await;
    let dropped = [
        "cookie",
        "x-api-key",
        "private-token",
        "x-http-method-override",
        "x_http_method_override",
        "x-original-url",
        "x-forwarded-host",
        "proxy-authorization",
        "range",
        "if-range",
    ];
    let mut headers = Vec::from(dropped.map(|name| (name, "DELETE")));
    headers.extend([("accept", "text/x"), ("accept-encoding", "gzip")]);
    let reply = served
        .sidecar
        .agent
        .http("POST", "/api/hub/repos/acme/web/issues?a=%2F..", &headers, "text")
        .await;
    assert_eq!(reply.json, json!({ "login": "mock" }));
    let [seen] = &served.mock.seen()[..] else { panic!("not one request") };
    assert_eq!((&*seen.target, &*seen.body), ("/repos/acme/web/issues?a=%2F..", &b"text"[..]));
    assert_eq!(
        ["authorization", "host", "accept", "accept-encoding"].map(|name| seen.header(name)),
        [
            &format!("Bearer {GITHUB_TOKEN}"),
            &format!("127.0.0.1:{}", served.port),
            "text/x",
            "identity"
        ]
    );
    assert!(dropped.iter().all(|name| !seen.headers.contains_key(*name)), "{seen:?}");
    assert_eq!(served.audited("hub", &["action", "decision"]), ["request allow"]);
    assert!(!served.world.read("audit.jsonl").contains("acme"));
}

#[tokio::test]
async fn it_takes_the_token_in_three_ways_and_nothing_else() {
    let served = Served::allowing("['GET /**']").await;
    let (agent, basic) = (&served.sidecar.agent, served.basic());
    for (header, expected) in [
        (("authorization", &*format!("token {}", agent.token)), 200),
        (("authorization", &basic), 200),
        (("x-api-key", &agent.token), 200),
        (("x-api-key", GITHUB_TOKEN), 401),
        (("x-api-key", "keystile-placeholder-00"), 401),
        (("cookie", &agent.token), 401),
    ] {
        let reply =
            request(&agent.address, "GET", "/api/hub/user", &[("host", "localhost"), header], "")
                .await;
        assert_eq!(
            (reply.status, served.mock.take().len()),
            (expected, usize::from(expected == 200)),
            "{}",
            header.0
        );
    }
    assert_eq!(
        agent.http("GET", "/api/hub/user", &[("origin", "https://page.example")], "").await.status,
        403
    );
    assert_eq!(agent.http("GET", "/api/other/user", &[], "").await.refusal(), (404, "not_found"));
    assert_eq!(served.mock.take(), [""; 0]);
}

#[tokio::test]
async fn a_refusal_names_the_missing_rule_and_nothing_is_sent() {
    let rules = allow("hub", "requests = ['* /repos/**']")
        + &deny("hub", "name = 'keys'\nrequests = ['GET /repos/*/keys/**']");
    let served = Served::with(&rules).await;
    for (method, path, saying) in [
        ("DELETE", "/user", r#"target = "hub", requests = ["DELETE /user"]"#),
        ("GET", "/repos/a/keys", "`keys` denies"),
        ("HEAD", "/repos/a/keys", ""),
        ("GET", "/repos/a/KEYS/", "`keys` denies"),
        ("GET", "/repos/a%2fkeys", "`keys` denies"),
        ("TRACE", "/repos/a", "always refused"),
        ("POST", "/repos/a.git/GIT-receive-pack", "git's routes"),
    ] {
        let reply = served.sidecar.agent.http(method, &format!("/api/hub{path}"), &[], "").await;
        assert!(
            reply.status == 403 && reply.text.replace('\\', "").contains(saying),
            "{path}: {reply:?}"
        );
    }
    let with_token = format!("/api/hub/repos/a?q={}", served.sidecar.agent.token);
    assert_eq!(
        served.sidecar.agent.http("GET", &with_token, &[], "").await.refusal().1,
        "secret_in_content"
    );
    assert_eq!(served.mock.connections(), 0);
    assert_eq!(
        served.sidecar.metric(r#"decisions_total{decision="deny",target="hub"}"#).await,
        Some(8.0)
    );
}

#[tokio::test]
async fn bad_or_ambiguous_http_gets_a_400_and_nothing_is_sent() {
    let served = Served::allowing("['* /**']").await;
    for path in [
        "/a/../b",
        "/a/%2e%2E/b",
        "/a//b",
        "/a/..;/b",
        "/a%5Cb",
        "/%252e",
        "/a%00",
        "/a%zz",
        "/a?_method=DELETE",
    ] {
        assert_eq!(served.status_of("GET", path, "\n").await, 400, "{path}");
    }
    for rest in [
        "Content-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n",
        "Transfer-Encoding: chunked\nContent-Length: 5\n\n0\n\n",
        "Content-Length: 1\nContent-Length: 2\n\nab",
        "Content-Length: +1\n\na",
        "Transfer-Encoding: gzip, chunked\n\n0\n\n",
        "Transfer-Encoding: chunked\nTransfer-Encoding: chunked\n\n0\n\n",
        "Transfer-Encoding : chunked\n\n0\n\n",
        "X-Folded: a\n b\n\n",
        "Upgrade: websocket\nContent-Length: 1\n\na",
    ] {
        assert_eq!(served.status_of("POST", "/a", rest).await, 400, "{rest}");
    }
    assert_eq!(served.status_of("delete", "/a", "\n").await, 400);
    let both =
        "Authorization: Bearer TOKEN\nTransfer-Encoding: chunked\nContent-Length: 5\n\n0\n\n";
    let after_blank_lines = format!("\n\nPOST /api/hub/a HTTP/1.1\nHost: localhost\n{both}");
    assert_eq!(status(&read_until(&mut served.begin(&after_blank_lines).await, "\r\n").await), 400);
    assert_eq!(served.mock.connections(), 0);
}

#[tokio::test]
async fn an_escaped_slash_passes_when_both_readings_are_allowed() {
    let served = Served::allowing("['GET /@acme%2F*', 'GET /one/*', 'GET /all/**']").await;
    for (path, expected) in
        [("/@acme%2fweb", 200), ("/all/a%2Fb", 200), ("/one/a%2Fb", 403), ("/all%2Fa", 403)]
    {
        assert_eq!(served.status_of("GET", path, "\n").await, expected, "{path}");
    }
    assert_eq!(served.mock.take(), ["GET /@acme%2fweb", "GET /all/a%2Fb"]);
}

#[tokio::test]
async fn no_reply_holds_the_credential_and_no_redirect_is_followed() {
    let served = Served::allowing("['GET /**']").await;
    let get =
        async |name| served.sidecar.agent.http("GET", &format!("/api/hub/{name}"), &[], "").await;
    let echo = get("echo").await;
    assert_eq!([&echo.text, echo.headers["x-echo"].to_str().unwrap()], [&starred(); 2]);
    assert!(!echo.headers.contains_key("set-cookie"));
    let dripped = get("drip").await.text;
    assert!(dripped.len() == starred().len() && dripped.ends_with(&starred()[10..]), "{dripped}");
    assert_eq!(get("encoded").await.refusal(), (502, "upstream_failed"));
    assert_eq!(get("part").await.refusal(), (502, "upstream_failed"));
    assert_eq!(get("redirect").await.status, 302);
    assert_eq!(served.mock.take().len(), 5);
}

#[tokio::test]
async fn an_event_arrives_before_the_next_is_written() {
    let served = Served::allowing("['GET /**']").await;
    let mut stream = served.begin_call("GET", "/events", "\n").await;
    assert!(read_until(&mut stream, "first\n\n").await.ends_with("data: first\n\n"));
    served.mock.go_on.notify_one();
    assert!(read_all(stream).await.ends_with("data: second\n\n\r\n0\r\n\r\n"));
}

#[tokio::test]
async fn a_stream_ends_with_its_rule() {
    let served = Served::allowing("['GET /**']").await;
    let mut stream = served.begin_call("GET", "/events", "\n").await;
    read_until(&mut stream, "first\n\n").await;
    served.world.edit_policy("GET /**", "GET /user");
    assert_eq!(served.sidecar.reload().await, "applied");
    served.mock.go_on.notify_one();
    assert_eq!(read_all(stream).await, "\r\n");
}

#[tokio::test]
async fn large_bodies_pass_unchanged_on_one_connection() {
    let served = Served::allowing("['PUT /mirror']").await;
    let body = String::from_iter((0..1_000_000).map(|number| format!("{number} ghp_ ")));
    for _ in 0..2 {
        assert!(served.sidecar.agent.http("PUT", "/api/hub/mirror", &[], &body).await.text == body);
    }
    assert_eq!(served.mock.connections(), 1);
}

#[tokio::test]
async fn only_an_allowed_upload_is_told_to_continue() {
    let served = Served::allowing("['PUT /mirror']").await;
    let rest = "Expect: 100-continue\nContent-Length: 4\n\n";
    assert_eq!(served.status_of("PUT", "/other", rest).await, 403);
    let mut stream = served.begin_call("PUT", "/mirror", rest).await;
    assert_eq!(status(&read_until(&mut stream, "\r\n\r\n").await), 100);
    stream.write_all(b"body").await.unwrap();
    assert!(read_all(stream).await.ends_with("\r\n\r\nbody"));
    assert_eq!(served.mock.take(), ["PUT /mirror"]);
}

#[tokio::test]
async fn a_websocket_passes_both_ways_redacted_and_ends_with_its_session() {
    let served = Served::allowing("['GET /socket']").await;
    let agent = &served.sidecar.agent;
    let mut request = "ws://localhost/api/hub/socket".into_client_request().unwrap();
    request.headers_mut().insert("x-api-key", agent.token.parse().unwrap());
    request.headers_mut().insert("sec-websocket-extensions", "permessage-deflate".parse().unwrap());
    let (mut socket, _) =
        tokio_tungstenite::client_async(request, served.begin("").await).await.unwrap();
    assert_eq!(in_time(socket.next()).await.unwrap().unwrap(), Message::text(starred()));
    let long = |middle: &str| Message::text(format!("{}{middle}é", "é".repeat(32_760)));
    socket.send(long(&format!("Bearer {GITHUB_TOKEN}"))).await.unwrap();
    assert!(in_time(socket.next()).await.unwrap().unwrap() == long(&starred()));
    assert_eq!(served.mock.seen()[0].header("sec-websocket-extensions"), "");

    let id = agent.session().await.json["id"].as_str().unwrap().to_owned();
    finish(&mut served.world.keystile(&["session", "revoke", &id])).await.success();
    assert!(!matches!(in_time(socket.next()).await, Some(Ok(_))));
}

#[tokio::test]
async fn a_rate_and_a_timeout_hold() {
    let served = Served::with(&format!(
        "timeout = '200ms'\n{}",
        allow("hub", "requests = ['GET /**']\nrate = '1/h'")
    ))
    .await;
    let get = async || served.sidecar.agent.http("GET", "/api/hub/silence", &[], "").await;
    assert_eq!(get().await.refusal(), (504, "upstream_timeout"));
    assert_eq!(get().await.refusal(), (429, "rate_limited"));
    assert!(served.mock.take().len() <= 1);
}

#[tokio::test]
async fn an_upload_that_is_under_way_ends_with_its_session() {
    let served = Served::allowing("['PUT /mirror']").await;
    let mut stream = served.begin_call("PUT", "/mirror", "Content-Length: 9\n\nearly").await;
    crate::support::eventually("it has begun", async || !served.mock.seen().is_empty()).await;
    served.sidecar.agent.http("DELETE", "/v1/session", &[], "").await;
    let _ = stream.write_all(b"late").await;
    assert!(!read_all(stream).await.contains("late"));
    assert_eq!(served.mock.seen()[0].body, b"");
}

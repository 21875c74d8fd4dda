//! `ask` rules for requests, hosts and refs.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::git::{forge, pushes, shell};
use super::{Served, allow};

fn ask(target: &str, keys: &str) -> String {
    allow(target, keys).replacen("allow", "ask", 1)
}

#[tokio::test]
async fn a_request_is_bound_by_its_query_headers_and_body() {
    let rules = allow("hub", "requests = ['* /**']") + &ask("hub", "requests = ['POST /**']");
    let served = Served::with(&(rules + "[approvals]\nhold = '1ms'")).await;
    let post = async |query: &str, accept, body| {
        served
            .sidecar
            .agent
            .http("POST", &format!("/api/hub/mirror?{query}"), &[("accept", accept)], body)
            .await
    };
    assert_eq!(post("a", "text/a", "pay 1").await.refusal(), (409, "approval_pending"));
    let question = served.world.question().await;
    let headers = json!({ "accept": ["text/a"], "content-type": ["application/json"] });
    let body =
        json!({ "bytes": 5, "sha256": hex::encode(Sha256::digest("pay 1")), "text": "pay 1" });
    assert_eq!(
        question["arguments"],
        json!({ "method": "POST", "path": "/mirror?a", "headers": headers, "body": body })
    );
    served.world.answer("approve", &question).await.success();
    for (query, accept, body) in
        [("b", "text/a", "pay 1"), ("a", "text/b", "pay 1"), ("a", "text/a", "pay 9")]
    {
        assert_eq!(post(query, accept, body).await.status, 409);
    }
    assert_eq!(served.status_of("POST", "/mirror", "Content-Length: 9999999\n\n").await, 413);
    assert_eq!(served.mock.connections(), 0);
    assert_eq!(post("a", "text/a", "pay 1").await.text, "pay 1");
    assert_eq!(post("a", "text/a", "pay 1").await.status, 409);
    assert_eq!(served.mock.take(), ["POST /mirror?a"]);
}

#[tokio::test]
async fn a_body_that_is_not_text_is_shown_all_the_same() {
    let rules = allow("hub", "requests = ['* /**']") + &ask("hub", "requests = ['POST /**']");
    let served = Served::with(&(rules + "[approvals]\nhold = '1ms'")).await;
    let mut stream = served.begin_call("POST", "/mirror", "Content-Length: 6\n\n").await;
    tokio::io::AsyncWriteExt::write_all(&mut stream, b"pay 9\xff").await.unwrap();
    assert_eq!(served.world.question().await["arguments"]["body"]["escaped"], r"pay 9\xff");
    assert_eq!(served.mock.connections(), 0);
}

#[tokio::test]
async fn an_approval_opens_one_connection_to_a_host() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let to = listener.local_addr().unwrap();
    let rules = allow("network", &format!("hosts = ['{to}']")) + &ask("network", "");
    let served = Served::with(&format!("[network]\n{rules}[approvals]\nhold = '1ms'")).await;
    let connect = async || served.connect(&to.to_string()).await.0;
    assert_eq!(connect().await, 409);
    let question = served.world.question().await;
    assert_eq!(question["arguments"], json!({ "host": "127.0.0.1", "port": to.port() }));
    served.world.answer("approve", &question).await.success();
    assert_eq!([connect().await, connect().await], [200, 409]);
    let listener = listener.into_std().unwrap();
    assert_eq!([listener.accept().is_ok(), listener.accept().is_ok()], [true, false]);
}

#[tokio::test]
#[ignore = "needs git"]
async fn git_push_waits_for_one_question_about_its_refs_and_is_told_of_a_rejection() {
    let served = forge(
        &(allow("hub", "repos = ['*']\ngit = ['fetch', 'push']")
            + &ask("hub", "repos = ['acme/*']")),
    )
    .await;
    let commit = "git clone -q $HUB/acme/web; cd web; head -c 9000000 /dev/urandom >large; git add .; git commit -qm large; git rev-parse HEAD";
    let new = shell(&served, commit).await.success();
    for (verb, branch) in [("reject", "other"), ("approve", "main")] {
        let owner = async {
            let question = served.world.question().await;
            let first = &question["arguments"]["refs"][0];
            assert_eq!(
                json!([question["action"], first["ref"], first["new"]]),
                json!(["push", format!("refs/heads/{branch}"), new.trim()])
            );
            assert_eq!(pushes(&served), 0);
            served.world.answer(verb, &question).await.success();
        };
        let push = format!("git -C web push origin HEAD:refs/heads/{branch}");
        let (ended, ()) = tokio::join!(shell(&served, &push), owner);
        assert_eq!(
            ended.stderr.contains("keystile: A person rejected"),
            verb == "reject",
            "{ended:?}"
        );
    }
    assert_eq!(served.mock.refs_of("acme/web"), "main large");
    assert_eq!(served.world.audit().iter().filter(|line| line["decision"] == "ask").count(), 2);
}

//! The proxy under `serve`, before hosts on loopback.

use std::sync::Arc;

use keystile::os::net::Stream;
use keystile::protocol::tls::Trust;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::mock::Mock;
use super::{GITHUB_TOKEN, Served, allow, read_all, read_until, status};
use crate::support::{World, finish, tls};

struct Proxied {
    served: Served,
    /// An allowed host that speaks TLS as `localhost`.
    port: u16,
    /// The same in plain HTTP.
    plain: u16,
}

/// The API `safe` is the mock too, as api.example.
async fn proxied() -> Proxied {
    let world = World::new().await;
    let (mock, (acceptor, root)) =
        (Mock::new(&world), tls::issue_under_root("localhost api.example"));
    let mut ports = Vec::new();
    for tls in [Some(acceptor), None] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        ports.push(listener.local_addr().unwrap().port());
        mock.serve(listener, tls);
    }
    let [port, plain] = ports[..] else { panic!() };
    world.write("root.pem", root);
    world.write("safe.token", GITHUB_TOKEN);
    world.append_to_policy(&format!(
        "[network]\nca_file = 'bundle.pem'\n[apis.safe]\nurl = 'https://api.example/v1'\nconnect_to = '127.0.0.1:{port}'\nca = 'root.pem'
        basic = {{ user = 'me', password = {{ file = 'safe.token' }} }}\n{}{}",
        allow("safe", "requests = ['GET /**']"),
        allow("network", &format!("hosts = ['localhost:{port}', 'localhost:{plain}', 'api.example']")),
    ));
    Proxied {
        served: Served { sidecar: world.serve().await, world, mock: Arc::clone(&mock), port },
        port,
        plain,
    }
}

impl Served {
    pub async fn connect(&self, to: &str) -> (u16, Stream) {
        let mut stream = self
            .begin(&format!("CONNECT {to} HTTP/1.1\nHost: {to}\nProxy-Authorization: BASIC\n\n"))
            .await;
        (status(&read_until(&mut stream, "\r\n\r\n").await), stream)
    }

    async fn secure(&self, to: &str, name: &str, roots: &str) -> std::io::Result<Stream> {
        let (status, stream) = self.connect(to).await;
        assert_eq!(status, 200);
        Trust::with_file(&self.world.path(roots)).unwrap().secure(stream, name).await
    }
}

async fn get(mut stream: Stream, host: &str, path: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    read_all(stream).await
}

#[tokio::test]
async fn an_allowed_host_is_tunnelled_under_its_own_tls_name_only() {
    let Proxied { served, port, .. } = proxied().await;
    let to = format!("localhost:{port}");
    assert!(served.secure(&to, "api.example", "root.pem").await.is_err());
    let stream = served.secure(&to, "localhost", "root.pem").await.unwrap();
    assert_eq!(status(&get(stream, "localhost", "/a").await), 200);
    assert_eq!(served.mock.take(), ["GET /a"]);
    assert_eq!(
        served.audited("network", &["decision", "host", "port"]),
        ["allow", "deny", "allow"].map(|it| format!("{it} localhost {port}"))
    );
    assert!(served.sidecar.metric(r#"network_bytes_total{direction="in"}"#).await > Some(0.0));
}

#[tokio::test]
async fn nothing_else_is_dialled() {
    let Proxied { served, port, .. } = proxied().await;
    for (to, expected) in [
        (format!("127.0.0.1:{port}"), 403),
        (format!("[::ffff:127.0.0.1]:{port}"), 403),
        (format!("user@localhost:{port}"), 400),
        ("localhost".into(), 400),
    ] {
        assert_eq!(served.connect(&to).await.0, expected, "{to}");
    }
    let mut stream =
        served.begin(&format!("CONNECT localhost:{port} HTTP/1.1\nHost: localhost\n\n")).await;
    let challenge = read_until(&mut stream, "\r\n\r\n").await;
    assert!(
        status(&challenge) == 407 && challenge.contains("proxy-authenticate: Basic"),
        "{challenge}"
    );
    assert_eq!(served.mock.connections(), 0);
}

#[tokio::test]
async fn no_rule_opens_our_own_listeners() {
    let Proxied { served, .. } = proxied().await;
    let admin = served.sidecar.admin.to_string();
    served.world.append_to_policy(&allow("network", &format!("hosts = ['{admin}']")));
    assert_eq!(served.sidecar.reload().await, "applied");
    let (status, mut stream) = served.connect(&admin).await;
    assert!(status == 403 && read_until(&mut stream, "}").await.contains("own listeners"));
}

#[tokio::test]
async fn a_tunnel_ends_with_its_rule() {
    let Proxied { served, plain, .. } = proxied().await;
    let (_, stream) = served.connect(&format!("localhost:{plain}")).await;
    served.world.edit_policy(&format!("'localhost:{plain}', "), "");
    assert_eq!(served.sidecar.reload().await, "applied");
    assert_eq!(read_all(stream).await, "");
}

#[tokio::test]
async fn plain_http_passes_with_a_true_host_and_without_the_token() {
    let Proxied { served, plain, .. } = proxied().await;
    for (host, expected) in [("evil.test".to_owned(), 400), (format!("localhost:{plain}"), 200)] {
        let head = format!("Host: {host}\nProxy-Authorization: BASIC\nConnection: close");
        let stream =
            served.begin(&format!("GET http://localhost:{plain}/a?b HTTP/1.1\n{head}\n\n")).await;
        assert_eq!(status(&read_all(stream).await), expected);
    }
    let trace = format!(
        "TRACE http://localhost:{plain}/ HTTP/1.1\nHost: localhost:{plain}\nProxy-Authorization: BASIC\n\n"
    );
    assert_eq!(status(&read_until(&mut served.begin(&trace).await, "\r\n").await), 403);
    let [seen] = &served.mock.seen()[..] else { panic!("not one request") };
    assert_eq!((&*seen.target, seen.header("proxy-authorization")), ("/a?b", ""));
}

#[tokio::test]
async fn an_apis_host_is_opened_and_each_request_is_decided() {
    let Proxied { served, .. } = proxied().await;
    let open = async |roots| served.secure("api.example:443", "api.example", roots).await;
    assert!(open("root.pem").await.is_err(), "it was tunnelled");
    for (host, path, expected) in
        [("evil.test", "/v1/a", 400), ("api.example", "/v2/a", 403), ("api.example", "/v10", 403)]
    {
        assert_eq!(
            status(&get(open("bundle.pem").await.unwrap(), host, path).await),
            expected,
            "{host}{path}"
        );
    }
    assert_eq!(served.mock.connections(), 0);
    let echoed = get(open("bundle.pem").await.unwrap(), "API.example:443", "/v1/echo").await;
    let sent = served.mock.seen()[0].header("authorization").to_owned();
    assert!(
        status(&echoed) == 200
            && sent.starts_with("Basic bWU6Z2hw")
            && !echoed.contains(&sent[16..]),
        "{echoed}"
    );
    assert_eq!(served.sidecar.agent.http("GET", "/api/safe/a", &[], "").await.status, 200);
    assert_eq!(served.mock.take(), ["GET /v1/echo", "GET /v1/a"]);
}

#[tokio::test]
async fn an_api_whose_certificate_is_not_trusted_gets_no_credential() {
    let Proxied { served: Served { world, mock, sidecar, .. }, .. } = proxied().await;
    sidecar.stop().await;
    let report = finish(&mut world.keystile(&["doctor"])).await.stdout;
    assert!(
        report.contains("safe can be reached") && report.contains("there is no network fence"),
        "{report}"
    );
    world.write("root.pem", tls::issue_under_root("api.example").1);
    assert!(finish(&mut world.keystile(&["doctor"])).await.stdout.contains("cannot reach safe"));
    assert_eq!(
        world.serve().await.agent.http("GET", "/api/safe/a", &[], "").await.refusal(),
        (502, "upstream_failed")
    );
    assert_eq!(mock.take(), [""; 0]);
}

#[tokio::test]
async fn without_the_table_there_is_no_proxy() {
    let served = Served::allowing("['*']").await;
    assert_ne!(served.connect(&format!("127.0.0.1:{}", served.port)).await.0, 200);
    assert_eq!(served.mock.connections(), 0);
}

//! curl alone, under us, under nono and under sandbox-runtime, in turns, before a mock in another
//! network namespace. It needs root.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::process::BINARY;
use crate::{namespaces, percentile, server::MIB, tls};

const TURNS: usize = 21;
const TOKEN: &str = "sk-live-7Qm2vXc9Lr4Tz8WbN5hJ3kYd6Fs1Gp0A";
const POLICY: &str = "version = 1\nlog = { level = 'error', audit = 'audit.jsonl' }\nnetwork.fence = 'required'
    agent.writable = ['{cwd}']\napis.api = { url = 'https://api.bench.test', bearer = { env = 'API_TOKEN' } }
    roles.r.allow = [{ target = 'network', hosts = ['host.bench.test'] }, { target = 'api', requests = ['GET /**'] }]";
const CURL: &str = "curl -fsS --fail-early";

/// Each case's name, and curl's words. An empty script's time is taken off the others.
const CASES: [(&str, &str); 4] = [
    ("Start to exit of an empty script", ""),
    ("256 MiB through a tunnel", "https://host.bench.test/256"),
    ("50 new TLS connections", "-H Connection:close https://host.bench.test/0?[1-50]"),
    ("200 calls with a held token", "--oauth2-bearer $API_TOKEN https://api.bench.test/0?[1-200]"),
];

pub async fn compare() {
    let listener =
        namespaces::enter(async || TcpListener::bind("0.0.0.0:443").await.unwrap()).await;
    let (folder, (acceptor, root)) =
        (TempDir::new().unwrap(), tls::issue_under_root("*.bench.test"));
    let hosts = "127.0.0.1 localhost\n192.0.2.10 host.bench.test api.bench.test\n";
    namespaces::replace_in_etc("hosts", hosts, folder.path());
    // Every side has the mock's root as the system's only one.
    namespaces::replace_in_etc("ssl/certs/ca-certificates.crt", &root, folder.path());
    tokio::spawn(serve(listener, acceptor));
    // A thread that this one starts is in its namespaces.
    let (done, is_done) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        measure(folder.path());
        done.send(())
    });
    is_done.await.unwrap();
}

/// Sends as many MiB as the path says. The API's host wants the token.
async fn serve(listener: TcpListener, acceptor: TlsAcceptor) {
    let block = Bytes::from_iter((0..MIB).map(|at| b"Some text, 12.\n"[at % 15]));
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let (block, secured) = (block.clone(), acceptor.accept(stream));
        let answer = service_fn(move |request: Request<Incoming>| {
            let header = |name| request.headers().get(name).map_or("", |it| it.to_str().unwrap());
            let is_known =
                header("host").starts_with("host") || header("authorization").ends_with(TOKEN);
            let count: usize = request.uri().path().trim_matches('/').parse().unwrap();
            let blocks =
                futures_util::stream::iter(vec![Ok::<_, Infallible>(block.clone()); count]);
            let response = Response::builder().status(if is_known { 200 } else { 401 });
            std::future::ready(match count {
                0 => response.body(Body::from("{}")),
                _ => response.header("content-length", count * MIB).body(Body::from_stream(blocks)),
            })
        });
        tokio::spawn(async move {
            let Ok(stream) = secured.await else { return };
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), answer).await;
        });
    }
}

fn measure(folder: &Path) {
    let credential = json!({ "upstream": "https://api.bench.test", "credential_key": "env://API_TOKEN", "env_var": "API_TOKEN" });
    let network = json!({ "allow_domain": ["host.bench.test"], "credentials": ["api"], "custom_credentials": { "api": credential } });
    let files = json!({ "denyRead": [], "allowWrite": ["."], "denyWrite": [] });
    let srt = json!({ "network": { "allowedDomains": ["host.bench.test"], "deniedDomains": [] }, "filesystem": files });
    let nono = json!({ "meta": { "name": "bench" }, "network": network });
    for (name, text) in [
        ("keystile.toml", POLICY.into()),
        ("nono.json", nono.to_string()),
        ("srt.json", srt.to_string()),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    fs::create_dir(folder.join("work")).unwrap();
    let peer =
        |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see .ci/bench"));
    let sides = [
        ("alone", "env".to_owned()),
        ("Keystile", format!("{BINARY} run -c ../keystile.toml --")),
        ("nono", format!("{} run --silent --allow . --profile ../nono.json --", peer("PEER_NONO"))),
        ("sandbox-runtime", format!("{} --settings ../srt.json --", peer("PEER_SRT"))),
    ];
    let mut empty = [0.0; 4];
    for (case, words) in CASES {
        // sandbox-runtime's holding of tokens is experimental.
        let sides = &sides[..if words.contains("TOKEN") { 3 } else { 4 }];
        let mut times = vec![Vec::new(); sides.len()];
        for (side, (_, wrapper)) in (0..TURNS).flat_map(|_| sides.iter().enumerate()) {
            let (mut command, start) = (script(folder, wrapper, words), Instant::now());
            assert!(command.status().unwrap().success(), "{command:?}");
            times[side].push(start.elapsed().as_secs_f64() * 1e3 - empty[side]);
        }
        let medians = Vec::from_iter(times.iter_mut().map(|it| percentile(it, 50)));
        println!("\n{case}");
        for ((name, _), ms) in sides.iter().zip(&medians) {
            println!("  {name}: {ms:.0} ms, {:.2} times alone", ms / medians[0]);
        }
        if words.is_empty() {
            empty.copy_from_slice(&medians);
        }
    }
    for host in ["host", "api"] {
        let [small, large] = [16, 1_024].map(|size| {
            peak_mib(script(folder, &sides[1].1, &format!("https://{host}.bench.test/{size}")))
        });
        println!(
            "\nPeak memory through {host}.bench.test: {small:.1} MiB for 16 MiB, and {large:.1} MiB for 1 GiB"
        );
    }
}

fn script(folder: &Path, wrapper: &str, words: &str) -> Command {
    // curl reads its roots for each connection, so through a tunnel every side gets the same file.
    let roots =
        if words.contains("//host.") { "--cacert /etc/ssl/certs/ca-certificates.crt" } else { "" };
    let text =
        if words.is_empty() { String::new() } else { format!("{CURL} {roots} {words} >/dev/null") };
    fs::write(folder.join("work/script"), text).unwrap();
    let mut words = wrapper.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .args(["sh", "-f", "script"])
        .current_dir(folder.join("work"))
        .stdin(Stdio::null());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command
        .env("HOME", folder)
        .env("API_TOKEN", TOKEN)
        .env("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    command
}

fn peak_mib(mut command: Command) -> f64 {
    let (mut child, mut peak) = (command.spawn().unwrap(), 0.0);
    loop {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let Some(line) = status.lines().find(|line| line.starts_with("VmHWM")) else {
            assert!(child.wait().unwrap().success());
            return peak;
        };
        peak = line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0;
        std::thread::sleep(Duration::from_millis(1));
    }
}

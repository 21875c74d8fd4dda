//! Keystile with its policy on, and other proxies with none, in turns before the same server.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use keystile::domain::Address;
use serde_json::{Value, json};

use crate::client::{Client, call, message_in};
use crate::node::{NodeClient, PEERS};
use crate::percentile;
use crate::process::{Process, Sidecar, free_address, gateway_tables_for, server_command};
use crate::server::MIB;

const ROUNDS: usize = 7;
const TURN: Duration = Duration::from_secs(2);
const PATH: &str = "/srv/project/notes.md";

struct Entrant<'a> {
    name: &'static str,
    process: &'a Process,
    address: &'a Address,
    token: String,
    route: &'static str,
    /// What it puts before the server's names.
    prefix: &'static str,
}

#[derive(Default)]
struct Tally {
    cpu_ms: Vec<f64>,
    latencies_ms: Vec<f64>,
}

fn peer_command(
    variable: &str,
    port: &str,
    [server, flag]: [String; 2],
    folder: &std::path::Path,
) -> Option<Command> {
    if variable.is_empty() {
        let mut pump = Command::new(std::env::current_exe().unwrap());
        pump.args(["--pump", &format!("127.0.0.1:{port}"), &server, &flag]);
        return Some(pump);
    }
    let Ok(program) = std::env::var(variable) else {
        println!("skipped: {variable} is not set; see .ci/bench");
        return None;
    };
    let mut command = Command::new(program);
    match variable {
        "PEER_RUST_PROXY" => {
            let settings = format!(
                "[proxy]\nname = 'p'\nseparator = '/'\nlisten = {{ host = '127.0.0.1', port = {port} }}\n[observability]\nlog_level = 'error'\n\
                [[backends]]\nname = 's'\ntransport = 'stdio'\ncommand = {server:?}\nargs = [{flag:?}]"
            );
            std::fs::write(folder.join("proxy.toml"), settings).unwrap();
            command.arg("--config").arg(folder.join("proxy.toml"))
        }
        "PEER_NODE_PROXY" => command
            .args([
                "--outputTransport",
                "streamableHttp",
                "--stateful",
                "--logLevel",
                "none",
                "--port",
                port,
            ])
            .args([
                "--stdio",
                &format!(
                    "exec '{}' '{}'",
                    server.replace('\'', r"'\''"),
                    flag.replace('\'', r"'\''")
                ),
            ]),
        _ => command.args([
            "--log-level",
            "ERROR",
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--",
            &server,
            &flag,
        ]),
    };
    command.stderr(Stdio::null());
    Some(command)
}

pub async fn compare() {
    println!("\nThe official client and server, in Node:");
    before(["node".into(), format!("{PEERS}/bench-server.mjs")], Some(NodeClient::start())).await;
    println!("\nA client and a server that cost next to nothing:");
    before(server_command(), None).await;
}

async fn before(server: [String; 2], mut node: Option<NodeClient>) {
    let sidecar = Sidecar::start(&gateway_tables_for(&server)).await;
    let mut peers = Vec::new();
    for (name, variable, route, prefix) in [
        ("The pump", "", "/", ""),
        ("mcp-proxy (Rust)", "PEER_RUST_PROXY", "/", "s/"),
        ("supergateway", "PEER_NODE_PROXY", "/mcp", ""),
        ("mcp-proxy (PyPI)", "PEER_PYTHON_PROXY", "/mcp", ""),
    ] {
        let address = free_address();
        let port = address.to_string().rsplit(':').next().unwrap().to_owned();
        if let Some(mut command) =
            peer_command(variable, &port, server.clone(), sidecar.folder.path())
        {
            peers.push((
                name,
                Process::start(&mut command, &address).await,
                address,
                route,
                prefix,
            ));
        }
    }
    let all = peers
        .iter()
        .map(|(name, process, address, route, prefix)| (*name, process, address, *route, *prefix));
    let all: Vec<_> = [("Keystile", &sidecar.process, &sidecar.agent, "/mcp/s", "")]
        .into_iter()
        .chain(all)
        .collect();
    for (title, method) in
        [("Small tools/call", "tools/call"), ("1 MiB resources/read", "resources/read")]
    {
        let mut tallies: Vec<Tally> = all.iter().map(|_| Tally::default()).collect();
        for round in 0..=ROUNDS {
            for (&(name, process, address, route, prefix), tally) in all.iter().zip(&mut tallies) {
                let entrant =
                    Entrant { name, process, address, token: sidecar.token(), route, prefix };
                match &mut node {
                    Some(node) => entrant.take_turn_with(node, method, tally).await,
                    None => entrant.take_turn(method, tally).await,
                }
                // The first only warms it up.
                if round == 0 {
                    *tally = Tally::default();
                }
            }
        }
        println!(
            "\n| {title} | CPU, ms | Ours, times this | p50, ms | p99, ms | Peak memory, MiB |\n|---|---|---|---|---|---|"
        );
        let ours = percentile(&mut tallies[0].cpu_ms, 50);
        for ((name, process, ..), tally) in all.iter().zip(&mut tallies) {
            let (cpu, memory) = (percentile(&mut tally.cpu_ms, 50), process.memory_mib("VmHWM"));
            let [p50, p99] = [50, 99].map(|percent| percentile(&mut tally.latencies_ms, percent));
            println!(
                "| {name} | {cpu:.3} | {:.2} | {p50:.3} | {p99:.3} | {memory:.0} |",
                ours / cpu
            );
        }
    }
}

impl Entrant<'_> {
    fn params(&self, method: &str) -> Value {
        match method {
            "tools/call" => call(&format!("{}echo", self.prefix), json!({ "path": PATH })),
            _ => json!({ "uri": format!("{}blob://size/{MIB}", self.prefix) }),
        }
    }

    fn check(&self, result: &Value) {
        let contents = &result["contents"][0];
        let size = contents["blob"].as_str().or(contents["text"].as_str()).map(str::len);
        assert!(
            result["content"][0]["text"] == PATH || size == Some(MIB),
            "{} answered {:.300}",
            self.name,
            result.to_string()
        );
    }

    async fn take_turn_with(self, node: &mut NodeClient, method: &str, tally: &mut Tally) {
        let url = self.address.to_url() + self.route;
        let turn = json!({ "url": url, "token": self.token, "method": method, "params": self.params(method), "seconds": TURN.as_secs() });
        self.check(&node.ask(&turn).await);
        let cpu_before = self.process.cpu_ms();
        let latencies: Vec<f64> = serde_json::from_value(node.ask(&Value::Null).await).unwrap();
        tally.cpu_ms.push((self.process.cpu_ms() - cpu_before) / latencies.len() as f64);
        tally.latencies_ms.extend(latencies);
        node.tell(&Value::Null).await;
    }

    async fn take_turn(self, method: &str, tally: &mut Tally) {
        let mut client = Client::connect(self.address, &self.token).await.unwrap();
        client.greet(self.route).await;
        let params = self.params(method);
        let first = client.request(self.route, method, &params).await;
        self.check(&message_in(&first)["result"]);

        let (start, cpu_before, mut calls) = (Instant::now(), self.process.cpu_ms(), 0.0);
        while start.elapsed() < TURN {
            let sent = Instant::now();
            let answer = client.request(self.route, method, &params).await;
            tally.latencies_ms.push(sent.elapsed().as_secs_f64() * 1e3);
            // Only the ids differ.
            assert!(answer.len().abs_diff(first.len()) < 16, "{} answered {answer:?}", self.name);
            calls += 1.0;
        }
        tally.cpu_ms.push((self.process.cpu_ms() - cpu_before) / calls);
        let _ = client.send("DELETE", self.route, String::new()).await;
    }
}

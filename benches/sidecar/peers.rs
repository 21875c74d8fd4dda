//! Keystile with its policy on, and other proxies with none, in turns before the same server.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::client::{Client, call, message_in};
use crate::percentile;
use crate::process::{Process, Sidecar, free_address, gateway_tables, server_command};
use crate::server::MIB;

const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_secs(2);
const PATH: &str = "/srv/project/notes.md";

struct Entrant<'a> {
    name: &'static str,
    process: &'a Process,
    client: Client,
    route: &'static str,
    /// What it puts before the server's names.
    prefix: &'static str,
}

#[derive(Default)]
struct Tally {
    cpu_ms: Vec<f64>,
    latencies_ms: Vec<f64>,
}

fn peer_command(variable: &str, port: &str, folder: &std::path::Path) -> Option<Command> {
    let Ok(program) = std::env::var(variable) else {
        println!("skipped: {variable} is not set; see .ci/bench");
        return None;
    };
    let (mut command, [server, flag]) = (Command::new(program), server_command());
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
            .args(["--stdio", &format!("exec '{}' {flag}", server.replace('\'', r"'\''"))]),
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
    let sidecar = Sidecar::start(&gateway_tables()).await;
    let mut peers = Vec::new();
    for (name, variable, route, prefix) in [
        ("mcp-proxy (Rust)", "PEER_RUST_PROXY", "/", "s/"),
        ("supergateway", "PEER_NODE_PROXY", "/mcp", ""),
        ("mcp-proxy (PyPI)", "PEER_PYTHON_PROXY", "/mcp", ""),
    ] {
        let address = free_address();
        let port = address.to_string().rsplit(':').next().unwrap().to_owned();
        if let Some(mut command) = peer_command(variable, &port, sidecar.folder.path()) {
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
                let client = Client::connect(address, &sidecar.token()).await.unwrap();
                Entrant { name, process, client, route, prefix }.take_turn(method, tally).await;
                // The first only warms it up.
                if round == 0 {
                    *tally = Tally::default();
                }
            }
        }
        println!(
            "\n| {title} | CPU, ms | Times ours | p50, ms | p99, ms | Peak memory, MiB |\n|---|---|---|---|---|---|"
        );
        let ours = percentile(&mut tallies[0].cpu_ms, 50);
        for ((name, process, ..), tally) in all.iter().zip(&mut tallies) {
            let (cpu, memory) = (percentile(&mut tally.cpu_ms, 50), process.memory_mib("VmHWM"));
            let [p50, p99] = [50, 99].map(|percent| percentile(&mut tally.latencies_ms, percent));
            println!(
                "| {name} | {cpu:.3} | {:.1} | {p50:.3} | {p99:.3} | {memory:.0} |",
                cpu / ours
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

    async fn take_turn(mut self, method: &str, tally: &mut Tally) {
        self.client.greet(self.route).await;
        let params = self.params(method);
        let first = self.client.request(self.route, method, &params).await;
        let result = &message_in(&first)["result"];
        let is_right = result["content"][0]["text"] == PATH
            || result["contents"][0]["blob"].as_str().map(str::len) == Some(MIB);
        assert!(is_right, "{} answered {:.300}", self.name, String::from_utf8_lossy(&first));

        let (start, cpu_before, mut calls) = (Instant::now(), self.process.cpu_ms(), 0.0);
        while start.elapsed() < TURN {
            let sent = Instant::now();
            let answer = self.client.request(self.route, method, &params).await;
            tally.latencies_ms.push(sent.elapsed().as_secs_f64() * 1e3);
            // Only the ids differ.
            assert!(answer.len().abs_diff(first.len()) < 16, "{} answered {answer:?}", self.name);
            calls += 1.0;
        }
        tally.cpu_ms.push((self.process.cpu_ms() - cpu_before) / calls);
        let _ = self.client.send("DELETE", self.route, String::new()).await;
    }
}

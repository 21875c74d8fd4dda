//! A program under measurement, and what `/proc` says of it. Its children are not counted.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keystile::app::admin_client;
use keystile::domain::Address;
use keystile::os::net::connect;
use nostr::key::Keys;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::client::Client;

pub const BINARY: &str = env!("CARGO_BIN_EXE_keystile");
pub const CHANNEL: &str = "3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11";

pub struct Process(Child);

impl Process {
    /// Returns once it listens there.
    pub async fn start(command: &mut Command, address: &Address) -> Self {
        Self::try_start(command, address).await.unwrap_or_else(|| panic!("{command:?} has exited"))
    }

    /// Returns `None` if it exits before it listens.
    async fn try_start(command: &mut Command, address: &Address) -> Option<Self> {
        let process = Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
        let listens = async {
            while connect(address).await.is_err() {
                if process.has_exited() {
                    return None;
                }
                sleep(Duration::from_millis(1)).await;
            }
            Some(())
        };
        timeout(Duration::from_secs(60), listens)
            .await
            .unwrap_or_else(|_| panic!("{command:?} does not listen"))?;
        Some(process)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.0.id())).unwrap()
    }

    pub fn has_exited(&self) -> bool {
        self.read("stat").contains(") Z ")
    }

    /// User and system time, of all threads, those that have ended included.
    pub fn cpu_ms(&self) -> f64 {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.0.id() as i32));
        Duration::from(clock.unwrap().now().unwrap()).as_secs_f64() * 1e3
    }

    /// `VmRSS` for now, and `VmHWM` for the most so far.
    pub fn memory_mib(&self, name: &str) -> f64 {
        let status = self.read("status");
        let line = status.lines().find(|line| line.starts_with(name));
        line.map_or(0.0, |line| {
            line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
        })
    }

    /// It needs root, since Keystile is not dumpable.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap().count()
    }

    pub fn children(&self) -> Vec<i32> {
        self.read(&format!("task/{}/children", self.0.id()))
            .split_whitespace()
            .map(|id| id.parse().unwrap())
            .collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        self.0.wait().unwrap();
    }
}

/// Lowers this thread's priority, so that a wait is the sidecar's and not that for a core.
pub fn yield_the_cores() {
    rustix::process::setpriority_process(None, 10).unwrap();
}

pub fn free_address() -> Address {
    Address::Tcp(TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

pub fn server_command() -> [String; 2] {
    [std::env::current_exe().unwrap().display().to_string(), "--serve".into()]
}

/// The rules and the server `s` of every run. Audit and metrics are on.
pub fn gateway_tables() -> String {
    gateway_tables_for(&server_command())
}

pub fn gateway_tables_for(server: &[String]) -> String {
    format!(
        "[servers.s]\ncommand = {}\ninstance = 'shared'\n\
        [[roles.r.allow]]\ntarget = 's'\ntools = ['echo']\nargs.path.under = '/srv/project'\n\
        [[roles.r.allow]]\ntarget = 's'\nresources = ['blob://size/{{n:int}}']\n",
        json!(server)
    )
}

pub fn buzz_tables(relay: &str, owner: &Keys) -> String {
    format!(
        "[identity]\nkey.file = 'agent.key'\nowner = '{}'\n[buzz]\nrelay = '{relay}'\n[activity]\n\
        [[roles.r.allow]]\ntarget = 'buzz'\ntools = ['send_message']\nchannels = ['{CHANNEL}']\n\
        [[roles.r.allow]]\ntarget = 'activity'\nchannels = ['{CHANNEL}']\n",
        owner.public_key()
    )
}

/// Returns text with the shape and size of a 4096-bit RSA key.
fn pem() -> String {
    let line = |number: u8| STANDARD.encode(&Sha512::digest([number])[..48]) + "\n";
    format!(
        "-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----\n",
        (0..50).map(line).collect::<String>()
    )
}

pub struct Sidecar {
    pub process: Process,
    pub agent: Address,
    pub admin: Address,
    pub folder: TempDir,
    pub start_ms: f64,
}

impl Sidecar {
    pub async fn start(tables: &str) -> Self {
        Self::start_binary(BINARY, tables).await
    }

    /// The tables may name the files `agent.key`, `server.secret` and `server.pem`.
    pub async fn start_binary(binary: &str, tables: &str) -> Self {
        // A port that was free a moment ago may have been taken since.
        match Self::try_start(binary, tables).await {
            Ok(sidecar) => sidecar,
            Err(log) => {
                eprintln!("starting again after: {log}");
                Self::try_start(binary, tables).await.unwrap_or_else(|log| panic!("{log}"))
            }
        }
    }

    /// The error is the log of a sidecar that exited.
    async fn try_start(binary: &str, tables: &str) -> Result<Self, String> {
        let (folder, agent, admin) = (TempDir::new().unwrap(), free_address(), free_address());
        let policy = format!(
            "version = 1\nlisten = {{ agent = '{agent}', admin = '{admin}', control = 'control' }}\nlog.audit = 'audit.jsonl'\n\
            sessions.agent = {{ role = 'r', token_file = 'token' }}\n{tables}"
        );
        fs::write(folder.path().join("keystile.toml"), policy).unwrap();
        fs::write(folder.path().join("server.secret"), "sk-live-7Qm2vXc9Lr4Tz8WbN5hJ3kYd6Fs1Gp0A")
            .unwrap();
        fs::write(folder.path().join("server.pem"), pem()).unwrap();
        let keystile = |words: &[&str]| {
            let mut command = Command::new(binary);
            command.args(words).current_dir(&folder).env("HOME", folder.path());
            command
        };
        keystile(&["keygen", "agent.key"]).output().unwrap();
        let (log, started) =
            (File::create(folder.path().join("log")).unwrap(), std::time::Instant::now());
        let process = Process::try_start(keystile(&["serve"]).stderr(log), &admin).await;
        let process =
            process.ok_or_else(|| fs::read_to_string(folder.path().join("log")).unwrap())?;
        assert!(admin_client::get(&admin, "/readyz").await.unwrap().is_some());
        Ok(Self { start_ms: started.elapsed().as_secs_f64() * 1e3, process, agent, admin, folder })
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.folder.path().join("token")).unwrap()
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.agent, &self.token()).await.unwrap()
    }

    pub async fn mint(&self, count: usize) -> Vec<String> {
        let mut control =
            Client::connect(&Address::Unix(self.folder.path().join("control")), "").await.unwrap();
        let mut tokens = Vec::new();
        for _ in 0..count {
            let answer: Value = serde_json::from_slice(
                &control.send("POST", "/v1/sessions", "{}".into()).await.unwrap(),
            )
            .unwrap();
            tokens.push(answer["token"].as_str().unwrap().to_owned());
        }
        tokens
    }

    pub async fn metric(&self, series: &str) -> f64 {
        let metrics = admin_client::get(&self.admin, "/metrics").await.unwrap().unwrap();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&format!("keystile_{series} "))?.parse().ok())
            .unwrap()
    }
}

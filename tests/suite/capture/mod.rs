//! The capture relay. With PEER_WINDOWS_KEYSTILE and PEER_WINDOWS_PIPE, as `.ci/wine` sets them,
//! the guest is the Windows build under Wine.

mod guest;
mod host;
mod nat;
mod operating;
mod prepare;
mod relay;
mod transcript;

use std::path::Path;

use keystile::modules::capture::Binding;
use keystile::modules::capture::link::{Secret, Terms};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::actor::{self, Actor, Frame};
use crate::support::actor::{BOUND, FOREIGN};
use crate::support::agent::Agent;
use crate::support::client::Protocol;
use crate::support::mock_server::{MockServer, PIPE};
use crate::support::sidecar::Sidecar;
use crate::support::{World, finish};

pub const VM: &str = "1c5e8a47-b2d0-4963-9f3a-84d7e06b2c19";
const REVISION: &str = "1234567890abcdef1234567890abcdef12345678";

/// Both ends' files, as `capture prepare` writes them but for loopback, and an Actor.
pub struct Relay {
    pub host: World,
    pub guest: World,
    pub mock: MockServer,
}

pub struct Ends {
    pub host: Sidecar,
    pub guest: Sidecar,
}

fn windows_build() -> Option<String> {
    std::env::var("PEER_WINDOWS_KEYSTILE").ok()
}

fn session_uri(capture: &str) -> String {
    format!("lba-capture://session/{capture}")
}

fn batch_uri(capture: &str) -> String {
    session_uri(capture) + "/batch?afterFrame=0&afterSample=0&limit=12"
}

fn frame_uri(capture: &str, sequence: u64, bytes: &[u8]) -> String {
    format!("{}/frame/{sequence}?sha256={}", session_uri(capture), actor::sha256(bytes))
}

/// The code of a JSON-RPC error of ours, having checked that it is not to be retried.
#[track_caller]
fn final_code(answer: &Value) -> &str {
    let error = &answer["error"]["data"]["error"];
    assert_eq!(error["retryable"], false, "{answer}");
    error["code"].as_str().unwrap()
}

/// What VirtualBox would say of the VM, with this forward to the link.
fn report(port: u16) -> String {
    format!(
        "name=\"trial\"\nUUID=\"{VM}\"\nCfgFile=\"/srv/vms/trial.vbox\"\nVMState=\"running\"\nnatnet1=\"nat\"\nnic1=\"nat\"\n\
        Forwarding(0)=\"link,tcp,127.0.0.1,{port},,7452\"\nForwarding(1)=\"winrm,tcp,127.0.0.1,15985,,5985\"\nnic2=\"none\"\n rec_screen0\n"
    )
}

impl Relay {
    pub async fn new() -> Self {
        Self::of(Actor::default(), BOUND).await
    }

    pub async fn of(actor: Actor, capture: &str) -> Self {
        let relay = Self::as_prepared(actor, capture).await;
        relay.guest.edit_policy("0.0.0.0:7452", "127.0.0.1:0");
        relay.guest.edit_policy(r#"["10.0.2.2"]"#, r#"["127.0.0.1"]"#);
        relay
    }

    /// With the addresses of a real VM.
    async fn as_prepared(actor: Actor, capture: &str) -> Self {
        let relay = Self {
            host: World::new().await,
            guest: World::new().await,
            mock: MockServer::new(Protocol::Handshake),
        };
        let Self { host, guest, mock } = &relay;
        mock.with(|script| script.actor = Some(actor));
        let options = format!(
            "capture prepare --out . --extension EXT --vm {VM} --capture {capture} --run run-1 --revision {REVISION} \
            --actor-version 1.4.14 --contract {}",
            "c".repeat(64)
        );
        finish(&mut host.keystile(&options.split(' ').collect::<Vec<_>>())).await.success();
        for (world, end) in [(host, "host"), (guest, "guest")] {
            for name in ["keystile.toml", "binding.json", "link.key"] {
                world.write(name, host.read(&format!("{end}/{name}")));
            }
            world
                .append_to_policy("[log]\nlevel = 'trace'\nformat = 'json'\naudit = 'audit.jsonl'");
        }

        for name in ["EXT/out/mcp/runBenchmarkActorMcpServer.js", "EXT/media/series.json"] {
            std::fs::create_dir_all(guest.path(name).parent().unwrap()).unwrap();
            guest.write(name, "a file");
        }
        let (pipe, place) = match std::env::var("PEER_WINDOWS_PIPE") {
            Ok(pipe) => (format!("Z:{pipe}"), mock.accept_children_on_tcp().await),
            Err(_) => (PIPE.display().to_string(), "mock".into()),
        };
        mock.accept_children(&guest.path("mock"));
        guest.edit_policy(r#""node""#, &format!("{pipe:?}, {place:?}"));
        guest.edit_policy(r#""smbios""#, "{ file = 'vm.uuid' }");
        guest.write("vm.uuid", VM.to_uppercase());
        finish(&mut relay.in_guest(&["pin", "actor", "--revision", REVISION])).await.success();

        host.append_to_policy(&format!(
            "[listen]\nagent = '127.0.0.1:0'\nadmin = '127.0.0.1:0'\ncontrol = 'control'\n\
            [sessions.broker]\nrole = 'broker'\nvars = {{ capture = '{capture}' }}\ntoken_file = 'token'"
        ));
        host.write("VBoxManage", "#!/bin/sh\necho \"$@\" > asked\nexec cat report\n");
        host.set_mode("VBoxManage", 0o700);
        relay
    }

    /// Keystile in the guest's folder.
    pub fn in_guest(&self, arguments: &[&str]) -> Command {
        let mut command = match windows_build() {
            Some(program) => self.guest.command("wine", &[&[program.as_str()], arguments].concat()),
            None => self.guest.keystile(arguments),
        };
        command
            .envs(std::env::vars().filter(|(name, _)| name.starts_with("WINE")))
            .env("HOME", "/home/ann");
        command
    }

    /// With the mock for VBoxManage first in its PATH.
    fn on_host(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = self.host.command(program, arguments);
        command.env(
            "PATH",
            format!("{}:{}", self.host.path("").display(), std::env::var("PATH").unwrap()),
        );
        command
    }

    pub fn allow_everything(&self) {
        for world in [&self.host, &self.guest] {
            world.append_to_policy(
                "[[roles.broker.allow]]\ntarget = 'actor'\ntools = ['*']\nresources = ['*']",
            );
        }
    }

    pub fn with_actor<T>(&self, change: impl FnOnce(&mut Actor) -> T) -> T {
        self.mock.with(|script| change(script.actor.as_mut().unwrap()))
    }

    /// Puts a second frame in the bound capture, and gives its URI.
    pub fn add_frame(&self, bytes: &[u8]) -> String {
        self.with_actor(|actor| actor.runs[0].frames.insert(2, Some(Frame::of(bytes))));
        frame_uri(BOUND, 2, bytes)
    }

    pub fn terms(&self) -> Terms {
        let binding = Binding::read(Path::new(&self.guest.path("binding.json"))).unwrap();
        Terms { secret: Secret::parse(&self.guest.read("link.key")).unwrap(), binding }
    }

    pub async fn start_guest(&self) -> Sidecar {
        Sidecar::start(&self.guest, &mut self.in_guest(&["serve"])).await
    }

    /// `report` is what VBoxManage prints.
    pub async fn start_host(&self, port: u16, report: &str) -> (Sidecar, Agent) {
        self.host.write("report", report);
        let policy = self.host.read("keystile.toml");
        self.host.edit_policy("17452", &port.to_string());
        let host =
            Sidecar::start(&self.host, &mut self.on_host(crate::support::BINARY, &["serve"])).await;
        self.host.write("keystile.toml", policy);
        let broker = Agent { route: "/mcp/actor", ..Agent::of(&host, Protocol::Handshake) };
        (host, broker)
    }

    pub async fn start(&self) -> (Ends, Agent) {
        let guest = self.start_guest().await;
        let (host, broker) = self.start_host(guest.link_port(), &report(guest.link_port())).await;
        (Ends { host, guest }, broker)
    }

    /// The Actor has had nothing but the guest's own greeting and lists.
    #[track_caller]
    pub fn assert_nothing_sent(&self) {
        let ours =
            ["initialize", "notifications/initialized", "tools/list", "resources/templates/list"]
                .map(|m| json!(m));
        let all = self.mock.with(|script| script.received.clone());
        assert_eq!(
            all.iter().find(|one| !ours.contains(&one.json["method"])).map(|one| &one.text),
            None
        );
    }
}

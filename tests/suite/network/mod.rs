//! Tunnels, APIs, git and the fence. Every host here is a mock.

mod acp;
#[cfg(target_os = "linux")]
mod adapters;
#[cfg(target_os = "linux")]
mod agents;
mod api;
mod approvals;
mod changes;
#[cfg(target_os = "linux")]
mod clients;
#[cfg(target_os = "linux")]
mod fence;
mod git;
#[cfg(target_os = "linux")]
mod hostile;
#[cfg(target_os = "linux")]
mod hosts;
#[cfg(target_os = "linux")]
mod machine;
mod mock;
mod model;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod pod;
mod properties;
mod proxy;
mod rules;
mod slow_dials;

use std::sync::Arc;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use keystile::os::net::{Stream, connect};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::sidecar::Sidecar;
use crate::support::{World, in_time};
#[cfg(target_os = "linux")]
pub use machine::Machine;
use mock::Mock;

const GITHUB_TOKEN: &str = "ghp_7Qx2Lm9Vb4Nc8Rt1Yw6Zk3Hd5Jf0Sg7Pa2Ue";

/// `serve`, with the API `hub` at a mock on loopback.
struct Served {
    world: World,
    mock: Arc<Mock>,
    port: u16,
    sidecar: Sidecar,
}

/// Adds the API to the world's policy, with this text after its table. Gives the mock and its port.
async fn add_hub(world: &World, more: &str) -> (Arc<Mock>, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mock, port) = (Mock::new(world), listener.local_addr().unwrap().port());
    mock.serve(listener, None);
    world.write("hub.token", GITHUB_TOKEN);
    world.append_to_policy(&format!(
        "[apis.hub]\nurl = 'http://127.0.0.1:{port}'\nbearer = {{ file = 'hub.token' }}\n{more}"
    ));
    (mock, port)
}

fn allow(target: &str, keys: &str) -> String {
    format!("[[roles.assistant.allow]]\ntarget = '{target}'\n{keys}\n")
}

fn deny(target: &str, keys: &str) -> String {
    allow(target, keys).replacen("allow", "deny", 1)
}

impl Served {
    async fn with(more: &str) -> Self {
        let world = World::new().await;
        let (mock, port) = add_hub(&world, more).await;
        Self { sidecar: world.serve().await, world, mock, port }
    }

    async fn allowing(requests: &str) -> Self {
        Self::with(&allow("hub", &format!("requests = {requests}"))).await
    }

    fn basic(&self) -> String {
        format!("Basic {}", STANDARD.encode(format!("agent:{}", self.sidecar.agent.token)))
    }

    /// Connects, and sends the text with CRLF for each line break and the token for `TOKEN`.
    async fn begin(&self, text: &str) -> Stream {
        let text = text.replace('\n', "\r\n").replace("BASIC", &self.basic());
        let mut stream = connect(&self.sidecar.agent.address).await.unwrap();
        stream
            .write_all(text.replace("TOKEN", &self.sidecar.agent.token).as_bytes())
            .await
            .unwrap();
        stream
    }

    /// The same for a request to the API. `rest` follows its usual headers.
    async fn begin_call(&self, method: &str, path: &str, rest: &str) -> Stream {
        let usual = "Host: localhost\nAuthorization: Bearer TOKEN\nConnection: close";
        self.begin(&format!("{method} /api/hub{path} HTTP/1.1\n{usual}\n{rest}")).await
    }

    async fn status_of(&self, method: &str, path: &str, rest: &str) -> u16 {
        status(&read_until(&mut self.begin_call(method, path, rest).await, "\r\n").await)
    }

    /// The members of each audit line of this target, with spaces between them.
    fn audited(&self, target: &str, members: &[&str]) -> Vec<String> {
        audited(&self.world, target, members)
    }
}

fn audited(world: &World, target: &str, members: &[&str]) -> Vec<String> {
    let lines = world.audit().into_iter().filter(|line| line["target"] == target);
    let shown = |line: serde_json::Value| {
        let present = members.iter().filter_map(|name| line.get(name));
        Vec::from_iter(present.map(|it| it.to_string().replace('"', ""))).join(" ")
    };
    lines.map(shown).collect()
}

#[track_caller]
fn status(response: &str) -> u16 {
    response
        .split(' ')
        .nth(1)
        .and_then(|it| it.parse().ok())
        .unwrap_or_else(|| panic!("{response:?}"))
}

/// Reads up to the end of this text, or of the stream.
async fn read_until(stream: &mut (impl AsyncReadExt + Unpin), end: &str) -> String {
    let mut bytes = Vec::new();
    while let Ok(byte) = in_time(stream.read_u8()).await {
        bytes.push(byte);
        if bytes.ends_with(end.as_bytes()) {
            break;
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

async fn read_all(mut stream: Stream) -> String {
    read_until(&mut stream, "\0").await
}

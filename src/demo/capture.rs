//! The demo of the capture relay: both ends on this machine, with a mock Actor.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use uuid::{Uuid, uuid};

use super::fixture::{Fixture, quoted};
use super::servers::actor_source;
use crate::domain::random;
use crate::modules::capture::Binding;
use crate::os::console::{Result, say};
use crate::os::signals::terminate;

pub const BOUND: Uuid = uuid!("5b1d7c02-94e3-4a68-b7f0-2c8e6d1a3f49");
pub const FOREIGN: Uuid = uuid!("c47a90e1-3d25-4b8f-a613-7e0f5b9d2c84");
const VM: Uuid = uuid!("0e8f4a36-71c9-4d52-9b04-d3a6c2e7f158");

const ROLE: &str = r#"
[[roles.broker.allow]]
target = "actor"
resources = ["*"]
"#;

pub async fn show(fixture: &Fixture) -> Result {
    say("\n11. A broker on a host reads a frame from a VM, over an encrypted link between two")?;
    say("    Keystiles. (Here both are on loopback.) Its rules allow every resource.")?;
    let (actor, program) = (actor_source(), std::env::current_exe()?);
    let revision = actor.revision.clone();
    let binding = Binding::new("demo".into(), VM, BOUND, actor, "0".repeat(64))?;
    let guest = include_str!("guest.toml").replace("THIS_PROGRAM", &quoted(&program));
    fixture.write("binding.json", &json!(binding).to_string())?;
    fixture.write("link.key", &hex::encode(random::<32>()?))?;
    fixture.write("vm.uuid", &VM.to_string())?;
    fixture.write("guest.toml", &(guest + ROLE))?;

    let mut pin = fixture.keystile("guest.toml")?;
    pin.args(["pin", "actor", "--revision", &revision]).stdout(Stdio::null()).status().await?;
    let mut guest = fixture.keystile("guest.toml")?.arg("serve").stderr(Stdio::piped()).spawn()?;
    let mut log = BufReader::new(guest.stderr.take().ok_or("the guest has no log")?).lines();
    let address = loop {
        let line = log.next_line().await?.ok_or("the guest did not start")?;
        let entry: Value = serde_json::from_str(&line).map_err(|_| line)?;
        if entry.get("door").is_some_and(|door| door == "link") {
            break entry.get("address").cloned().unwrap_or_default();
        }
    };
    let host = include_str!("host.toml").replace("GUEST_ADDRESS", &address.to_string());
    fixture.write("host.toml", &(host + ROLE))?;

    let mut host = fixture.keystile("host.toml")?;
    let status =
        host.args(["run", "--"]).arg(program).args(["demo", "--play", "broker"]).status().await?;
    terminate(&mut guest);
    guest.wait().await?;
    status.success().then_some(()).ok_or("the demo's broker did not get what it expected".into())
}

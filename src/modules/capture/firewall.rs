//! The guest's rule in Windows Firewall, as PowerShell reports it.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::process::Command;
use tokio::time::timeout;

use super::guest::GuestEnd;
use crate::server::Finding;

/// It is also the name of the VM's forward.
pub const FIREWALL_RULE: &str = "keystile-capture";

const CHECK: &str = "firewall";
const TIMEOUT: Duration = Duration::from_secs(30);
const REMEDY: &str = "in an elevated PowerShell, remove any such rule, and add the one that `keystile capture prepare` prints";

#[derive(Deserialize)]
struct Firewall {
    is_on: bool,
    rule: Option<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    allows: bool,
    ports: Vec<String>,
    sources: Vec<String>,
}

pub async fn examine(guest: &GuestEnd) -> Finding {
    let port = guest.listen.port();
    let is_allowed = |ip: &String| ip.parse().is_ok_and(|ip| guest.allow_from.contains(&ip));
    let rule = match ask().await {
        Ok(Firewall { is_on: true, rule }) => rule,
        Ok(_) => {
            return Finding::fail(CHECK, "Windows Firewall is off in a profile", "switch it on");
        }
        Err(error) => {
            let remedy = format!("see by hand that only `allow_from` can reach port {port}");
            return Finding::warn(CHECK, format!("cannot ask Windows Firewall: {error}"), remedy);
        }
    };
    let fault = match rule {
        None => "is missing",
        Some(rule) if !rule.allows => "is off, or lets nothing in",
        Some(rule) if rule.ports != [port.to_string()] => "is not for the link's port alone",
        Some(rule) if rule.sources.iter().all(is_allowed) => {
            return Finding::ok(CHECK, format!("its rule opens port {port} to the host alone"));
        }
        Some(_) => "admits an address that is not in `allow_from`",
    };
    Finding::fail(CHECK, format!("the firewall rule {FIREWALL_RULE} {fault}"), REMEDY)
}

async fn ask() -> io::Result<Firewall> {
    let script =
        include_str!("firewall.ps1").replace("RULE", FIREWALL_RULE).replace(['\r', '\n'], " ");
    let mut shell = Command::new("powershell");
    shell.args(["-NoProfile", "-NonInteractive", "-Command", &script]);
    shell.stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(TIMEOUT, shell.output()).await.map_err(|_| io::ErrorKind::TimedOut)??;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| io::Error::other("PowerShell gave no report"))
}

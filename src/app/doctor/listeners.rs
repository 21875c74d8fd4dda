//! The sidecar that is running, or whether one could start: its ports, and the files that it writes.

use std::net::TcpListener;

use crate::app::{admin_client, session_files::SessionFiles};
use crate::domain::Address;
use crate::os::files;
use crate::policy::{Policy, Source};
use crate::server::Finding;

const AS_ITS_USER: &str = "let the sidecar's user write there, and run `doctor` as that user";

/// Also returns whether the sidecar says that it is learning.
pub async fn examine(policy: &Policy, source: &Source) -> (Vec<Finding>, bool) {
    let mut findings = Vec::new();
    for entry in &policy.sessions {
        findings.push(match SessionFiles::check_files(entry) {
            Ok(()) => {
                Finding::ok("session", format!("the files of `{}` can be written", entry.name))
            }
            Err(why) => Finding::fail("session", why, AS_ITS_USER),
        });
    }
    if let Some(path) = &policy.log.audit {
        let shown = path.get_ref().display();
        let cannot = |error| format!("cannot write the audit file {shown}: {error}");
        findings.push(match files::check_appendable(path.get_ref()) {
            Ok(()) => Finding::ok("audit", format!("{shown} can be written")),
            Err(error) => Finding::fail("audit", cannot(error), AS_ITS_USER),
        });
    }
    // Without either, `serve` could give nobody a token, so the policy is for another command.
    if policy.sessions.is_empty() && policy.listen.control.is_none() {
        return (findings, false);
    }
    let metrics = admin_client::get(&policy.listen.admin, "/metrics")
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    findings.push(of_sidecar(policy, source, &metrics));
    (findings, metrics.lines().any(|line| line == "keystile_learning 1"))
}

fn of_sidecar(policy: &Policy, source: &Source, metrics: &str) -> Finding {
    let admin = &policy.listen.admin;
    let has = |series: &str| metrics.lines().any(|line| line.starts_with(series));
    if has("keystile_policy_reload_failed 1") {
        let message = "it refused its last reload, and runs an older policy";
        return Finding::fail("sidecar", message, "read its log, and reload it");
    }
    if has("keystile_build_info") {
        if !has(&format!(r#"keystile_policy_info{{digest="{}"}}"#, source.digest())) {
            let message = format!("the one at {admin} runs another policy than this file");
            let remedy = "reload it; or if it is another agent's, give this one other ports";
            return Finding::fail("sidecar", message, remedy);
        }
        return match has("keystile_restart_required 1") {
            true => {
                Finding::warn("sidecar", "a change to its policy is not in force yet", "restart it")
            }
            false => Finding::ok("sidecar", format!("one is running this policy, at {admin}")),
        };
    }
    let control = policy.listen.control.as_ref().map(|path| Address::Unix(path.get_ref().clone()));
    let addresses = [&policy.listen.agent.0, admin].into_iter().chain(&control);
    for (key, address) in ["agent", "admin", "control"].into_iter().zip(addresses) {
        let (tried, remedy) = match address {
            Address::Tcp(port) => (TcpListener::bind(port).map(drop), "stop what has that port"),
            Address::Unix(path) => (files::check_creatable(path), "let this user write there"),
        };
        if let Err(error) = tried {
            let message = format!("cannot listen at {address}: {error}");
            let remedy = format!("{remedy}, or change `listen.{key}`");
            return Finding::fail("sidecar", message, remedy);
        }
    }
    Finding::ok("sidecar", "none is running, and its ports are free")
}

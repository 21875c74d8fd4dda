//! The sidecar that is running, or whether one could start: its ports, and the files that it writes.

use std::net::TcpListener;

use crate::app::admin_client;
use crate::app::session_files::SessionFiles;
use crate::domain::Address;
use crate::os::files;
use crate::policy::{Policy, Source};
use crate::server::Finding;

const AS_ITS_USER: &str = "let the sidecar's user write there, and run `doctor` as that user";

pub(super) async fn examine(policy: &Policy, source: &Source) -> Vec<Finding> {
    let mut findings = Vec::new();
    for entry in &policy.sessions {
        findings.push(match SessionFiles::check_files(entry) {
            Ok(()) => {
                Finding::ok("session", format_args!("the files of `{}` can be written", entry.name))
            }
            Err(why) => Finding::fail("session", why, AS_ITS_USER),
        });
    }
    if let Some(path) = policy.log.audit.as_ref().map(|path| path.get_ref()) {
        findings.push(match files::check_appendable(path) {
            Ok(()) => Finding::ok("audit", format_args!("{} can be written", path.display())),
            Err(error) => Finding::fail(
                "audit",
                format_args!("cannot write the audit file {}: {error}", path.display()),
                AS_ITS_USER,
            ),
        });
    }
    // Without either, `serve` could give nobody a token, so the policy is for another command.
    if !policy.sessions.is_empty() || policy.listen.control.is_some() {
        findings.push(of_sidecar(policy, source).await);
    }
    findings
}

async fn of_sidecar(policy: &Policy, source: &Source) -> Finding {
    let admin = &policy.listen.admin;
    let metrics = admin_client::get(admin, "/metrics").await.ok().flatten().unwrap_or_default();
    let has = |series: &str| metrics.lines().any(|line| line.starts_with(series));
    if has("keystile_policy_reload_failed 1") {
        return Finding::fail(
            "sidecar",
            "it refused its last reload, and runs an older policy",
            "read its log, and reload it",
        );
    }
    if has("keystile_build_info") {
        return match has(&format!(r#"keystile_policy_info{{digest="{}"}}"#, source.digest())) {
            false => Finding::fail(
                "sidecar",
                format_args!("the one at {admin} runs another policy than this file"),
                "reload it; or if it is another agent's, give this one other ports",
            ),
            true if has("keystile_restart_required 1") => {
                Finding::warn("sidecar", "a change to its policy is not in force yet", "restart it")
            }
            true => Finding::ok("sidecar", format_args!("one is running this policy, at {admin}")),
        };
    }
    let control = policy.listen.control.as_ref().map(|path| Address::Unix(path.get_ref().clone()));
    let listeners = [
        ("agent", Some(&policy.listen.agent.0)),
        ("admin", Some(admin)),
        ("control", control.as_ref()),
    ];
    for (key, address) in listeners.into_iter().filter_map(|(key, address)| Some((key, address?))) {
        let (tried, remedy) = match address {
            Address::Tcp(socket) => {
                (TcpListener::bind(socket).map(drop), "stop what has that port")
            }
            Address::Unix(path) => (files::check_creatable(path), "let this user write there"),
        };
        if let Err(error) = tried {
            return Finding::fail(
                "sidecar",
                format_args!("cannot listen at {address}: {error}"),
                format_args!("{remedy}, or change `listen.{key}`"),
            );
        }
    }
    Finding::ok("sidecar", "none is running, and its ports are free")
}

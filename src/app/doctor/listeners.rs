//! The sidecar that is running, or whether one could start: its ports, and the files that it writes.

use std::net::TcpListener;

use super::Finding;
use crate::app::standing::Standing;
use crate::domain::Address;
use crate::egress::admin;
use crate::os::files;
use crate::policy::Policy;

const AS_ITS_USER: &str = "let the sidecar's user write there, and run `doctor` as that user";

pub(super) async fn examine(policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for entry in &policy.sessions {
        findings.push(match Standing::check_files(entry) {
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
        findings.push(of_sidecar(policy).await);
    }
    findings
}

async fn of_sidecar(policy: &Policy) -> Finding {
    let admin = &policy.listen.admin;
    let metrics = admin::get(admin, "/metrics").await.ok().flatten().unwrap_or_default();
    let has = |series: &str| metrics.lines().any(|line| line.starts_with(series));
    if has("keystile_policy_refused 1") {
        return Finding::fail(
            "sidecar",
            "it refused its last reload, and runs an older policy",
            "read its log, and reload it",
        );
    }
    if has("keystile_restart_required 1") {
        return Finding::warn(
            "sidecar",
            "a change to its policy is not in force yet",
            "restart it",
        );
    }
    if has("keystile_build_info") {
        return Finding::ok("sidecar", format_args!("one is running at {admin}"));
    }
    for (key, address) in [("agent", &policy.listen.agent.0), ("admin", admin)] {
        if let Address::Tcp(socket) = address
            && let Err(error) = TcpListener::bind(socket)
        {
            return Finding::fail(
                "sidecar",
                format_args!("cannot listen at {address}: {error}"),
                format_args!("stop what has that port, or change `listen.{key}`"),
            );
        }
    }
    Finding::ok("sidecar", "none is running, and its ports are free")
}

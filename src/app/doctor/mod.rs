//! Testing a deployment as the sidecar would use it. It posts nothing that people see, and leaves
//! a running sidecar's files alone.

mod finding;
mod firewall;
mod listeners;
mod relay;
mod servers;

use std::path::Path;

use tracing::level_filters::LevelFilter;

pub use finding::{Finding, Status};

use super::Loaded;
use super::load::try_load;
use crate::domain::{ChannelId, npub};
use crate::os::Hardened;
use crate::policy::{Diagnostic, Diagnostics, Source};
use crate::telemetry::logs::{self, Format};
use crate::vault::Vault;

pub async fn examine(path: &Path, channels: Vec<ChannelId>, hardened: &Hardened) -> Vec<Finding> {
    logs::start(LevelFilter::OFF, Format::Text, std::io::sink);
    let source = match Source::read(path) {
        Ok(source) => source,
        Err(why) => {
            return vec![Finding::fail(
                "policy",
                why.trim_start_matches("error: "),
                "name it with -c, or start one with `keystile init`",
            )];
        }
    };
    let loaded = match try_load(source, false, hardened) {
        Ok(loaded) => loaded,
        Err(refused) => return of_policy(&refused.0, &refused.1),
    };
    let mut findings = vec![Finding::ok(
        "policy",
        format_args!("{} loads, and its tests pass", loaded.source.path().display()),
    )];
    findings.extend(of_policy(&loaded.source, &loaded.warnings));
    if let Some(vault) = loaded.vault.as_deref() {
        findings.extend([
            Finding::ok("key", format_args!("signs as {}", npub(&vault.public_key()))),
            of_owner(vault),
        ]);
    }
    findings.extend(relay::examine(&loaded, channels).await);
    findings.extend(servers::examine(&loaded).await);
    findings.extend(listeners::examine(&loaded.policy, &loaded.source).await);
    findings.extend(of_protection(loaded));
    findings
}

fn of_policy(source: &Source, diagnostics: &Diagnostics) -> Vec<Finding> {
    let describe = |one: &Diagnostic| {
        let text = source.locate(one);
        // A warning is logged without its help, so it says what to do after a semicolon.
        let split = one.remedy().map(|help| (&*text, help)).or(text.rsplit_once("; "));
        let (message, remedy) =
            split.unwrap_or((&text, "correct that; `keystile check` shows the place"));
        match one.is_error() {
            true => Finding::fail("policy", message, remedy),
            false if one.is_exposure() => Finding::fail("file mode", message, remedy),
            false => Finding::warn("policy", message, remedy),
        }
    };
    diagnostics.iter().map(describe).collect()
}

fn of_owner(vault: &Vault) -> Finding {
    match vault.attested_owner() {
        Some(owner) => Finding::ok("owner", format_args!("attested by {}", npub(&owner))),
        None => Finding::warn(
            "owner",
            "there is no owner tag, which activity needs, and a members-only relay too unless this key is enrolled",
            "give `identity.auth_tag` the agent's BUZZ_AUTH_TAG",
        ),
    }
}

/// As for an agent that is started in this folder.
fn of_protection(mut loaded: Loaded) -> Option<Finding> {
    let mut shell = tokio::process::Command::new("sh");
    shell.envs(std::env::home_dir().map(|home| ("HOME", home)));
    // With `[sessions.*]` the agent runs beside `serve`, which does not confine it.
    if loaded.policy.sessions.is_empty() && loaded.guest.is_none() && loaded.vault.is_some() {
        let _ = loaded.sandbox_for(&shell);
    }
    let protection = match loaded.confinement.probe(loaded.vault.as_deref()).transpose()? {
        Ok(protection) => protection,
        Err(why) => return Some(Finding::fail("protection", why, "correct the [agent] table")),
    };
    let (level, least) = (protection.level, loaded.policy.agent.min_level);
    let below = format!("the level is {level}, and `min_level` is {least}");
    Some(match (protection.gap, protection.caution) {
        (Some(gap), _) if level < least => Finding::fail(
            "protection",
            format_args!("{below}. Within reach: {}", gap.reachable),
            gap.remedy,
        ),
        (None, _) if level < least => Finding::fail("protection", below, "set `agent.user`"),
        (Some(gap), _) => Finding::warn(
            "protection",
            format_args!("the level is {level}. Within reach: {}", gap.reachable),
            gap.remedy,
        ),
        (None, Some(caution)) => {
            Finding::warn("protection", format_args!("the level is {level} for now"), caution)
        }
        (None, None) => Finding::ok("protection", format_args!("what Keystile starts is {level}")),
    })
}

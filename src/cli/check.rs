//! `keystile check`.

use std::path::Path;

use serde_json::json;

use crate::app;
use crate::domain::{npub, text::printable};
use crate::os::Hardened;
use crate::os::console::{Failure, Result, note, say};

#[derive(clap::Args)]
pub struct Options {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn check(path: &Path, options: &Options, hardened: &Hardened) -> Result {
    let loaded = match app::load(path, None, hardened) {
        Ok(loaded) => loaded,
        Err(report) if options.json => {
            say(json!({ "ok": false, "report": report }))?;
            return Err(Failure::Report(report));
        }
        Err(report) => return Err(Failure::Report(report)),
    };
    let warnings: Vec<String> = loaded.warnings.warnings().map(printable).collect();
    let roles = loaded.policy.roles.iter().len();
    let rules: usize = loaded.policy.roles.iter().map(|role| role.rules.len()).sum();
    let (sessions, tests) = (loaded.policy.sessions.len(), loaded.policy.tests.len());
    let agent = loaded.vault().map(|vault| vault.public_key());
    let owner = loaded.vault().and_then(|vault| vault.owner());
    if options.json {
        return say(json!({
            "ok": true, "roles": roles, "rules": rules, "sessions": sessions, "tests": tests,
            "public_key": agent, "owner": owner, "warnings": warnings,
        }));
    }
    if !warnings.is_empty() {
        note(loaded.source.render(&loaded.warnings));
    }
    say(format!(
        "ok: {roles} role(s), {rules} rule(s), {sessions} session(s), {tests} test(s) passed"
    ))?;
    for (label, key) in [("signs as", agent), ("owned by", owner)] {
        key.map_or(Ok(()), |key| say(format!("{label} {}", npub(&key))))?;
    }
    Ok(())
}

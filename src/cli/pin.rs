//! `keystile pin`.

use std::path::Path;

use serde_json::json;

use crate::app::LockedServer;
use crate::domain::text::printable;
use crate::modules::capture::is_revision;
use crate::os::Hardened;
use crate::os::console::{Failure, Result, note, say, usage};

#[derive(clap::Args)]
pub struct Options {
    /// The name of a server in the policy
    #[arg(required_unless_present = "all")]
    server: Option<String>,
    /// Every server in the policy. One that fails does not stop the others
    #[arg(long, conflicts_with_all = ["server", "revision"])]
    all: bool,
    /// For the profile lba-actor: the Git commit that the Actor was built from
    #[arg(long, value_name = "SHA", value_parser = revision, conflicts_with = "check")]
    revision: Option<String>,
    /// Write nothing; exit with 1 if the server differs from the lock
    #[arg(long)]
    check: bool,
    /// Print the result as JSON, on one line for each server
    #[arg(long)]
    json: bool,
}

fn revision(text: &str) -> Result<String, &'static str> {
    Some(text.to_lowercase()).filter(|text| is_revision(text)).ok_or("expected 40 hex digits")
}

pub async fn pin(path: &Path, options: &Options, _: &Hardened) -> Result<u8> {
    if let Some(server) = &options.server {
        return pin_one(path, server, options).await;
    }
    let (all, mut status) = (LockedServer::all_names(path).map_err(Failure::Report)?, 0);
    if all.is_empty() {
        return usage("the policy has no servers");
    }
    for server in &all {
        status = pin_one(path, server, options).await.unwrap_or_else(Failure::report).max(status);
    }
    Ok(status)
}

async fn pin_one(path: &Path, server: &str, options: &Options) -> Result<u8> {
    let locked = LockedServer::prepare(path, Some(server)).map_err(Failure::Report)?;
    let lock = printable(&locked.lock.path.to_string_lossy());
    if options.check {
        let (differences, _) = locked.compare(false).await?;
        let verdict = if differences.is_empty() { "matches" } else { "differs from" };
        show(options, server, &differences, &format!("{server} {verdict} {lock}"))?;
        return Ok((!differences.is_empty()).into());
    }
    if locked.settings.is_profiled_child() != options.revision.is_some() {
        return usage(match options.revision {
            None => "give --revision SHA, the Git commit of this Actor; it never reports its own",
            Some(_) => "--revision is only for the Actor, in its guest",
        });
    }
    let current = locked.survey.pin().await?.with_revision(options.revision.as_deref());
    let differences =
        locked.lock.get(server).map(|old| old.changes_to(&current)).unwrap_or_default();
    let [tools, prompts, templates, files] = current.counts();
    let is_enforced = locked.settings.pin.is_some();
    locked.lock.write_with(server, current)?;
    let counts =
        format!("{tools} tool(s), {prompts} prompt(s), {templates} template(s), {files} file(s)");
    show(options, server, &differences, &format!("pinned {server} in {lock}: {counts}"))?;
    if !is_enforced {
        note(format!("warning: this has no effect until [servers.{server}] has `pin = true`"));
    }
    Ok(0)
}

fn show(options: &Options, server: &str, differences: &[String], summary: &str) -> Result {
    let written = !options.check;
    match options.json {
        true => say(json!({ "server": server, "written": written, "differences": differences })),
        false => differences.iter().map(String::as_str).chain([summary]).try_for_each(say),
    }
}

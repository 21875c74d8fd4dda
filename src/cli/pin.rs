//! `keystile pin`.

use std::path::Path;

use serde_json::json;

use super::output::{Failure, note, say};
use crate::app::Pinning;
use crate::domain::text::printable;
use crate::os::Hardened;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The name of a server in the policy
    server: String,
    /// Write nothing; exit with 1 if the server differs from the lock
    #[arg(long)]
    check: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn pin(path: &Path, options: &Options, _: &Hardened) -> Result<u8, Failure> {
    let pinning = Pinning::prepare(path, &options.server).map_err(Failure::Report)?;
    let (server, lock) = (&options.server, printable(&pinning.lock.path.to_string_lossy()));
    if options.check {
        let differences = pinning.differences().await?;
        let verdict = if differences.is_empty() { "matches" } else { "differs from" };
        show(options, &differences, &format!("{server} {verdict} {lock}"))?;
        return Ok((!differences.is_empty()).into());
    }
    let found = pinning.survey().await?;
    let differences =
        pinning.lock.get(server).map(|old| old.changes_to(&found)).unwrap_or_default();
    let [tools, prompts, templates, files] = found.counts();
    let is_enforced = pinning.settings.pin.is_some();
    pinning.lock.write_with(server, found)?;
    let counts =
        format!("{tools} tool(s), {prompts} prompt(s), {templates} template(s), {files} file(s)");
    show(options, &differences, &format!("pinned {server} in {lock}: {counts}"))?;
    if !is_enforced {
        note(format_args!("warning: this has no effect until [servers.{server}] has `pin = true`"));
    }
    Ok(0)
}

fn show(options: &Options, differences: &[String], summary: &str) -> Result<(), Failure> {
    match options.json {
        true => say(
            json!({ "server": options.server, "written": !options.check, "differences": differences }),
        ),
        false => differences.iter().map(String::as_str).chain([summary]).try_for_each(say),
    }
}

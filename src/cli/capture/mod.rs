//! `keystile capture`.

mod prepare;

use std::path::Path;

use serde_json::json;

use crate::app::LockedServer;
use crate::modules::capture::{PROFILE, describe_capture};
use crate::os::console::{Failure, Result, note, say, usage};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write both ends of a capture relay, and print the port forward and the firewall rule
    #[command(after_help = prepare::HELP)]
    Prepare(Box<prepare::Options>),
    /// In the guest: list the pinned Actor's captures, the newest first
    #[command(after_help = "Example: keystile capture list -c keystile.toml")]
    List {
        /// The Actor's name in the policy. Needed if there are several servers
        server: Option<String>,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn capture(policy: &Path, options: Options) -> Result {
    match options.command {
        Command::Prepare(options) => prepare::prepare(*options),
        Command::List { server, json } => list(policy, server.as_deref(), json).await,
    }
}

async fn list(policy: &Path, server: Option<&str>, json: bool) -> Result {
    let locked = LockedServer::prepare(policy, server).map_err(Failure::Report)?;
    let name = &locked.settings.name;
    if !locked.settings.is_profiled_child() {
        let guest = format!(r#"where `{name}` has a `command` and profile = "{PROFILE}""#);
        return usage(format!("run this in the guest, {guest}"));
    }
    let (differences, resources) = locked.compare(true).await?;
    if !differences.is_empty() {
        return Err(format!("pin_mismatch: see `keystile pin --check {name}`").into());
    }
    let captures: Vec<_> =
        resources.values().filter_map(|it| describe_capture(it.json())).collect();
    if json {
        let objects = captures.iter().map(|(id, state)| json!({ "id": id, "state": state }));
        return say(objects.collect::<serde_json::Value>());
    }
    if captures.is_empty() {
        note("The Actor has no captures for this user. Start one in VS Code.");
    }
    captures.iter().try_for_each(|(id, state)| say(format!("{id}  {state}")))
}

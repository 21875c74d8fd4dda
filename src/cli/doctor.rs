//! `keystile doctor`.

use std::path::Path;

use serde_json::json;

use crate::app::doctor::examine;
use crate::domain::ChannelId;
use crate::os::Hardened;
use crate::os::console::{Result, say};
use crate::server::Status;

#[derive(clap::Args)]
pub struct Options {
    /// A channel that the agent should be in, besides those that the policy names. May be repeated
    #[arg(long = "channel", value_name = "UUID")]
    channels: Vec<ChannelId>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn doctor(path: &Path, options: Options, hardened: &Hardened) -> Result<u8> {
    let findings = examine(path, options.channels, hardened).await;
    let failure = findings.iter().find(|finding| finding.status == Status::Fail);
    match options.json {
        true => say(json!({ "ok": failure.is_none(), "checks": findings })),
        false => findings.iter().try_for_each(say),
    }?;
    Ok(failure.map_or(0, |first| if first.check == "policy" { 2 } else { 1 }))
}

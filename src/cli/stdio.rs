//! `keystile stdio`: one target as a stdio MCP server, with no daemon and no port.

use std::path::Path;

use super::arguments::{PrivateSidecarArgs, plain_name};
use crate::app::{self, Sidecar};
use crate::domain::{URL_VARIABLE, text::suggest};
use crate::os::Hardened;
use crate::os::console::{Failure, Result, note, usage};
use crate::os::signals::Signals;
use crate::protocol::{bridge::Bridge, sidecar_client::SidecarClient};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sidecar: PrivateSidecarArgs,
    /// The target to serve: the name of a server, or `buzz`
    #[arg(value_parser = plain_name)]
    target: String,
    /// Inside `keystile run`, use that sidecar, as `connect` does
    #[arg(long)]
    or_connect: bool,
}

pub async fn stdio(path: &Path, options: Options, hardened: &Hardened) -> Result {
    if std::env::var_os(URL_VARIABLE).is_none_or(|url| url.is_empty()) {
        return serve(path, options, hardened).await;
    }
    let target = options.target.clone();
    if options.or_connect {
        return super::connect::connect_to(&target).await;
    }
    serve(path, options, hardened).await.inspect_err(|_| {
        note(format!("note: {URL_VARIABLE} is set. Inside `keystile run`, a policy's files are hidden or read-only, so use `keystile connect {target}`."));
    })
}

async fn serve(path: &Path, options: Options, hardened: &Hardened) -> Result {
    let loaded = app::load(path, options.sidecar.learning.learn.as_deref(), hardened)
        .map_err(Failure::Report)?;
    let Options { sidecar: PrivateSidecarArgs { session, admin, .. }, target, .. } = options;
    let session = session.check(&loaded.policy.roles)?;
    let usable = loaded.mcp_targets_of(&session.role);
    if !usable.contains(&target) {
        let help = suggest(&target, usable.iter().map(String::as_str));
        return usage(format!("role `{}` has no MCP target `{target}`; {help}", session.role.name));
    }
    let (sidecar, _) = Sidecar::start(loaded)?;
    let served = async {
        let mut signals = Signals::for_daemon()?;
        if let Some(admin) = admin {
            sidecar.open_admin(&admin).await?;
        }
        let minted = sidecar.mint_private(session)?;
        let client = SidecarClient::in_process(sidecar.open_in_process(), &minted.token);
        let bridge = Bridge::new(client, &target);
        let served = tokio::select! {
            served = bridge.serve_stdio() => served,
            _ = signals.next_request() => Ok(()),
        };
        sidecar.revoke(&minted.session);
        Ok(served?)
    };
    sidecar.drain_after(served).await
}

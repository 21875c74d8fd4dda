//! `keystile run`.

use std::{ffi::OsString, path::Path, sync::Arc};

use super::arguments::PrivateSidecarArgs;
use crate::app::{self, AgentEnvironment, AgentLaunch, Sidecar};
use crate::os::Hardened;
use crate::os::console::{Failure, Result};
use crate::os::signals::Signals;
use crate::sandbox::confine::Streams;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sidecar: PrivateSidecarArgs,
    /// The command and its arguments
    #[arg(required = true, last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub async fn run(path: &Path, options: Options, hardened: &Hardened) -> Result<u8> {
    let mut loaded = app::load(path, options.sidecar.learning.learn.as_deref(), hardened)
        .map_err(Failure::Report)?;
    let Options { sidecar: PrivateSidecarArgs { session, admin, .. }, command: words } = options;
    let session = session.check(&loaded.policy.roles)?;
    let environment = AgentEnvironment::new(&loaded);
    let mut command = environment.command(words, &session.vars).map_err(Failure::Usage)?;
    command.envs(environment.inherited());
    let mut launch = AgentLaunch::new(&mut loaded, &command, Some(&session.role))?;

    let (sidecar, _) = Sidecar::start(loaded)?;
    let supervised = async {
        let address = sidecar.open_private(admin).await?;
        let mut signals = Signals::for_child()?;
        let minted = sidecar.mint_private(session)?;
        let (session, program) =
            (Arc::clone(&minted.session), command.as_std().get_program().to_owned());
        let (mut command, _) = launch.wrap(command, &sidecar, &address, Some(minted))?;
        let streams = Streams::for_command(&launch.sandbox.plan, &mut command)?;
        let spawned = command.spawn();
        drop(command);
        let status = match spawned {
            Ok(mut child) => signals.relay_until_exit(&mut child).await.map_err(Failure::from),
            Err(error) => Err(Failure::CannotStart(program, error)),
        };
        if !matches!(status, Ok(0)) {
            session.note_agent_died();
        }
        sidecar.revoke(&session);
        tokio::select! {
            copied = streams.finish() => match copied {
                Ok(()) => status,
                Err(error) => Err(format!("cannot write the command's output: {error}").into()),
            },
            _ = signals.next_request() => status,
        }
    };
    sidecar.drain_after(supervised).await
}

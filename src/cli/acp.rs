//! `keystile acp`.

use std::{ffi::OsString, path::Path, process::Stdio, time::Duration};

use tokio::time::timeout;
use tracing::info;

use super::arguments::PrivateSidecarArgs;
use crate::app::{self, AgentEnvironment, AgentLaunch, LoadOptions, Sidecar};
use crate::modules::acp::{
    Bridges, Launch, Settings, serve_stdio, switch_off_signing, warn_of_inner_sandbox,
};
use crate::os::Hardened;
use crate::os::console::{Failure, Result, usage};
use crate::os::{process_group::ProcessGroup, signals::Signals};
use crate::policy::Source;
use crate::sandbox::{CAN_CONFINE, confine::Streams};
use crate::vault::ACTIVITY;

const STDERR_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub const HELP: &str = "With no policy it uses a built-in one, filled from the harness's variables.\n\n\
    Example: BUZZ_ACP_AGENT_COMMAND=/usr/local/bin/keystile BUZZ_ACP_AGENT_ARGS=acp,--full,--,opencode,acp buzz-acp";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sidecar: PrivateSidecarArgs,
    /// Use the built-in policy that also has git, files and canvases
    #[arg(long)]
    full: bool,
    /// The agent's command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "AGENT")]
    command: Vec<OsString>,
}

pub async fn acp(path: Option<&Path>, options: Options, hardened: &Hardened) -> Result<u8> {
    if options.full && path.is_some() {
        return usage(
            "--full chooses a built-in policy, so it cannot go with -c or KEYSTILE_CONFIG; `keystile init buzz-full` prints it",
        );
    }
    let launch = Launch::of_parent();
    let source = path.map_or_else(|| Ok(launch.built_in_policy(options.full)), Source::read);
    let wanted =
        LoadOptions { has_harness: true, learn: options.sidecar.learning.learn.as_deref() };
    let loaded = source.and_then(|source| app::load_source(source, wanted, hardened));
    let mut loaded = loaded.map_err(Failure::Report)?;
    let Options { sidecar: PrivateSidecarArgs { session, admin, .. }, command: words, .. } =
        options;
    let session = session.check(&loaded.policy.roles)?;
    let (environment, program_words) = (AgentEnvironment::new(&loaded), words.clone());
    let mut variables = environment.inherited();
    switch_off_signing(&mut variables);
    let mut command = environment.command(words, &session.vars).map_err(Failure::Usage)?;
    command.envs(variables);
    let mut agent = AgentLaunch::new(&mut loaded, &command, Some(&session.role))?.with_identity();

    let lacks_key = loaded.lacks_key();
    let targets = if lacks_key { Vec::new() } else { loaded.mcp_targets_of(&session.role) };
    let program = std::env::current_exe()?.into_os_string().into_string();
    let program = program.map_err(|_| "our own path is not UTF-8, so ACP cannot carry it")?;
    let reports_activity = session.role.has_allow_for(ACTIVITY)
        && loaded.agent.report_activity.unwrap_or_else(|| !launch.has_observer());

    let is_confined = CAN_CONFINE && (loaded.agent.confine || loaded.agent.user.is_some());
    let reply_fallback = loaded.agent.reply_fallback;

    let (sidecar, _) = Sidecar::start(loaded)?;
    info!(lacks_key, reports_activity, "wrapping an agent");
    if is_confined {
        warn_of_inner_sandbox(&program_words);
    }
    let supervised = async {
        let address = sidecar.open_private(admin).await?;
        let minted = agent
            .needs_token()
            .then(|| sidecar.mint_for_process(session.role.clone()))
            .transpose()?;
        let name = command.as_std().get_program().to_owned();
        let (mut command, shell) = agent.wrap(command, &sidecar, &address, minted)?;
        let wrapper = sidecar.wrapper(Settings {
            session,
            bridges: Bridges { program, url: address.to_url(), targets, shell },
            is_secret: Box::new(move |name, value| environment.is_secret(name, value)),
            launch,
            lacks_key,
            is_confined,
            reports_activity,
            reply_fallback,
        });
        let mut signals = Signals::for_daemon()?;
        let streams = Streams::for_stderr(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let agent =
            ProcessGroup::spawn(command).map_err(|error| Failure::CannotStart(name, error))?;
        let status = serve_stdio(&wrapper, agent, signals.next_request()).await;
        let _ = timeout(STDERR_FLUSH_TIMEOUT, streams.finish()).await;
        Ok(status)
    };
    sidecar.drain_after(supervised).await
}

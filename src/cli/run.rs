//! `keystile run`.

use std::ffi::OsString;
use std::path::Path;

use tokio::process::Command;
use tracing::warn;

use super::sidecar_client::{TOKEN_VARIABLE, URL_VARIABLE};
use super::{Failure, SessionChoice};
use crate::app::{self, AgentEnvironment, Sidecar};
use crate::domain::Address;
use crate::engine::{Minted, NewSession};
use crate::ingress::control::SessionRequest;
use crate::os::signals::Signals;
use crate::os::{self, Hardened};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    session: SessionChoice,
    /// Also serve /metrics, /healthz and /readyz at this address
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
    /// The command and its arguments
    #[arg(required = true, last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) async fn run(
    path: Option<&Path>,
    options: Options,
    hardened: &Hardened,
) -> Result<u8, Failure> {
    let path = path.ok_or_else(|| {
        let message = "name the policy with -c or KEYSTILE_CONFIG; `run` never reads \
            ./keystile.toml unasked, since an agent can write there";
        Failure::Usage(message.into())
    })?;
    let loaded = app::load(path, hardened).map_err(Failure::Report)?;
    let Options { session: SessionChoice { role, vars }, admin, command: words } = options;
    let request = SessionRequest { role, vars, ttl: None };
    let session = request.check(&loaded.policy.roles).map_err(Failure::Usage)?;
    let environment = AgentEnvironment::new(&loaded);
    let values = session.vars.values().map(AsRef::as_ref);
    if words.iter().map(AsRef::as_ref).chain(values).any(|text| environment.holds_key(text)) {
        return Err(Failure::Usage("the command line holds the key; the agent needs none".into()));
    }
    let mut words = words.into_iter();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).env_clear().envs(environment.inherited());

    let (sidecar, _) = Sidecar::start(loaded)?;
    let status = supervise(&sidecar, session, admin, command).await;
    sidecar.drain().await;
    status
}

async fn supervise(
    sidecar: &Sidecar,
    session: NewSession,
    admin: Option<Address>,
    mut command: Command,
) -> Result<u8, Failure> {
    for variable in session.role.unset(&session.vars) {
        warn!(variable, "unset, so no `allow` that uses it matches; give it with --var");
    }
    let address = sidecar.open_agent(&Address::loopback(0)).await?;
    if let Some(admin) = admin {
        sidecar.open_admin(&admin).await?;
    }
    let mut signals = Signals::for_child()?;
    let minted = sidecar.engine().mint(session, os::now());
    let Minted { session, token } = minted.map_err(|refusal| refusal.to_string())?;
    command.env(URL_VARIABLE, address.to_url()).env(TOKEN_VARIABLE, token.expose());
    let status = match command.spawn() {
        Ok(mut child) => signals.relay_until_exit(&mut child).await.map_err(Failure::from),
        Err(error) => Err(Failure::CannotStart(command.as_std().get_program().into(), error)),
    };
    if !matches!(status, Ok(0)) {
        session.note_agent_died();
    }
    sidecar.engine().revoke(&session.id, os::now());
    status
}

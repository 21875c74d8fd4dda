//! Starting an agent: its confinement, its token, and its part of the network.

use std::sync::Arc;

use tokio::process::Command;
use tracing::info;

use super::agent_settings::AgentPath;
use super::{load::Loaded, sidecar::Sidecar};
use crate::domain::{Address, TOKEN_VARIABLE, URL_VARIABLE};
use crate::engine::Minted;
use crate::modules::network::{self, Network};
use crate::policy::Role;
use crate::sandbox::Sandbox;
use crate::sandbox::plan::{Isolation, ProgramPaths};

pub struct AgentLaunch {
    pub sandbox: Arc<Sandbox>,
    isolation: Isolation,
    network: Option<Arc<Network>>,
    /// It lasts as long as the agent does.
    running: Option<network::Launch>,
}

impl AgentLaunch {
    /// Notes a command that is to be started, so that the level is measured where that runs too.
    pub fn new(
        loaded: &mut Loaded,
        command: &Command,
        role: Option<&Role>,
    ) -> Result<Self, String> {
        let resolve = |paths: &Vec<AgentPath>| {
            Vec::from_iter(paths.iter().map(|it| it.resolve(&loaded.source).into()))
        };
        let network = loaded.network().cloned();
        let fence = network
            .iter()
            .zip(role)
            .find_map(|(it, role)| it.fence_for(role).transpose())
            .transpose();
        let isolation = Isolation {
            writable: loaded.agent.writable.as_ref().map(resolve),
            sockets: resolve(&loaded.agent.sockets),
            fence: fence.map_err(|error| loaded.source.locate(&error))?,
        };
        let paths = ProgramPaths::of(command.as_std()).map_err(|error| error.to_string())?;
        loaded.confinement.add_agent(paths.isolated(isolation.clone()));
        Ok(Self {
            sandbox: Arc::clone(&loaded.confinement.sandbox),
            isolation,
            network,
            running: None,
        })
    }

    pub fn uses_network(&self) -> bool {
        self.network.is_some()
    }

    /// Returns the command to spawn, whose streams are yet to be set. `minted` is the session of
    /// the agent's process, if that has one.
    pub fn wrap(
        &mut self,
        mut command: Command,
        sidecar: &Sidecar,
        address: &Address,
        minted: Option<Minted>,
    ) -> Result<Command, String> {
        let mut isolation = self.isolation.clone();
        if let Some(Minted { session, token }) = minted {
            command.env(URL_VARIABLE, address.to_url()).env(TOKEN_VARIABLE, token.expose());
            if let (Some(network), Address::Tcp(address)) = (self.network.clone(), address) {
                let launch = network::Launch::new(
                    network,
                    Arc::clone(&sidecar.state),
                    (&session, token),
                    address.port(),
                );
                let launch = self.running.insert(launch);
                command.envs(launch.variables(&session.role())?);
                match &mut isolation.fence {
                    Some(fence) => launch.add_own_port(fence),
                    None => info!(
                        fenced = false,
                        "the policy asks for no fence, so the agent can also reach the network directly"
                    ),
                }
            }
        }
        let (command, link) =
            self.sandbox.wrap(command, isolation).map_err(|error| error.to_string())?;
        if let Some((launch, link)) = self.running.as_ref().zip(link) {
            launch.serve(link, sidecar.agent_routes())?;
        }
        Ok(command)
    }
}

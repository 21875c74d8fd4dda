//! Starting an agent: its confinement, its token, its part of the network, and its git.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::process::Command;
use tracing::info;

use super::{git_identity, load::Loaded, sidecar::Sidecar};
use crate::domain::git::{CONFIG_COUNT, config_variables};
use crate::domain::{Address, TOKEN_VARIABLE, URL_VARIABLE};
use crate::engine::Minted;
use crate::modules::network::{self, Network};
use crate::modules::{acp::Shell, custody::Custody};
use crate::policy::{AgentPath, Role};
use crate::sandbox::plan::{Isolation, ProgramPaths};
use crate::sandbox::{Sandbox, confine::check_links};

pub struct AgentLaunch {
    pub sandbox: Arc<Sandbox>,
    isolation: Isolation,
    network: Option<Arc<Network>>,
    custody: Option<Arc<Custody>>,
    /// The role has Buzz's git or files.
    serves_shell: bool,
    /// Its commits are to be under its own name, unless the user has one.
    needs_identity: bool,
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
            Vec::from_iter(
                paths.iter().map(|it| it.resolve(&loaded.source)).map(PathBuf::into_os_string),
            )
        };
        let (network, custody) = (loaded.network().cloned(), loaded.custody().cloned());
        let fence = network
            .iter()
            .zip(role)
            .find_map(|(it, role)| it.fence_for(role).transpose())
            .transpose();
        let isolation = Isolation {
            writable: loaded.agent.writable.as_ref().map(resolve),
            sockets: resolve(&loaded.agent.sockets),
            fence: fence.map_err(|error| loaded.source.locate(&error))?,
            revealed: Vec::new(),
        };
        let paths = ProgramPaths::of(command.as_std())
            .map_err(|error| error.to_string())?
            .isolated(isolation.clone());
        check_links(&paths)?;
        loaded.confinement.add_agent(paths);
        let serves_shell = custody.iter().zip(role).any(|(it, role)| it.serves_shell(role));
        let sandbox = Arc::clone(&loaded.confinement.sandbox);
        Ok(Self {
            sandbox,
            isolation,
            network,
            custody,
            serves_shell,
            needs_identity: serves_shell,
            running: None,
        })
    }

    #[must_use]
    pub fn with_identity(self) -> Self {
        Self { needs_identity: true, ..self }
    }

    /// Whether the agent's process has any use for a token of its own.
    pub fn needs_token(&self) -> bool {
        self.network.is_some() || self.serves_shell
    }

    /// Returns the command to spawn, whose streams are yet to be set, and what was added to its
    /// environment. `minted` is the session of the agent's process, if that has one.
    pub fn wrap(
        &mut self,
        mut command: Command,
        sidecar: &Sidecar,
        address: &Address,
        minted: Option<Minted>,
    ) -> Result<(Command, Shell), String> {
        let mut shell =
            minted.map(|it| self.shell_for(it, sidecar, address)).transpose()?.unwrap_or_default();
        if self.needs_identity && !git_identity::is_given(command.as_std()) {
            shell.git.extend(self.custody.iter().flat_map(|it| it.git_identity()));
        }
        let count =
            command.as_std().get_envs().find(|(name, _)| *name == CONFIG_COUNT).and_then(|it| it.1);
        let git = config_variables(count, &shell.git);
        command.envs(shell.variables.iter().cloned()).envs(git);
        let (command, link) = self
            .sandbox
            .wrap(command, self.isolation.clone())
            .map_err(|error| error.to_string())?;
        if let Some((launch, link)) = self.running.as_ref().zip(link) {
            launch.serve(link, sidecar.agent_routes())?;
        }
        Ok((command, shell))
    }

    fn shell_for(
        &mut self,
        Minted { session, token }: Minted,
        sidecar: &Sidecar,
        address: &Address,
    ) -> Result<Shell, String> {
        let (role, url) = (session.role(), address.to_url());
        let git = self.custody.iter().flat_map(|it| it.git_settings(&role, &url, &token)).collect();
        let own = [(URL_VARIABLE, url.as_str()), (TOKEN_VARIABLE, token.expose())];
        let mut variables: Vec<(OsString, OsString)> =
            own.map(|(name, value)| (name.into(), value.into())).into();
        if let (Some(network), Address::Tcp(address)) = (self.network.clone(), address) {
            let launch = network::Launch::new(
                network,
                Arc::clone(&sidecar.state),
                (&session, token),
                address.port(),
            );
            let launch = self.running.insert(launch);
            variables.extend(
                launch.variables(&role)?.into_iter().map(|(name, value)| (name.into(), value)),
            );
            match &mut self.isolation.fence {
                Some(fence) => launch.add_own_port(fence),
                None => info!(
                    fenced = false,
                    "the policy asks for no fence, so the agent can also reach the network directly"
                ),
            }
        }
        Ok(Shell { variables, git })
    }
}

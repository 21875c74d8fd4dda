//! Where a server is.

use std::path::PathBuf;
use std::sync::Arc;

use secrecy::zeroize::Zeroizing;

use crate::domain::ServerUrl;
use crate::modules::gateway::oauth::Login;
use crate::modules::gateway::upstream::Transport;
use crate::modules::network::ServerHosts;
use crate::protocol::http::Connector;
use crate::sandbox::plan::Isolation;
use crate::server::GivenHeaders;

pub enum Endpoint {
    Child(Arc<Launch>),
    Remote(Arc<Remote>),
    /// The server is behind another Keystile.
    Linked(Arc<dyn Transport>),
}

pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    /// It is given a secret, and runs in or below the folder in which the agent works.
    pub has_secret_in_project: bool,
    pub environment: Vec<(String, Zeroizing<String>)>,
    pub logs_stderr: bool,
    /// With it, the child runs inside a network fence.
    pub hosts: Option<Arc<ServerHosts>>,
    /// The paths of `agent.hide` that it may see.
    pub revealed: Vec<PathBuf>,
}

impl Launch {
    pub fn isolation(&self) -> Isolation {
        let revealed = self.revealed.iter().map(Into::into).collect();
        Isolation {
            revealed,
            ..self.hosts.as_ref().map(|hosts| hosts.isolation()).unwrap_or_default()
        }
    }
}

pub struct Remote {
    pub name: String,
    pub url: ServerUrl,
    pub headers: GivenHeaders,
    pub login: Option<Arc<Login>>,
    pub connector: Connector,
}

//! Where a server is.

use std::path::PathBuf;
use std::sync::Arc;

use http::HeaderMap;
use secrecy::zeroize::Zeroizing;

use crate::domain::ServerUrl;
use crate::modules::gateway::upstream::Transport;
use crate::modules::network::ServerHosts;
use crate::protocol::http::Connector;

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
    pub environment: Vec<(String, Zeroizing<String>)>,
    pub logs_stderr: bool,
    /// With it, the child runs inside a network fence.
    pub hosts: Option<Arc<ServerHosts>>,
}

pub struct Remote {
    pub url: ServerUrl,
    pub headers: HeaderMap,
    pub connector: Connector,
}

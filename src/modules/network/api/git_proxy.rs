//! The route by which git reaches a [`GitHost`].

use std::sync::Arc;

use axum::extract::State;
use axum::routing::any;

use super::git_host::GitHost;
use super::route;
use super::settings::{Api, Remote};
use crate::modules::network::egress::Egress;
use crate::policy::Diagnostic;
use crate::server::{AppState, Host, Route};

pub struct GitProxy {
    api: Api,
    egress: Arc<Egress>,
}

impl GitProxy {
    /// Rules know a repository by its path after the remote's prefix.
    pub fn new(
        target: &str,
        remote: Remote,
        git_host: Arc<dyn GitHost>,
        host: &mut Host<'_>,
    ) -> Result<Self, Diagnostic> {
        let api =
            Api { git_host: Some(git_host), ..Api::bare(target.into(), remote, host.verifier) };
        Ok(Self { api, egress: Egress::of(host)? })
    }

    /// The pattern ends in a wildcard, which takes what follows the remote's prefix.
    pub fn route(self: Arc<Self>, pattern: &'static str) -> Route {
        let start = pattern.rsplit_once('/').unwrap_or_default().0;
        let serve = async move |State(state): State<Arc<AppState>>, request| {
            route::serve(&state, (Some(&self.api), &self.egress), start, |_| None, request).await
        };
        (pattern, any(serve))
    }
}

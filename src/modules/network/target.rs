//! The network as the core knows it: `/api/`, the proxy, and its checks.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use axum::extract::State;
use axum::routing::any;
use futures_util::future::{BoxFuture, FutureExt};
use http::Uri;
use tracing::{info, warn};

use super::api;
use super::authority::BUNDLE_NOTE;
use super::{fence::publish, host, proxy, state::Network};
use crate::os::{files, net};
use crate::policy::{Diagnostics, Roles};
use crate::server::{AppState, Examination, Finding, Proxy, Route, Target, http::no_route};

const MAX_BUNDLE: usize = 16 << 20;

pub struct NetworkTarget(pub Arc<Network>);

impl Target for NetworkTarget {
    fn routes(self: Arc<Self>) -> Vec<Route> {
        let serve = async move |State(state): State<Arc<AppState>>, request| {
            let (Network { egress, placeholders, settings, .. }, apis) =
                (&*self.0, self.0.apis.get());
            if settings.is_none() && apis.is_empty() {
                return Err(no_route());
            }
            api::serve_by_name(&state, (&apis, egress), placeholders, request).await
        };
        vec![("/api/{*rest}", any(serve))]
    }

    fn proxy(&self, uri: &Uri) -> Option<Proxy> {
        // A client may send a request for our own routes through its proxy.
        let to = uri.authority().and_then(|it| host::parse(it.as_str(), None));
        let is_ours = uri.scheme().is_some()
            && to.is_some_and(|it| it.is_loopback() && net::is_own_port(it.port));
        let network = (self.0.settings.is_some() && !is_ours).then(|| Arc::clone(&self.0))?;
        Some(Box::new(|state, request| proxy::serve(network, state, request).boxed()))
    }

    fn check_rules(&self, roles: &Roles, diagnostics: &mut Diagnostics) {
        for role in roles.iter() {
            diagnostics.ok(self.0.fence_for(role));
        }
    }

    fn listen(self: Arc<Self>, _: Arc<AppState>) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async move {
            let Some(settings) = &self.0.settings else { return Ok(()) };
            let unfenced = "`serve` gives the agent a proxy and no fence; use `run`, or firewall rules as in the shipped pod";
            if self.0.requires_fence() {
                warn!("{unfenced}")
            } else {
                info!("{unfenced}")
            }
            let Some(path) = settings.ca_file.as_ref().map(|it| it.get_ref()) else {
                return Ok(());
            };
            let written = check_bundle(path)
                .and_then(|()| files::replace(path, &self.0.authority.bundle(), 0o644));
            written.map_err(|error| format!("cannot write `ca_file` {}: {error}", path.display()))
        })
    }

    fn diagnose<'a>(&'a self, _: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(async {
            let mut findings = Vec::new();
            for path in self.0.settings.iter().flat_map(|it| &it.ca_file).map(|it| it.get_ref()) {
                findings.push(match check_bundle(path) {
                    Ok(()) => Finding::ok("network", format!("{} can be written", path.display())),
                    Err(error) => Finding::fail(
                        "network",
                        format!("cannot write {}: {error}", path.display()),
                        "change `network.ca_file`",
                    ),
                });
            }
            for port in self.0.settings.iter().flat_map(|it| &it.publish) {
                let taken = publish::bind(*port.get_ref()).err();
                findings.extend(taken.map(|why| {
                    Finding::warn(
                        "network",
                        why,
                        "stop what listens there, or change `network.publish`",
                    )
                }));
            }
            findings
        })
    }
}

/// A mistake in the path must not make us write over another file.
fn check_bundle(path: &Path) -> io::Result<()> {
    let is_ours = |text: &str| text.trim().is_empty() || text.starts_with(BUNDLE_NOTE);
    let is_replaceable = |it: fs::Metadata| {
        it.is_file() && files::read_text(path, MAX_BUNDLE).is_ok_and(|it| is_ours(&it))
    };
    match fs::symlink_metadata(path).map(is_replaceable) {
        Ok(false) => Err(io::Error::other("it holds something else; remove it first")),
        _ => files::check_creatable(path),
    }
}

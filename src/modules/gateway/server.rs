//! One `[servers.NAME]`: what all its instances and requests share.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::error;

use super::pin::Pinned;
use super::rules::TOOL;
use super::services::Services;
use super::settings::{Endpoint, Settings};
use super::transport::{ChildServer, RemoteServer};
use super::upstream::{Ends, Transport};
use crate::domain::{Code, Refusal};
use crate::engine::Authority;
use crate::policy::Request;
use crate::server::Fairness;

const MAX_DIFFERENCES_LOGGED: usize = 20;

pub struct Server {
    pub settings: Arc<Settings>,
    pub(super) pinned: Option<Pinned>,
    pub(super) services: Arc<Services>,
    pub(super) lifetime: Lifetime,
    /// Why it is refused until we restart. `given_up` is cancelled when this is set.
    verdict: OnceLock<Refusal>,
    pub(super) given_up: CancellationToken,
    /// The reads that its profile calls large take turns.
    pub(super) large_reads: Arc<Semaphore>,
    pub(super) fairness: Fairness,
}

/// How a server's work comes to an end.
#[derive(Default)]
pub(super) struct Lifetime {
    /// Ends the streams, which would otherwise never end.
    pub draining: CancellationToken,
    pub calls: TaskTracker,
    pub stopping: CancellationToken,
    pub instances: TaskTracker,
}

impl Lifetime {
    pub async fn drain(&self) {
        self.draining.cancel();
        self.calls.close();
        self.calls.wait().await;
        self.stop().await;
    }

    /// Fails the calls that are left, and waits until every child is gone.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.instances.close();
        self.instances.wait().await;
    }
}

impl Server {
    pub(super) fn new(
        settings: Settings,
        pinned: Option<Pinned>,
        services: Arc<Services>,
    ) -> Arc<Self> {
        let (lifetime, verdict, given_up, fairness) = Default::default();
        let (settings, large_reads) = (settings.into(), Semaphore::new(1).into());
        Self { settings, pinned, services, lifetime, verdict, given_up, large_reads, fairness }
            .into()
    }

    /// Starts or dials the server, and carries its messages.
    pub(super) fn carry(&self, ends: Ends) -> BoxFuture<'static, ()> {
        let (settings, services) = (Arc::clone(&self.settings), Arc::clone(&self.services));
        match &self.settings.endpoint {
            Endpoint::Child(launch) => {
                ChildServer { settings, services, launch: Arc::clone(launch) }.carry(ends)
            }
            Endpoint::Remote(remote) => {
                RemoteServer { settings, remote: Arc::clone(remote) }.carry(ends)
            }
            Endpoint::Linked(transport) => transport.carry(ends),
        }
    }

    /// Whether lists show it. A profile may have them show tools that cannot be called.
    pub(super) fn lists(&self, authority: &Authority<'_>, request: &Request<'_>) -> bool {
        let tool = self.settings.profile.as_ref().zip(request.text(TOOL));
        let is_always_listed =
            tool.is_some_and(|(profile, tool)| profile.listed_tools().contains(&tool));
        is_always_listed && authority.role.has_allow_for(&request.target)
            || authority.lists(request)
    }

    pub(super) fn check_not_given_up(&self) -> Result<(), Refusal> {
        self.verdict.get().cloned().map_or(Ok(()), Err)
    }

    /// Refuses it until we restart. The first reason stands.
    pub(super) fn give_up(&self, why: &Refusal) -> Refusal {
        let verdict = self.verdict.get_or_init(|| {
            let whose = if why.is_final {
                "the guest and this sidecar restart"
            } else {
                "the sidecar restarts"
            };
            Refusal {
                is_final: true,
                ..Refusal::new(why.code, format!("{why} This is final until {whose}."))
                    .retryable(false)
            }
        });
        self.given_up.cancel();
        verdict.clone()
    }

    /// Tells the operator how the server differs from its pin.
    pub(super) fn report(&self, differences: &[String]) -> Refusal {
        let server = self.settings.name.as_str();
        self.services.pin_mismatches.with_label_values(&[server]).inc();
        error!(
            server,
            "it differs from keystile.lock, and is refused; to accept this, run `{}` and restart",
            self.settings.pin_command()
        );
        let shown = if self.settings.profile.is_some() { 0 } else { MAX_DIFFERENCES_LOGGED };
        for difference in differences.iter().take(shown) {
            error!(
                server,
                "{}",
                self.services.secrets.redact(difference).as_ref().unwrap_or(difference)
            );
        }
        if let more @ 1.. = differences.len().saturating_sub(shown) {
            error!(
                server,
                "{more} difference(s) not shown; `keystile pin --check {server}` shows all"
            );
        }
        pin_mismatch()
    }

    /// A server that changed while it ran could look right again after a restart.
    pub(super) fn distrust(&self, differences: &[String]) -> Refusal {
        self.give_up(&self.report(differences))
    }
}

fn pin_mismatch() -> Refusal {
    let message =
        "The server differs from what its operator pinned, so it is refused. Tell your operator.";
    Refusal::new(Code::PinMismatch, message)
}

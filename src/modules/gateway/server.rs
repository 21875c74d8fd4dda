//! One `[servers.NAME]`: what all its instances and requests share.

use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::{Semaphore, mpsc::Receiver};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::error;

use super::{
    ClientRequests, Connection, Endpoint, Incoming, Pinned, Services, Settings, TOOL,
    transport::child, transport::remote,
};
use crate::domain::{Code, Refusal};
use crate::engine::{Authority, Session};
use crate::policy::Request;
use crate::server::Launcher;

const MAX_DIFFERENCES_LOGGED: usize = 20;
const PIN_MISMATCH: &str =
    "The server differs from what its operator pinned, so it is refused. Tell your operator.";

pub struct Server {
    pub settings: Arc<Settings>,
    pub(super) pinned: Option<Pinned>,
    pub(super) services: Arc<Services>,
    launcher: Launcher,
    pub(super) lifetime: Lifetime,
    pub(super) client_requests: ClientRequests,
    /// Why it is refused until we restart. `given_up` is cancelled when this is set.
    refusal: OnceLock<Refusal>,
    pub(super) given_up: CancellationToken,
    /// The reads that its profile calls large take turns.
    pub(super) large_reads: Arc<Semaphore>,
}

/// How a server's work comes to an end.
#[derive(Default)]
pub struct Lifetime {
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
        launcher: Launcher,
    ) -> Self {
        let (lifetime, client_requests, refusal, given_up) = Default::default();
        let (settings, large_reads) = (settings.into(), Semaphore::new(1).into());
        Self {
            settings,
            pinned,
            services,
            launcher,
            lifetime,
            client_requests,
            refusal,
            given_up,
            large_reads,
        }
    }

    /// Returns a connection, its input, and the work of starting or dialling the server.
    pub fn connect(
        &self,
        owner: Option<&Session>,
    ) -> (Arc<Connection>, Receiver<Incoming>, BoxFuture<'static, ()>) {
        let (settings, services) = (self.settings.clone(), self.services.clone());
        let share = owner.map_or_else(
            || services.budget.share(&settings.name),
            |it| services.budget.share(&it.id),
        );
        let (connection, incoming, ends) =
            Connection::new(settings.clone(), services.clone(), share);
        let transport = match &self.settings.endpoint {
            Endpoint::Child(launch) => {
                child::run((settings, launch.clone()), services, self.launcher.clone(), ends)
                    .boxed()
            }
            Endpoint::Remote(server) => remote::run(server.clone(), ends).boxed(),
            Endpoint::Linked(transport) => transport.clone().carry(ends),
        };
        (connection, incoming, transport)
    }

    /// Returns whether lists show it. A profile may have them show tools that cannot be called.
    pub(super) fn lists(&self, authority: &Authority<'_>, request: &Request<'_>) -> bool {
        let tool = self.settings.profile.as_ref().zip(request.text(TOOL));
        let is_fixed = tool.is_some_and(|(profile, tool)| profile.listed_tools().contains(&tool));
        is_fixed && authority.role.has_allow_for(&request.target) || authority.lists(request)
    }

    pub(super) fn check_not_given_up(&self) -> Result<(), Refusal> {
        self.refusal.get().cloned().map_or(Ok(()), Err)
    }

    /// Refuses it until we restart. The first reason is kept.
    pub(super) fn give_up(&self, why: &Refusal) -> Refusal {
        let refusal = self.refusal.get_or_init(|| {
            let whose = match why.is_final {
                true => "the guest and this sidecar restart",
                false => "the sidecar restarts",
            };
            let message = format!("{why} This is final until {whose}.");
            Refusal { is_final: true, ..Refusal::new(why.code, message).retryable(false) }
        });
        self.given_up.cancel();
        refusal.clone()
    }

    /// Tells the operator how the server differs from its pin.
    pub(super) fn report(&self, differences: &[String]) -> Refusal {
        let server = self.settings.name.as_str();
        self.services.mismatches.with_label_values(&[server]).inc();
        let remedy = format!("to accept this, {}", self.settings.pin_remedy());
        error!(server, "it differs from keystile.lock, and is refused; {remedy}");
        let shown = if self.settings.profile.is_some() { 0 } else { MAX_DIFFERENCES_LOGGED };
        for line in differences.iter().take(shown) {
            error!(server, "{}", self.services.secrets.redact(line).as_ref().unwrap_or(line));
        }
        if let more @ 1.. = differences.len().saturating_sub(shown) {
            let remedy = format!("`keystile pin --check {server}` shows all");
            error!(server, "{more} difference(s) not shown; {remedy}");
        }
        Refusal::new(Code::PinMismatch, PIN_MISMATCH)
    }

    /// A server that changed while it ran could look right again after a restart.
    pub(super) fn distrust(&self, differences: &[String]) -> Refusal {
        self.give_up(&self.report(differences))
    }
}

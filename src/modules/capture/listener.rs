//! The guest's listener: who gets a link.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus::{IntCounterVec, IntGauge};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::link::{Link, LinkError, Side};
use super::{guest::GuestEnd, requests};
use crate::domain::{Code, Refusal, Token, lock};
use crate::engine::{NewSession, Sessions};
use crate::modules::gateway::Settings;
use crate::os;
use crate::os::net::{Stream, listen, without_delay};
use crate::server::AppState;
use crate::telemetry::Registry;

/// Every process on the host comes from the same address, so strangers cannot be told apart from
/// the host until they fail. When there are this many, the oldest is closed.
const MAX_UNPROVEN: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The oldest is closed here too, since a host that has died may leave its link half open.
const MAX_LINKS: usize = 8;

pub struct LinkMetrics {
    active: IntGauge,
    refusals: IntCounterVec,
}

impl LinkMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let active = registry.gauge("links_active", "Hosts that are linked to this guest.")?;
        let help = "Connections that got no link.";
        Ok(Self { active, refusals: registry.counters("link_refusals_total", help, &["reason"])? })
    }
}

pub struct LinkListener {
    pub end: GuestEnd,
    server: Arc<Settings>,
    sessions: Sessions,
    metrics: LinkMetrics,
    /// One session for the whole run, from the first link on. Linking again gives no more time.
    token: Mutex<Option<Arc<Token>>>,
    unproven: EvictingLimiter,
    links: EvictingLimiter,
    /// The reasons that have been logged. Strangers must not be able to fill the log.
    logged: Mutex<HashSet<&'static str>>,
}

/// Limits concurrent work by cancelling the oldest.
#[derive(Default)]
struct EvictingLimiter(Mutex<VecDeque<CancellationToken>>);

impl EvictingLimiter {
    /// Returns `None` if the work was cancelled for a newer one.
    async fn run<T>(&self, limit: usize, work: impl Future<Output = T>) -> Option<T> {
        let slot = CancellationToken::new();
        {
            let mut taken = lock(&self.0);
            taken.retain(|slot| !slot.is_cancelled());
            taken.push_back(slot.clone());
            let excess = taken.len().saturating_sub(limit);
            taken.drain(..excess).for_each(|oldest| oldest.cancel());
        }
        let _leaving = slot.drop_guard_ref();
        slot.run_until_cancelled(work).await
    }
}

impl LinkListener {
    pub fn new(
        end: GuestEnd,
        server: Arc<Settings>,
        sessions: Sessions,
        metrics: LinkMetrics,
    ) -> Self {
        let (token, unproven, links, logged) = Default::default();
        Self { end, server, sessions, metrics, token, unproven, links, logged }
    }

    pub async fn open(self: Arc<Self>, state: Arc<AppState>) -> Result<(), String> {
        self.end.check_vm()?;
        let address = self.end.listen;
        let cannot = |error| format!("cannot open the link listener at {address}: {error}");
        let listener = listen(address).map_err(cannot)?;
        let address = listener.local_addr().map_err(cannot)?.to_string();
        info!(door = "link", address, "listening");
        state.tasks.clone().spawn(self.accept(listener, state));
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, state: Arc<AppState>) {
        while let Some(accepted) = state.draining.run_until_cancelled(listener.accept()).await {
            let accepted = accepted.map(|(stream, peer)| (stream, peer.ip().to_canonical()));
            match accepted.and_then(|(stream, peer)| Ok((without_delay(stream)?, peer))) {
                Ok((stream, peer)) if self.end.allow_from.contains(&peer) => {
                    state.tasks.spawn(Arc::clone(&self).admit(stream, Arc::clone(&state)));
                    // Accepted connections get to run before newer ones can evict them.
                    tokio::task::yield_now().await;
                }
                Ok((_, peer)) => self.refused("source", &format!("{peer} is not in `allow_from`")),
                Err(_) => sleep(Duration::from_millis(10)).await,
            }
        }
    }

    fn refused(&self, reason: &'static str, why: &str) {
        self.metrics.refusals.with_label_values(&[reason]).inc();
        if lock(&self.logged).insert(reason) || reason == "binding_mismatch" {
            warn!(reason, "a link was refused: {why}");
        }
    }

    async fn admit(self: Arc<Self>, stream: Stream, state: Arc<AppState>) {
        let agree = self.end.terms.agree(Side::Guest, stream, self.server.max_request);
        let agree = self.unproven.run(MAX_UNPROVEN, timeout(HANDSHAKE_TIMEOUT, agree));
        let agreed = state.draining.run_until_cancelled(agree).await.flatten().and_then(Result::ok);
        match agreed.unwrap_or(Err(LinkError::Closed)) {
            Ok(link) => self.serve(link, &state).await,
            Err(LinkError::Unauthentic) => self.refused("secret", "it does not know the secret"),
            Err(LinkError::Closed) => self.refused("silent", "it did not finish the handshake"),
            Err(LinkError::Mismatch(parts)) => {
                let why = format!("the host's binding has another {parts}");
                self.refused("binding_mismatch", &why);
            }
        }
    }

    async fn serve(&self, link: Link, state: &Arc<AppState>) {
        let token = self.token().inspect_err(|why| warn!("a link got no session: {why}"));
        let Ok(token) = token else { return };
        info!("a host is linked");
        self.metrics.active.inc();
        self.links.run(MAX_LINKS, requests::serve(link, state, &self.server, &token)).await;
        self.metrics.active.dec();
        info!("a link has ended");
    }

    fn token(&self) -> Result<Arc<Token>, Refusal> {
        let mut token = lock(&self.token);
        if let Some(token) = &*token {
            return Ok(Arc::clone(token));
        }
        let vars = self.end.vars.clone();
        let role = self.sessions.roles().get(&self.end.role).filter(|it| it.admits(&vars)).cloned();
        let role = role.ok_or(Refusal::new(Code::Denied, "a reload has taken its role away"))?;
        let minted = self.sessions.mint(NewSession::new(role, vars), os::now())?;
        Ok(Arc::clone(token.insert(Arc::new(minted.token))))
    }
}

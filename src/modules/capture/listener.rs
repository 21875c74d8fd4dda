//! The guest's door: who gets a link.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::requests;
use crate::domain::{Code, Refusal, Token, lock};
use crate::engine::NewSession;
use crate::modules::capture::GuestEnd;
use crate::modules::capture::link::{LinkError, Side};
use crate::modules::gateway::Server;
use crate::os;
use crate::os::net::{Stream, without_delay};
use crate::server::AppState;

/// Every process on the host comes from the same address, so strangers cannot be told apart from
/// the host until they fail. When there are this many, the oldest makes way.
const MAX_UNPROVEN: usize = 256;
const FOR_THE_HANDSHAKE: Duration = Duration::from_secs(5);
/// Likewise, since a host that has died may leave its link half open.
const MAX_LINKS: usize = 8;

struct Door {
    inside: Arc<AppState>,
    end: Arc<GuestEnd>,
    server: Arc<Server>,
    /// One session for the whole run, from the first link on. Linking again buys no more time.
    token: Mutex<Option<Arc<Token>>>,
    unproven: Places,
    links: Places,
    /// The reasons that have been logged. Strangers must not be able to fill the log.
    logged: Mutex<HashSet<&'static str>>,
}

/// Room for a few, in which the newest always gets a place.
#[derive(Default)]
struct Places(Mutex<VecDeque<CancellationToken>>);

impl Places {
    /// Nothing if it had to make way.
    async fn hold<T>(&self, most: usize, work: impl Future<Output = T>) -> Option<T> {
        let place = CancellationToken::new();
        {
            let mut taken = lock(&self.0);
            taken.retain(|place| !place.is_cancelled());
            taken.push_back(place.clone());
            let excess = taken.len().saturating_sub(most);
            taken.drain(..excess).for_each(|oldest| oldest.cancel());
        }
        let _leaving = place.drop_guard_ref();
        place.run_until_cancelled(work).await
    }
}

/// Returns once the sidecar drains and every request under way has been answered.
pub async fn serve(listener: TcpListener, end: Arc<GuestEnd>, inside: Arc<AppState>) {
    let Some(server) = inside.dispatcher.server(&end.server).cloned() else { return };
    let (token, unproven, links, logged) = Default::default();
    let (door, tasks) = (
        Arc::new(Door { inside, end, server, token, unproven, links, logged }),
        TaskTracker::new(),
    );
    while let Some(accepted) = door.inside.draining.run_until_cancelled(listener.accept()).await {
        match accepted
            .and_then(|(stream, peer)| Ok((without_delay(stream)?, peer.ip().to_canonical())))
        {
            Ok((stream, peer)) if door.end.allow_from.contains(&peer) => {
                let door = Arc::clone(&door);
                tasks.spawn(async move { door.admit(stream).await });
                // Those who have come get to speak before more can crowd them out.
                tokio::task::yield_now().await;
            }
            Ok((_, peer)) => door.refused("source", &format!("{peer} is not in `allow_from`")),
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

impl Door {
    fn refused(&self, reason: &'static str, why: &str) {
        self.inside.metrics.link_refusals.with_label_values(&[reason]).inc();
        if lock(&self.logged).insert(reason) || reason == "binding_mismatch" {
            warn!(reason, "a link was refused: {why}");
        }
    }

    async fn admit(&self, stream: Stream) {
        let agree = self.end.terms.agree(Side::Guest, stream, self.server.settings().max_request);
        let agree = self.unproven.hold(MAX_UNPROVEN, timeout(FOR_THE_HANDSHAKE, agree));
        let link = match self
            .inside
            .draining
            .run_until_cancelled(agree)
            .await
            .flatten()
            .and_then(Result::ok)
        {
            Some(Ok(link)) => link,
            Some(Err(LinkError::Unauthentic)) => {
                return self.refused("secret", "it does not know the secret");
            }
            Some(Err(LinkError::Mismatch(parts))) => {
                return self.refused(
                    "binding_mismatch",
                    &format!("the host's binding has another {parts}"),
                );
            }
            Some(Err(LinkError::Closed)) | None => {
                return self.refused("silent", "it did not finish the handshake");
            }
        };
        match self.token() {
            Ok(token) => {
                info!("a host is linked");
                self.inside.metrics.links.inc();
                self.links
                    .hold(MAX_LINKS, requests::serve(link, &self.inside, &self.server, &token))
                    .await;
                self.inside.metrics.links.dec();
                info!("a link has ended");
            }
            Err(refusal) => warn!("a link got no session: {refusal}"),
        }
    }

    fn token(&self) -> Result<Arc<Token>, Refusal> {
        let mut token = lock(&self.token);
        if let Some(token) = &*token {
            return Ok(Arc::clone(token));
        }
        let vars = self.end.vars.clone();
        let role =
            lock(&self.inside.roles).get(&self.end.role).filter(|role| role.admits(&vars)).cloned();
        let role =
            role.ok_or_else(|| Refusal::new(Code::Denied, "a reload has taken its role away"))?;
        let minted = self
            .inside
            .engine
            .mint(NewSession { role, vars, ttl: None, standing: None }, os::now())?;
        Ok(Arc::clone(token.insert(Arc::new(minted.token))))
    }
}

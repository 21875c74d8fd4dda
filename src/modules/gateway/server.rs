//! One `[servers.NAME]`: its running instances, and the calls that its clients may cancel.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::error;

use super::audience::ClientKey;
use super::instance::Instance;
use super::pin::Pinned;
use super::upstream::Transport;
use super::{Lifetime, Services, Settings};
use crate::domain::{Code, Refusal, SessionId, lock};
use crate::engine::Session;
use crate::os;
use crate::server::Fairness;

const MAX_DIFFERENCES_LOGGED: usize = 20;

pub struct Server {
    pub(super) settings: Arc<Settings>,
    pub(super) transport: Box<dyn Transport>,
    pub(super) pinned: Option<Pinned>,
    pub(super) lifetime: Lifetime,
    /// Why it is refused until we restart, and a token that is cancelled when that is set.
    verdict: OnceLock<Refusal>,
    pub(super) given_up: CancellationToken,
    /// For the reads that its profile calls large.
    pub(super) turns: Arc<Semaphore>,
    pub(super) fairness: Fairness,
    /// By their owner. A shared one has none.
    instances: Mutex<HashMap<Option<SessionId>, Arc<Instance>>>,
    calls: Mutex<Cancellable>,
}

/// For each client, its calls under way: a serial number, the client's id, and the means.
#[derive(Default)]
struct Cancellable {
    serial: u64,
    by_client: BTreeMap<(ClientKey, u64), (Value, CancellationToken)>,
}

impl Server {
    pub fn new(
        settings: Arc<Settings>,
        transport: Box<dyn Transport>,
        pinned: Option<Pinned>,
        lifetime: Lifetime,
    ) -> Self {
        let (verdict, given_up, fairness, instances, calls) = Default::default();
        let turns = Arc::new(Semaphore::new(1));
        Self {
            settings,
            transport,
            pinned,
            lifetime,
            verdict,
            given_up,
            turns,
            fairness,
            instances,
            calls,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn pinned(&self) -> Option<&Pinned> {
        self.pinned.as_ref()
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

    fn owner(&self, session: &Session) -> Option<SessionId> {
        (!self.settings.is_shared).then(|| session.id.clone())
    }

    pub(super) fn running_instance(&self, session: &Session) -> Option<Arc<Instance>> {
        lock(&self.instances).get(&self.owner(session)).cloned()
    }

    pub(super) fn instance(
        self: &Arc<Self>,
        session: &Arc<Session>,
        services: &Services,
    ) -> Result<Arc<Instance>, Refusal> {
        self.check_not_given_up()?;
        let (mut instances, owner) = (lock(&self.instances), self.owner(session));
        if let Some(instance) = instances.get(&owner) {
            return Ok(Arc::clone(instance));
        }
        let (limit, now) = (self.settings.max_instances, os::now());
        instances.retain(|_, instance| !instance.is_orphaned(now));
        if instances.len() >= limit {
            let message = format!(
                "All {limit} instances of this server are in use (max_instances). Try again later."
            );
            return Err(Refusal::new(Code::Overloaded, message));
        }
        let session = owner.is_some().then(|| Arc::clone(session));
        let instance = Arc::new(Instance::new(session, services.clone()));
        instances.insert(owner.clone(), Arc::clone(&instance));
        let (server, supervised) = (Arc::clone(self), Arc::clone(&instance));
        self.lifetime.instances.spawn(async move {
            supervised.supervise(&server).await;
            lock(&server.instances).remove(&owner);
        });
        Ok(instance)
    }

    /// Tells the operator how the server differs from its pin.
    pub(super) fn report(&self, differences: &[String], services: &Services) -> Refusal {
        let server = self.settings.name.as_str();
        services.metrics.server_pin_mismatches.with_label_values(&[server]).inc();
        error!(
            server,
            "it differs from keystile.lock, and is refused; to accept this, run `{}` and restart",
            self.settings.pin_command()
        );
        let shown = if self.settings.profile.is_some() { 0 } else { MAX_DIFFERENCES_LOGGED };
        for difference in differences.iter().take(shown) {
            error!(server, "{difference}");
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
    pub(super) fn distrust(&self, differences: &[String], services: &Services) -> Refusal {
        self.give_up(&self.report(differences, services))
    }

    pub(super) fn register(&self, client: ClientKey, id: Value) -> Registered<'_> {
        let (mut calls, cancelled) = (lock(&self.calls), CancellationToken::new());
        calls.serial += 1;
        let key = (client, calls.serial);
        calls.by_client.insert(key.clone(), (id, cancelled.clone()));
        Registered { server: self, key, cancelled }
    }

    /// If two of a client's calls have the id, nothing says which is meant, and both go on.
    pub(super) fn cancel(&self, client: &ClientKey, id: &Value) {
        let calls = lock(&self.calls);
        let theirs = calls.by_client.range((client.clone(), 0)..=(client.clone(), u64::MAX));
        let meant: Vec<_> = theirs.map(|(_, call)| call).filter(|(known, _)| known == id).collect();
        if let [(_, cancelled)] = meant.as_slice() {
            cancelled.cancel();
        }
    }
}

pub(super) struct Registered<'a> {
    server: &'a Server,
    key: (ClientKey, u64),
    pub cancelled: CancellationToken,
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        lock(&self.server.calls).by_client.remove(&self.key);
    }
}

fn pin_mismatch() -> Refusal {
    let message =
        "The server differs from what its operator pinned, so it is refused. Tell your operator.";
    Refusal::new(Code::PinMismatch, message)
}

//! The running instances of one server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::{Instance, Server};
use crate::domain::{Code, Refusal, SessionId, lock};
use crate::engine::Session;
use crate::os;

/// The instances by their owner. A shared one has none.
#[derive(Default)]
pub struct Instances(Mutex<HashMap<Option<SessionId>, Arc<Instance>>>);

fn owner(server: &Server, session: &Session) -> Option<SessionId> {
    (!server.settings.is_shared).then(|| session.id.clone())
}

impl Instances {
    pub fn running(&self, server: &Server, session: &Session) -> Option<Arc<Instance>> {
        lock(&self.0).get(&owner(server, session)).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Instance>> {
        lock(&self.0).values().cloned().collect()
    }

    /// Returns the session's instance, and starts one if there is none.
    pub fn get(
        self: &Arc<Self>,
        server: &Arc<Server>,
        session: &Arc<Session>,
    ) -> Result<Arc<Instance>, Refusal> {
        server.check_not_given_up()?;
        let (mut instances, owner) = (lock(&self.0), owner(server, session));
        if let Some(instance) = instances.get(&owner) {
            return Ok(Arc::clone(instance));
        }
        let (limit, now) = (server.settings.max_instances, os::now());
        instances.retain(|_, instance| !instance.is_orphaned(now));
        if instances.len() >= limit {
            let message = format!(
                "All {limit} instances of this server are in use (max_instances). Try again later."
            );
            return Err(Refusal::new(Code::Overloaded, message));
        }
        let instance = Instance::new(server.clone(), owner.is_some().then(|| session.clone()));
        instances.insert(owner.clone(), Arc::clone(&instance));
        let (all, supervised) = (Arc::clone(self), Arc::clone(&instance));
        server.lifetime.instances.spawn(async move {
            supervised.supervise().await;
            lock(&all.0).remove(&owner);
        });
        Ok(instance)
    }
}

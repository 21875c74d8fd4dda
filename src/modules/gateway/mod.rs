//! The MCP gateway: any server, behind the same engine.

mod audience;
mod exchange;
mod instance;
pub mod pin;
mod profile;
mod request;
mod results;
mod scrub;
mod server;
mod settings;
mod subscriptions;
pub mod template;
pub mod transport;
pub mod upstream;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use exchange::{Answer, Client, Exchange};
pub use profile::{Preset, Profile};
pub use scrub::Redactor;
pub use server::Server;
pub use settings::{Endpoint, Launch, Remote, SERVERS, Settings};

use super::Module;
use crate::engine::Engine;
use crate::policy::{Offer, Table, Target};
use crate::telemetry::Metrics;

/// What the gateway needs of a running sidecar.
#[derive(Clone)]
pub struct Services {
    pub engine: Arc<Engine>,
    pub metrics: Arc<Metrics>,
}

/// How the gateway's work comes to an end. All its servers share one.
#[derive(Clone, Default)]
pub struct Lifetime {
    /// Ends the streams, which would otherwise never end.
    draining: CancellationToken,
    calls: TaskTracker,
    stopping: CancellationToken,
    instances: TaskTracker,
}

impl Lifetime {
    /// Fails the calls that are left, and waits until every child is gone.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.instances.close();
        self.instances.wait().await;
    }
}

pub struct Gateway {
    servers: BTreeMap<String, Arc<Server>>,
    lifetime: Lifetime,
}

impl Gateway {
    pub fn new(servers: Vec<Server>, lifetime: Lifetime) -> Self {
        let by_name = |server: Server| (server.settings().name.clone(), Arc::new(server));
        Self { servers: servers.into_iter().map(by_name).collect(), lifetime }
    }
}

impl Module for Gateway {
    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<BTreeMap<String, settings::Spec>>()
    }

    fn targets(table: &Table<'_>) -> Vec<Target> {
        let names = table.clone().into_named().unwrap_or_default().into_iter();
        names
            .map(|(name, _)| Target { name: name.into_inner(), offer: Offer::Server(None) })
            .collect()
    }

    fn server(&self, target: &str) -> Option<&Arc<Server>> {
        self.servers.get(target)
    }

    fn is_ready(&self) -> bool {
        !self.lifetime.draining.is_cancelled()
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        let Lifetime { draining, calls, .. } = &self.lifetime;
        async {
            draining.cancel();
            calls.close();
            calls.wait().await;
            self.lifetime.stop().await;
        }
        .boxed()
    }
}

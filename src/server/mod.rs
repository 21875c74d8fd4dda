//! The doors. They check and translate, and hold no logic of their own.

pub mod admin;
pub mod agent;
pub mod control;
mod fairness;
pub mod http;
pub mod listener;
mod mcp;
pub use fairness::Fairness;
mod session;

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::engine::Engine;
use crate::modules::Dispatcher;
use crate::modules::custody::endpoint::routes as nostr;
use crate::modules::gateway::Services;
use crate::policy::{Limits, Roles};
use crate::telemetry::Metrics;

/// What the doors open onto.
pub struct AppState {
    pub engine: Arc<Engine>,
    pub dispatcher: Dispatcher,
    pub metrics: Arc<Metrics>,
    /// Replaced by a reload.
    pub roles: Mutex<Roles>,
    pub limits: Limits,
    /// Cancelled when the sidecar begins to drain.
    pub draining: CancellationToken,
    /// For connections that outlive their request. The drain waits for them.
    pub tasks: TaskTracker,
    pub door: nostr::Door,
    /// For parsing. A server has its own, for judging.
    pub fairness: Fairness,
}

impl AppState {
    pub fn services(&self) -> Services {
        Services { engine: Arc::clone(&self.engine), metrics: Arc::clone(&self.metrics) }
    }
}

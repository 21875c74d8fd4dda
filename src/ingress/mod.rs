//! The doors. They check and translate, and hold no logic of their own.

pub mod acp;
mod activity;
pub mod admin;
pub mod agent;
pub mod control;
mod http;
pub mod link;
mod mcp;
pub mod nostr;
pub mod server;
mod session;

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::engine::Engine;
use crate::modules::gateway::Services;
use crate::modules::{Dispatcher, Fairness};
use crate::policy::{Limits, Roles};
use crate::telemetry::Metrics;

/// What the doors open onto.
pub struct Inside {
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

impl Inside {
    fn services(&self) -> Services {
        Services { engine: Arc::clone(&self.engine), metrics: Arc::clone(&self.metrics) }
    }
}

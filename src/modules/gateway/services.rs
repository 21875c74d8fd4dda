//! What the gateway's servers need of the sidecar.

use std::sync::Arc;

use prometheus::{IntCounterVec, IntGaugeVec};

use super::upstream::Upkeep;
use crate::engine::{SystemPermits, Verifier};
use crate::policy::Diagnostic;
use crate::server::{Host, Launcher, Secrets};

pub struct Services {
    pub verifier: Verifier,
    pub upkeep: SystemPermits<Upkeep>,
    pub secrets: Arc<Secrets>,
    pub launcher: Launcher,
    pub instances: IntGaugeVec,
    pub failures: IntCounterVec,
    pub pin_mismatches: IntCounterVec,
    pub messages_dropped: IntCounterVec,
}

impl Services {
    pub fn new(host: &mut Host<'_>) -> Result<Arc<Self>, Diagnostic> {
        let (metrics, target) = (host.metrics, &["target"]);
        Ok(Arc::new(Self {
            verifier: host.verifier,
            upkeep: host.take()?,
            secrets: Arc::clone(&host.secrets),
            launcher: host.launcher.clone(),
            instances: metrics.gauges(
                "server_instances",
                "Running instances of a server.",
                target,
            )?,
            failures: metrics.counters(
                "server_failures_total",
                "Times that a server did not start, or was lost.",
                target,
            )?,
            pin_mismatches: metrics.counters(
                "server_pin_mismatches_total",
                "Times that a server differed from its pin.",
                target,
            )?,
            messages_dropped: metrics.counters(
                "server_messages_dropped_total",
                "Messages from a server that reached no client.",
                &["target", "reason"],
            )?,
        }))
    }
}

//! What the gateway's servers need of the sidecar.

use std::sync::Arc;

use prometheus::{IntCounterVec, IntGaugeVec};

use super::upstream::Upkeep;
use crate::engine::{SystemPermits, Verifier};
use crate::modules::network::Egress;
use crate::policy::Diagnostic;
use crate::protocol::budget::Budget;
use crate::server::{Host, Secrets};

pub struct Services {
    pub verifier: Verifier,
    pub upkeep: SystemPermits<Upkeep>,
    pub secrets: Arc<Secrets>,
    pub egress: Arc<Egress>,
    pub budget: Arc<Budget>,
    pub instances: IntGaugeVec,
    pub failures: IntCounterVec,
    pub mismatches: IntCounterVec,
    pub dropped: IntCounterVec,
}

impl Services {
    pub fn new(host: &mut Host<'_>) -> Result<Self, Diagnostic> {
        let (metrics, target) = (host.metrics, &["target"]);
        let help = "Running instances of a server.";
        let instances = metrics.gauges("server_instances", help, target)?;
        let help = "Times that a server did not start, or was lost.";
        let failures = metrics.counters("server_failures_total", help, target)?;
        let help = "Times that a server differed from its pin.";
        let mismatches = metrics.counters("server_pin_mismatches_total", help, target)?;
        let help = "Messages from a server that reached no client.";
        let dropped =
            metrics.counters("server_messages_dropped_total", help, &["target", "reason"])?;
        let (verifier, upkeep) = (host.verifier, host.take()?);
        let (secrets, budget) = (host.secrets.clone(), host.budget.clone());
        Ok(Self {
            verifier,
            upkeep,
            secrets,
            egress: Egress::of(host)?,
            budget,
            instances,
            failures,
            mismatches,
            dropped,
        })
    }
}

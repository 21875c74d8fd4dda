//! Prometheus metrics. Labels come from the policy or from enums, never from callers.

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Result,
    TextEncoder,
};

use crate::domain::{Code, Level};

const DURATION_BUCKETS: [f64; 12] =
    [0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 30.0];

/// Where metrics are registered. Each name gets the prefix `keystile_`.
#[derive(Debug)]
pub struct Registry(prometheus::Registry);

impl Registry {
    pub fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.add(IntCounter::new(name, help)?)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauge(&self, name: &str, help: &str) -> Result<IntGauge> {
        self.add(IntGauge::new(name, help)?)
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntGaugeVec> {
        self.add(IntGaugeVec::new(Opts::new(name, help), labels)?)
    }

    fn add<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.0.register(Box::new(metric.clone())).map(|()| metric)
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.0.gather())
    }
}

/// The metrics of the core. Each module registers its own.
#[derive(Debug)]
pub struct Metrics {
    pub registry: Registry,
    pub decisions: IntCounterVec,
    pub rule_decisions: IntCounterVec,
    refusals: IntCounterVec,
    pub request_duration: HistogramVec,
    pub sessions_active: IntGauge,
    pub buffered: IntGauge,
    protection_level: IntGaugeVec,
    pub network_fenced: IntGauge,
    pub network_fence_missing: IntGauge,
    pub approvals: IntCounterVec,
    pub approvals_waiting: IntGauge,
    pub audit_failures: IntCounter,
    policy_reloads: IntCounterVec,
    policy_info: IntGaugeVec,
    policy_reload_failed: IntGauge,
    pub restart_required: IntGauge,
    pub learning: IntGauge,
}

impl Metrics {
    pub fn new<'a>(targets: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let all = Registry(prometheus::Registry::new_custom(Some("keystile".into()), None)?);
        let build = all.gauges("build_info", "The running build.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let duration = HistogramOpts::new("request_duration_seconds", "Time to answer a request.")
            .buckets(DURATION_BUCKETS.into());
        let metrics = Self {
            decisions: all.counters(
                "decisions_total",
                "Engine decisions.",
                &["target", "decision"],
            )?,
            rule_decisions: all.counters(
                "rule_decisions_total",
                "Decisions, by the rule that made them.",
                &["role", "rule", "decision"],
            )?,
            refusals: all.counters("refusals_total", "Errors returned to agents.", &["code"])?,
            request_duration: all.add(HistogramVec::new(duration, &["target"])?)?,
            sessions_active: all.gauge("sessions_active", "Sessions that have not ended.")?,
            buffered: all.gauge("buffered_bytes", "Bytes that messages hold of the budget.")?,
            protection_level: all.gauges(
                "protection_level",
                "1 for the level of what we start.",
                &["level"],
            )?,
            network_fenced: all.gauge(
                "network_fenced",
                "1 if a probe from inside the agent's fence found no way out.",
            )?,
            network_fence_missing: all.gauge(
                "network_fence_missing",
                "1 if a program that is to be fenced has a way out.",
            )?,
            approvals: all.counters(
                "approvals_total",
                "Questions, by how they ended.",
                &["outcome"],
            )?,
            approvals_waiting: all
                .gauge("approvals_waiting", "Questions that wait for a person's answer.")?,
            audit_failures: all
                .counter("audit_failures_total", "Audit lines that were not written.")?,
            policy_reloads: all.counters(
                "policy_reloads_total",
                "Reloads of the policy.",
                &["outcome"],
            )?,
            policy_info: all.gauges("policy_info", "The policy that is in force.", &["digest"])?,
            policy_reload_failed: all.gauge(
                "policy_reload_failed",
                "1 while an older policy is in force, since the file was refused.",
            )?,
            restart_required: all
                .gauge("restart_required", "1 while a change to the policy waits for a restart.")?,
            learning: all
                .gauge("learning", "1 while requests that no rule matches are let through.")?,
            registry: all,
        };

        // A series that exists from the start lets `rate()` see its first step.
        targets.into_iter().for_each(|target| metrics.announce_target(target));
        metrics.policy_reloads.with_label_values(&["applied"]);
        metrics.policy_reloads.with_label_values(&["refused"]);
        for outcome in ["approve", "reject", "void"] {
            metrics.approvals.with_label_values(&[outcome]);
        }
        for code in Code::ALL {
            metrics.refusals.with_label_values(&[code.as_str()]);
        }
        Ok(metrics)
    }

    pub fn announce_target(&self, target: &str) {
        self.decisions.with_label_values(&[target, "allow"]);
        self.decisions.with_label_values(&[target, "deny"]);
        self.request_duration.with_label_values(&[target]);
    }

    pub fn set_protection_level(&self, measured: Option<Level>) {
        for level in Level::ALL {
            let gauge = self.protection_level.with_label_values(&[level.as_str()]);
            gauge.set((Some(level) == measured).into());
        }
    }

    pub fn set_policy(&self, digest: &str) {
        self.policy_info.reset();
        self.policy_info.with_label_values(&[digest]).set(1);
    }

    pub fn count_reload(&self, is_applied: bool) {
        let outcome = if is_applied { "applied" } else { "refused" };
        self.policy_reloads.with_label_values(&[outcome]).inc();
        self.policy_reload_failed.set((!is_applied).into());
    }

    pub fn count_refusal(&self, code: Code) {
        self.refusals.with_label_values(&[code.as_str()]).inc();
    }
}

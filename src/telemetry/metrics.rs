//! Prometheus metrics. Labels come from the policy or from enums, never from callers.

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result, TextEncoder,
};

use crate::domain::{Code, Level};

const DURATION_BUCKETS: [f64; 12] =
    [0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 30.0];

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    pub decisions: IntCounterVec,
    pub rule_decisions: IntCounterVec,
    refusals: IntCounterVec,
    pub request_duration: HistogramVec,
    pub sessions_active: IntGauge,
    pub events_published: IntCounter,
    pub relay_connected: IntGauge,
    pub relay_connections: IntCounter,
    activity_frames: IntCounterVec,
    pub activity_refusals: IntCounterVec,
    pub activity_retained: IntGauge,
    pub server_instances: IntGaugeVec,
    pub server_failures: IntCounterVec,
    pub server_pin_mismatches: IntCounterVec,
    pub server_messages_dropped: IntCounterVec,
    pub links: IntGauge,
    pub link_refusals: IntCounterVec,
    protection_level: IntGaugeVec,
    pub audit_failures: IntCounter,
    policy_reloads: IntCounterVec,
    policy_info: IntGaugeVec,
    policy_reload_failed: IntGauge,
    pub restart_required: IntGauge,
}

impl Metrics {
    pub fn new<'a>(targets: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let registry = Registry::new_custom(Some("keystile".into()), None)?;
        let counters = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let counter = |name: &str, help: &str| register(&registry, IntCounter::new(name, help)?);
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help)?);

        let build = IntGaugeVec::new(Opts::new("build_info", "The running build."), &["version"])?;
        register(&registry, build)?.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let duration = HistogramOpts::new("request_duration_seconds", "Time to answer a request.")
            .buckets(DURATION_BUCKETS.into());

        let instances = Opts::new("server_instances", "Running instances of a server.");
        let policy = Opts::new("policy_info", "The policy that is in force.");
        let protection = Opts::new("protection_level", "1 for the level of what we start.");

        let metrics = Self {
            decisions: counters("decisions_total", "Engine decisions.", &["target", "decision"])?,
            rule_decisions: counters(
                "rule_decisions_total",
                "Decisions, by the rule that made them.",
                &["role", "rule", "decision"],
            )?,
            refusals: counters("refusals_total", "Errors returned to agents.", &["code"])?,
            request_duration: register(&registry, HistogramVec::new(duration, &["target"])?)?,
            sessions_active: gauge("sessions_active", "Sessions that have not ended.")?,
            events_published: counter("events_published_total", "Events the relay accepted.")?,
            relay_connected: gauge("relay_connected", "1 while the relay can take requests.")?,
            relay_connections: counter("relay_connections_total", "Usable relay connections.")?,
            activity_frames: counters(
                "activity_frames_total",
                "Activity frames, by what came of them.",
                &["outcome"],
            )?,
            activity_refusals: counters(
                "activity_refusals_total",
                "Activity frames that the relay refused.",
                &["reason"],
            )?,
            activity_retained: gauge(
                "activity_retained",
                "Ended turns that the relay has not confirmed.",
            )?,
            server_instances: register(&registry, IntGaugeVec::new(instances, &["target"])?)?,
            server_failures: counters(
                "server_failures_total",
                "Times that a server did not start, or was lost.",
                &["target"],
            )?,
            server_pin_mismatches: counters(
                "server_pin_mismatches_total",
                "Times that a server differed from its pin.",
                &["target"],
            )?,
            server_messages_dropped: counters(
                "server_messages_dropped_total",
                "Messages from a server that reached no client.",
                &["target", "reason"],
            )?,
            links: gauge("links_active", "Hosts that are linked to this guest.")?,
            link_refusals: counters(
                "link_refusals_total",
                "Connections that got no link.",
                &["reason"],
            )?,
            protection_level: register(&registry, IntGaugeVec::new(protection, &["level"])?)?,
            audit_failures: counter("audit_failures_total", "Audit lines that were not written.")?,
            policy_reloads: counters(
                "policy_reloads_total",
                "Reloads of the policy.",
                &["outcome"],
            )?,
            policy_info: register(&registry, IntGaugeVec::new(policy, &["digest"])?)?,
            policy_reload_failed: gauge(
                "policy_reload_failed",
                "1 while an older policy is in force, since the file was refused.",
            )?,
            restart_required: gauge(
                "restart_required",
                "1 while a change to the policy waits for a restart.",
            )?,
            registry,
        };
        // A series that exists from the start lets `rate()` see its first step.
        for target in targets {
            metrics.decisions.with_label_values(&[target, "allow"]);
            metrics.decisions.with_label_values(&[target, "deny"]);
            metrics.request_duration.with_label_values(&[target]);
        }
        metrics.policy_reloads.with_label_values(&["applied"]);
        metrics.policy_reloads.with_label_values(&["refused"]);
        for code in Code::ALL {
            metrics.refusals.with_label_values(&[code.as_str()]);
        }
        metrics.count_frames("refused", 0);
        Ok(metrics)
    }

    pub fn add_server(&self, target: &str) {
        self.server_instances.with_label_values(&[target]);
        self.server_failures.with_label_values(&[target]);
        self.server_pin_mismatches.with_label_values(&[target]);
    }

    pub fn set_protection_level(&self, measured: Option<Level>) {
        for level in Level::ALL {
            self.protection_level
                .with_label_values(&[level.as_str()])
                .set((Some(level) == measured).into());
        }
    }

    pub fn set_policy(&self, digest: &str) {
        self.policy_info.reset();
        self.policy_info.with_label_values(&[digest]).set(1);
    }

    pub fn count_reload(&self, is_applied: bool) {
        self.policy_reloads
            .with_label_values(&[if is_applied { "applied" } else { "refused" }])
            .inc();
        self.policy_reload_failed.set((!is_applied).into());
    }

    pub fn count_refusal(&self, code: Code) {
        self.refusals.with_label_values(&[code.as_str()]).inc();
    }

    pub fn count_frames(&self, outcome: &'static str, count: u64) {
        self.activity_frames.with_label_values(&[outcome]).inc_by(count);
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> Result<M> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

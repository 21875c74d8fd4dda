//! Turns the engine's records into audit lines and metrics.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{borrow::Cow, path::PathBuf, time::Duration};

use serde::Serialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::domain::{Code, EventId, SessionId, lock};
use crate::engine::{Record, Sink, Unrecorded};
use crate::os::{self, STDERR, log_file};
use crate::telemetry::{Audit, Floods, Metrics};

const SUM_INTERVAL: Duration = Duration::from_secs(1);

pub struct Recorder {
    pub audit: Audit,
    pub metrics: Arc<Metrics>,
    floods: Mutex<Floods<SessionId, Entry<'static>>>,
    /// The last line could not be written.
    is_failing: AtomicBool,
}

/// What a line says, apart from when and how often. A sum leaves hosts out, since a caller can
/// make up any number of them.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct Entry<'a> {
    session: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_session: Option<Cow<'a, str>>,
    role: Cow<'a, str>,
    target: Cow<'a, str>,
    action: Cow<'a, str>,
    decision: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_id: Option<EventId>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    #[serde(flatten)]
    entry: &'a Entry<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

impl<'a> Entry<'a> {
    fn of<'r>(record: &Record<'r>, role: &'r str, text: fn(&'r str) -> Cow<'a, str>) -> Self {
        Self {
            session: text(record.session.id.as_str()),
            token_session: record.token_session.map(|id| text(id.as_str())),
            role: text(role),
            target: text(record.target),
            action: text(record.action),
            decision: record.decision.as_str(),
            rule: record.rule.map(text),
            code: record.code.map(Code::as_str),
            event_id: record.event_id,
        }
    }
}

impl Recorder {
    /// The audit file is not opened yet. Without one, lines go to stderr.
    pub fn new<'a>(
        audit: Option<PathBuf>,
        targets: impl Iterator<Item = &'a str>,
    ) -> prometheus::Result<Self> {
        let audit = Audit::new(move || match &audit {
            Some(path) => log_file::open(path),
            None => Ok(Box::new(STDERR.handle())),
        });
        let (floods, is_failing) = Default::default();
        Ok(Self { audit, metrics: Metrics::new(targets)?.into(), floods, is_failing })
    }

    fn write(&self, record: &Record<'_>) -> Result<(), Unrecorded> {
        let role = record.session.role();
        let kind = || Entry::of(record, &role.name, |text| text.to_owned().into());
        if record.is_routine
            && lock(&self.floods).absorb(&record.session.id, record.time.steady, kind)
        {
            return if self.is_failing.load(Ordering::Relaxed) { Err(Unrecorded) } else { Ok(()) };
        }
        let entry = &Entry::of(record, &role.name, Cow::Borrowed);
        let (host, port) = record.host.map(|it| (it.host.as_str(), it.port)).unzip();
        self.write_line(&Line { time: record.time.rfc3339(), entry, host, port, count: None })
    }

    /// Only a change is logged, or a full disk would flood the log too.
    fn write_line(&self, line: &Line<'_>) -> Result<(), Unrecorded> {
        let written = self.audit.write(line);
        match (&written, self.is_failing.swap(written.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                error!(%error, "cannot write the audit trail; requests are refused until it works")
            }
            (Ok(()), true) => info!("the audit trail is written again"),
            _ => {}
        }
        written.map_err(|_| Unrecorded).inspect_err(|_| self.metrics.audit_failures.inc())
    }

    fn write_sums(&self) {
        let now = os::now();
        lock(&self.floods).write_sums(now.steady, |entry, count| {
            let (time, count) = (now.rfc3339(), Some(count));
            self.write_line(&Line { time, entry, host: None, port: None, count }).is_ok()
        });
    }

    pub async fn write_sums_until(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(SUM_INTERVAL)).await.is_some() {
            self.write_sums();
        }
    }

    pub fn finish(&self) {
        self.write_sums();
        self.audit.flush();
    }
}

impl Sink for Recorder {
    fn decided(&self, record: &Record<'_>) -> Result<(), Unrecorded> {
        self.write(record)?;
        let decision = record.decision.as_str();
        self.metrics.decisions.with_label_values(&[record.target, decision]).inc();
        if let Some(rule) = record.rule {
            let role = record.session.role();
            let labels = [role.name.as_str(), rule, decision];
            self.metrics.rule_decisions.with_label_values(&labels).inc();
        }
        Ok(())
    }

    fn ended(&self, record: &Record<'_>) {
        // `write` has reported its own failure.
        let _ = self.write(record);
    }
}

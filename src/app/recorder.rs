//! Turns the engine's records into audit lines and metrics.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{borrow::Cow, collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::domain::{ApprovalId, Code, EventId, SessionId, lock};
use crate::engine::{Record, Sink, Unrecorded};
use crate::os;
use crate::protocol::Json;
use crate::telemetry::verify::{AUDIT, CHECKPOINT, ROTATE};
use crate::telemetry::{Audit, Floods, Metrics};
use crate::vault::AuditKey;

const SUM_INTERVAL: Duration = Duration::from_secs(1);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

pub struct Recorder {
    audit: Audit,
    /// With it, the audit file gets checkpoints.
    pub key: OnceLock<AuditKey>,
    pub metrics: Arc<Metrics>,
    floods: Mutex<Floods<SessionId, Entry<'static>>>,
    /// The last line could not be written.
    is_failing: AtomicBool,
}

/// What a line says, apart from when and how often. A sum leaves out what belongs to one request,
/// since a caller can make up any number of those.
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
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    argument: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nearest_rule: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_id: Option<EventId>,
}

#[derive(Default, Serialize)]
struct Line<'a> {
    time: String,
    #[serde(flatten)]
    entry: Option<&'a Entry<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Json<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<ApprovalId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<&'static str>,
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
            reason: record.cause.map(|it| it.reason),
            argument: record.cause.and_then(|it| it.argument).map(text),
            nearest_rule: record.cause.and_then(|it| it.nearest_rule).map(text),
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
        let (audit, (key, floods, is_failing)) = (Audit::new(audit), Default::default());
        Ok(Self { audit, key, metrics: Metrics::new(targets)?.into(), floods, is_failing })
    }

    /// After a rotation, the new file begins with a line that goes on from the old one.
    pub fn reopen(&self) -> std::io::Result<()> {
        self.sign();
        if self.audit.reopen()? {
            let _ = self.note_outcome(self.audit.write(&own_line(ROTATE), None));
        }
        Ok(())
    }

    /// Writes a checkpoint, if there is a key and anything new to sign.
    fn sign(&self) {
        if let Some(key) = self.key.get().filter(|_| self.audit.has_unsigned_lines()) {
            let mut line = own_line(CHECKPOINT);
            line.insert("key", json!(key.public_key()));
            let _ = self
                .note_outcome(self.audit.write(&line, Some(&|digest| key.sign_checkpoint(digest))));
        }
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
        record.by.inspect(|_| self.metrics.approvals.with_label_values(&[record.action]).inc());
        let line = Line {
            time: record.time.rfc3339(),
            entry: Some(entry),
            request: record.request.map(|number| format!("{number:016x}")),
            host,
            port,
            args: record.arguments.map(|it| it.json()),
            trace: record.trace.map(hex::encode),
            approval: record.approval,
            by: record.by,
            count: None,
        };
        self.note_outcome(self.audit.write(&line, None))
    }

    /// Only a change is logged, or a full disk would flood the log too.
    fn note_outcome(&self, written: std::io::Result<()>) -> Result<(), Unrecorded> {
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
            let line = Line { time, entry: Some(entry), count, ..Line::default() };
            self.note_outcome(self.audit.write(&line, None)).is_ok()
        });
    }

    /// Writes sums and checkpoints when they are due.
    pub async fn keep_up_until(self: Arc<Self>, stop: CancellationToken) {
        let mut last_signed = Instant::now();
        while stop.run_until_cancelled(sleep(SUM_INTERVAL)).await.is_some() {
            self.write_sums();
            if last_signed.elapsed() >= CHECKPOINT_INTERVAL {
                last_signed = Instant::now();
                self.sign();
            }
        }
    }

    pub fn finish(&self) {
        self.write_sums();
        self.sign();
        self.audit.flush();
    }
}

/// Returns a line about the trail itself.
fn own_line(action: &str) -> BTreeMap<&'static str, serde_json::Value> {
    let time = os::now().rfc3339();
    let members = [("time", &*time), ("target", AUDIT), ("action", action), ("decision", "allow")];
    members.into_iter().map(|(name, value)| (name, value.into())).collect()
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

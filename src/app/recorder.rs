//! Turns the engine's records into audit lines and metrics.

use std::io::{self, Write};
use std::{path::PathBuf, sync::Arc};

use serde::Serialize;
use tracing::error;

use crate::domain::{Code, EventId, SessionId};
use crate::engine::{Record, Sink, Unrecorded};
use crate::os::{STDERR, TimedWriter, files};
use crate::telemetry::{Audit, Metrics, Output};

pub struct Recorder {
    pub audit: Audit,
    pub metrics: Arc<Metrics>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    session: &'a SessionId,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_session: Option<&'a SessionId>,
    role: &'a str,
    target: &'a str,
    action: &'a str,
    decision: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_id: Option<EventId>,
}

impl Recorder {
    /// The audit file is not opened yet. Without one, lines go to stderr.
    pub fn new<'a>(
        audit: Option<PathBuf>,
        targets: impl Iterator<Item = &'a str>,
    ) -> prometheus::Result<Self> {
        let open = move || -> io::Result<Output> {
            let Some(file) = audit.as_deref().map(files::open_log).transpose()? else {
                return Ok(Box::new(|line| (&*STDERR).write_all(line)));
            };
            // Only a pipe has a reader that can stall.
            if file.metadata()?.is_file() {
                return Ok(Box::new(move |line| (&file).write_all(line)));
            }
            let pipe = TimedWriter::new(file);
            Ok(Box::new(move |line| (&pipe).write_all(line)))
        };
        Ok(Self { audit: Audit::new(open), metrics: Metrics::new(targets)?.into() })
    }

    fn write(&self, record: &Record<'_>) -> Result<(), Unrecorded> {
        let role = record.session.role();
        let line = Line {
            time: record.time.rfc3339(),
            session: &record.session.id,
            token_session: record.token_session,
            role: &role.name,
            target: record.target,
            action: record.action,
            decision: record.decision.as_str(),
            rule: record.rule,
            code: record.code.map(Code::as_str),
            event_id: record.event_id,
        };
        self.audit.write(&line).map_err(|error| {
            error!(%error, "cannot write the audit trail; requests are refused until it works");
            self.metrics.audit_failures.inc();
            Unrecorded
        })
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

//! `[activity]` as a module.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use tokio_util::sync::CancellationToken;

use super::doctor::Doctor;
use super::publisher::{ActivityMetrics, Publisher};
use super::routes::routes;
use super::settings::{Settings, Spec};
use super::state::Activity;
use crate::domain::lock;
use crate::engine::SystemPermits;
use crate::journal::Journal;
use crate::os;
use crate::policy::{
    Diagnostic, Diagnostics, FileUse, Operation, Roles, Selector, Table, TargetSchema,
};
use crate::server::{Examination, Finding, Host, Module, Route, Target};
use crate::vault::{ACTIVITY, BUZZ, CHANNEL, CHANNELS, EndTurn, REPORT};

static SELECTORS: [Selector; 1] = [CHANNELS];

pub struct ActivityModule;

/// It exists without the table too, so that its routes can say what is missing.
struct ActivityTarget {
    activity: Option<Arc<Activity>>,
    metrics: ActivityMetrics,
    doctor: Doctor,
    ends: SystemPermits<EndTurn>,
}

impl Module for ActivityModule {
    fn table(&self) -> &'static str {
        ACTIVITY
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Spec>()
    }

    fn selectors(&self) -> &'static [Selector] {
        &SELECTORS
    }

    fn file_use(&self, _: &[&str]) -> FileUse {
        FileUse::Setting
    }

    fn targets(&self, _: &Table<'_>) -> Vec<TargetSchema> {
        let report = Operation { name: REPORT, attributes: &[CHANNEL] };
        vec![TargetSchema::new(ACTIVITY, vec![report], &SELECTORS)]
    }

    fn build(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic> {
        let metrics = ActivityMetrics::new(host.metrics)?;
        let permits = (host.take()?, host.take()?);
        let doctor = Doctor { test_frames: host.take()?, lookups: host.take()? };
        let ends = host.take()?;
        let journal = host.handles.get::<Journal>().cloned().unwrap_or_default();
        let activity = table.and_then(|table| {
            let error = |message| Diagnostic::new(Some(table.span()), message);
            if !host.tables.has(BUZZ) {
                host.diagnostics.push(error("[activity] needs a relay").help("add a [buzz] table"));
            }
            let settings = Settings::read(table.clone(), host.vault.as_deref(), host.diagnostics)?;
            let (vault, relay) = host.vault.clone().zip(host.relay.clone())?;
            let activity = Activity::new(settings, vault, relay, permits, journal).map(Arc::new);
            host.diagnostics.ok(activity.ok_or_else(|| error("cannot set up encryption")))
        });
        host.handles.insert(activity.clone());
        Ok(vec![Arc::new(ActivityTarget { activity, metrics, doctor, ends })])
    }
}

impl Target for ActivityTarget {
    fn check_rules(&self, roles: &Roles, diagnostics: &mut Diagnostics) {
        for ask in roles.iter().flat_map(|role| role.asks_for(ACTIVITY)) {
            let message = format!(
                "the rule `{}` can never fire: nobody is asked about a report of activity",
                ask.label
            );
            diagnostics.push(Diagnostic::new(None, message));
        }
    }

    fn routes(self: Arc<Self>) -> Vec<Route> {
        routes(self.activity.clone())
    }

    fn run(self: Arc<Self>, stop: CancellationToken) -> BoxFuture<'static, ()> {
        // The future may first be polled after this process has put turns of its own there.
        if let Some(activity) = &self.activity {
            lock(&activity.state).resume(&self.ends, os::now());
        }
        Box::pin(async move {
            if let Some(activity) = &self.activity {
                stop.run_until_cancelled(Publisher::new(activity, &self.metrics).run()).await;
            }
        })
    }

    fn diagnose<'a>(&'a self, _: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(async {
            let Some(activity) = &self.activity else { return Vec::new() };
            self.doctor.examine(activity).await
        })
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(activity) = &self.activity {
                activity.draining.cancel();
                activity.drained.cancelled().await;
                // The next process must not end again what this one has ended.
                let journal = lock(&activity.state).journal.clone();
                let _ = journal.flush().await;
            }
        })
    }
}

//! The list of modules, and how each is put together.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};

use super::servers::gateway;
use crate::modules::Module;
use crate::modules::activity::{Activity, Settings};
use crate::modules::capture::{GuestEnd, LINK, Plan};
use crate::modules::custody::Custody;
use crate::modules::gateway::{self, Gateway, SERVERS};
use crate::policy::{self, Diagnostic, Diagnostics, Limits, Roles, Table, Target};
use crate::relay::RelaySettings;
use crate::relay::{Context, NostrRelay};
use crate::sandbox::Sandbox;
use crate::vault::{ACTIVITY, BUZZ, Vault};

/// Built in this order.
pub(super) const MODULES: [Entry; 4] = [
    Entry { table: BUZZ, schema: Custody::schema, targets: Custody::targets, build: custody },
    Entry {
        table: ACTIVITY,
        schema: Activity::schema,
        targets: Activity::targets,
        build: activity,
    },
    Entry { table: SERVERS, schema: Gateway::schema, targets: Gateway::targets, build: gateway },
    Entry { table: LINK, schema: GuestEnd::schema, targets: GuestEnd::targets, build: capture },
];

/// The JSON Schema of a policy.
pub fn policy_schema() -> Schema {
    policy::schema::with_modules(MODULES.iter().map(|entry| (entry.table, entry.schema)))
}

pub(super) struct Entry {
    /// The policy table that switches the module on.
    pub table: &'static str,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub targets: fn(&Table<'_>) -> Vec<Target>,
    /// Starts nothing, since `check` calls it too. If it gives no module, `diagnostics` says why.
    pub build: fn(Table<'_>, &mut Parts, &mut Diagnostics) -> Option<Arc<dyn Module>>,
}

/// A background task, to be started with the sidecar.
pub(super) type Worker = Box<dyn FnOnce(Context) -> BoxFuture<'static, ()>>;

/// What modules are built from.
#[derive(Default)]
pub(super) struct Parts {
    /// Which of the tables that modules depend on the policy has, with or without errors.
    pub has_identity: bool,
    pub has_relay: bool,
    pub vault: Option<Arc<Vault>>,
    /// For child servers. There is one if they are to be confined.
    pub sandbox: Option<Arc<Sandbox>>,
    pub relay: Option<Arc<NostrRelay>>,
    pub limits: Limits,
    pub roles: Roles,
    pub servers: Vec<Arc<gateway::Settings>>,
    pub plan: Plan,
    pub guest: Option<Arc<GuestEnd>>,
    pub workers: Vec<Worker>,
}

fn custody(
    table: Table<'_>,
    parts: &mut Parts,
    diagnostics: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    if !parts.has_identity {
        let missing = Diagnostic::new(Some(table.span()), "[buzz] needs a key to sign with");
        diagnostics.push(missing.help(r#"add an [identity] table with key = { file = "PATH" }"#));
    }
    parts.has_relay = true;
    let settings = RelaySettings::read(table, diagnostics)?;
    let (vault, timeout) = (parts.vault.clone()?, settings.timeout.0);
    let relay = Arc::new(NostrRelay::new(settings, Arc::clone(&vault)));
    let custody = Custody::new(vault, Arc::clone(&relay) as _, timeout);
    parts.relay = Some(Arc::clone(&relay));
    parts.workers.push(Box::new(|context| relay.run(context).boxed()));
    Some(Arc::new(custody))
}

fn activity(
    table: Table<'_>,
    parts: &mut Parts,
    diagnostics: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    let place = Some(table.span());
    if !parts.has_relay {
        diagnostics.push(
            Diagnostic::new(place.clone(), "[activity] needs a relay").help("add a [buzz] table"),
        );
    }
    let settings = Settings::read(table, parts.vault.as_deref(), diagnostics)?;
    let activity = Activity::new(settings, parts.vault.clone()?, parts.relay.clone()?);
    let activity = Arc::new(
        diagnostics.ok(activity.ok_or(Diagnostic::new(place, "cannot set up encryption")))?,
    );
    let publisher = Arc::clone(&activity);
    parts.workers.push(Box::new(|Context { metrics, stop, .. }| {
        async move {
            stop.run_until_cancelled(publisher.publish(&metrics)).await;
        }
        .boxed()
    }));
    Some(activity)
}

fn capture(
    table: Table<'_>,
    parts: &mut Parts,
    diagnostics: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    let end = parts.plan.guest.as_ref()?.open(table.source(), &parts.roles, diagnostics);
    Some(Arc::clone(parts.guest.insert(Arc::new(diagnostics.ok(end)?))) as _)
}

//! The list of modules, and how each is put together.

use std::cell::LazyCell;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::egress::child::ChildServer;
use crate::egress::nostr::{Context, NostrRelay};
use crate::egress::remote::RemoteServer;
use crate::modules::Module;
use crate::modules::activity::{Activity, Settings};
use crate::modules::custody::Custody;
use crate::modules::gateway::pin::{Lock, Pinned};
use crate::modules::gateway::upstream::Carrier;
use crate::modules::gateway::{self, Endpoint, Gateway, Lifetime, SERVERS, Server};
use crate::modules::relay::{Relay, RelaySettings};
use crate::policy::{Diagnostic, Diagnostics, Limits, Roles, Table, Target};
use crate::vault::{ACTIVITY, BUZZ, Vault};

/// Built in this order.
pub(super) const MODULES: [Entry; 3] = [
    Entry { table: BUZZ, targets: Custody::targets, build: custody },
    Entry { table: ACTIVITY, targets: Activity::targets, build: activity },
    Entry { table: SERVERS, targets: Gateway::targets, build: gateway },
];

pub(super) struct Entry {
    /// The policy table that switches the module on.
    pub table: &'static str,
    pub targets: fn(&Table<'_>) -> Vec<Target>,
    /// Starts nothing, since `check` calls it too. If it gives no module, `found` says why.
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
    pub relay: Option<Arc<dyn Relay>>,
    pub limits: Limits,
    pub roles: Roles,
    pub servers: Vec<Arc<gateway::Settings>>,
    pub workers: Vec<Worker>,
}

fn custody(
    table: Table<'_>,
    parts: &mut Parts,
    found: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    if !parts.has_identity {
        let missing = Diagnostic::new(Some(table.span()), "[buzz] needs a key to sign with");
        found.push(missing.help(r#"add an [identity] table with key = { file = "PATH" }"#));
    }
    parts.has_relay = true;
    let settings = RelaySettings::read(table, found)?;
    let (vault, timeout) = (parts.vault.clone()?, settings.timeout.0);
    let relay = Arc::new(NostrRelay::new(settings, Arc::clone(&vault)));
    let custody = Custody::new(vault, Arc::clone(&relay) as _, timeout);
    parts.relay = Some(Arc::clone(&relay) as _);
    parts.workers.push(Box::new(|context| relay.run(context).boxed()));
    Some(Arc::new(custody))
}

fn activity(
    table: Table<'_>,
    parts: &mut Parts,
    found: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    let place = Some(table.span());
    if !parts.has_relay {
        found.push(
            Diagnostic::new(place.clone(), "[activity] needs a relay").help("add a [buzz] table"),
        );
    }
    let settings = Settings::read(table, parts.vault.as_deref(), found)?;
    let activity = Activity::new(settings, parts.vault.clone()?, parts.relay.clone()?);
    let activity =
        Arc::new(found.ok(activity.ok_or(Diagnostic::new(place, "cannot set up encryption")))?);
    let publisher = Arc::clone(&activity);
    parts.workers.push(Box::new(|Context { metrics, stop, .. }| {
        async move {
            stop.run_until_cancelled(publisher.publish(&metrics)).await;
        }
        .boxed()
    }));
    Some(activity)
}

fn gateway(
    table: Table<'_>,
    parts: &mut Parts,
    found: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    let (folder, lifetime) = (table.source().folder(), Lifetime::default());
    let lock = LazyCell::new(|| Lock::read(folder));
    let mut servers = Vec::new();
    for (name, table) in found.ok(table.into_named())? {
        let settings =
            gateway::Settings::read(name, table, &parts.limits, parts.vault.as_deref(), found);
        let Some(settings) = found.ok(settings).map(Arc::new) else { continue };
        let name = &settings.name;
        let pinned = settings.pin.as_ref().and_then(|pin| {
            let fits = |pinned: &Pinned| pinned.has_files() != pin.get_ref().is_empty();
            let missing = || {
                Diagnostic::at(pin, "keystile.lock has no entry for this pin")
                    .help(format!("run `keystile pin {name}`, and review what it wrote"))
            };
            let lock = lock.as_ref().map_err(|why| Diagnostic::at(pin, why));
            found.ok(lock.and_then(|lock| lock.get(name).filter(fits).ok_or_else(missing)))
        });
        if let Some(pinned) = &pinned {
            pinned.check_rules(name, &parts.roles, found);
        }
        parts.servers.push(Arc::clone(&settings));
        servers.push(Server::new(
            Arc::clone(&settings),
            carrier(&settings),
            pinned,
            lifetime.clone(),
        ));
    }
    let (all, ending) = (parts.servers.clone(), lifetime.clone());
    parts.workers.push(Box::new(move |Context { metrics, stop, .. }| {
        all.iter().for_each(|settings| metrics.add_server(&settings.name));
        // For when the drain's deadline passes with calls under way.
        stop.cancelled_owned().then(async move |()| ending.stop().await).boxed()
    }));
    Some(Arc::new(Gateway::new(servers, lifetime)))
}

pub(super) fn carrier(settings: &Arc<gateway::Settings>) -> Box<dyn Carrier> {
    let shared = Arc::clone(settings);
    match &settings.endpoint {
        Endpoint::Child(launch) => {
            Box::new(ChildServer { settings: shared, launch: Arc::clone(launch) })
        }
        Endpoint::Remote(remote) => {
            Box::new(RemoteServer { settings: shared, remote: Arc::clone(remote) })
        }
    }
}

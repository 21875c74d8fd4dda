//! Putting the gateway's servers together, each with its transport, pin and profile.

use std::cell::LazyCell;
use std::sync::Arc;

use futures_util::FutureExt;
use toml::Spanned;

use super::registry::Parts;
use crate::modules::Module;
use crate::modules::capture::transport::LinkedServer;
use crate::modules::capture::{Plan, Planned};
use crate::modules::gateway::pin::{Lock, Pinned};
use crate::modules::gateway::transport::child::ChildServer;
use crate::modules::gateway::transport::remote::RemoteServer;
use crate::modules::gateway::upstream::Transport;
use crate::modules::gateway::{Endpoint, Gateway, Lifetime, Server, Settings};
use crate::policy::{Diagnostic, Diagnostics, Limits, Table};
use crate::relay::Context;
use crate::sandbox::Sandbox;
use crate::vault::Vault;

pub(super) struct Assembled {
    pub settings: Arc<Settings>,
    pub transport: Box<dyn Transport>,
}

/// If it gives nothing, `diagnostics` says why.
pub(super) fn assemble(
    (name, table): (Spanned<String>, Table<'_>),
    plan: &Plan,
    limits: &Limits,
    vault: Option<&Vault>,
    sandbox: Option<Arc<Sandbox>>,
    diagnostics: &mut Diagnostics,
) -> Option<Assembled> {
    let planned = match plan.servers.get(name.get_ref()) {
        Some(planned) => Some(planned.as_ref()?),
        None => None,
    };
    let host = planned
        .and_then(|planned| planned.host.as_ref())
        .map(|host| host.open(table.source(), diagnostics));
    let host = diagnostics.ok(host.transpose())?;
    let settings =
        Settings::read(name, table, planned.map(Planned::preset), limits, vault, diagnostics);
    let mut settings = diagnostics.ok(settings)?;
    settings.secrets.extend(host.iter().map(|end| end.secret_source.clone()));
    let settings = Arc::new(settings);
    let shared = Arc::clone(&settings);
    let transport: Box<dyn Transport> = match &settings.endpoint {
        Endpoint::Child(launch) => {
            Box::new(ChildServer { settings: shared, launch: Arc::clone(launch), sandbox })
        }
        Endpoint::Remote(remote) => {
            Box::new(RemoteServer { settings: shared, remote: Arc::clone(remote) })
        }
        Endpoint::Linked => Box::new(LinkedServer { settings: shared, end: Arc::new(host?) }),
    };
    Some(Assembled { settings, transport })
}

/// Nothing if the server is not pinned.
fn pin_of(
    settings: &Settings,
    lock: impl FnOnce() -> Result<Option<Pinned>, String>,
    parts: &Parts,
    diagnostics: &mut Diagnostics,
) -> Result<Option<Pinned>, Diagnostic> {
    let name = &settings.name;
    let pinned = settings.pin.as_ref().map(|pin| {
        let fits = |pinned: &Pinned| pinned.files().next().is_none() == pin.get_ref().is_empty();
        lock().map_err(|why| Diagnostic::at(pin, why))?.filter(fits).ok_or_else(|| {
            Diagnostic::at(pin, "keystile.lock has no entry for this pin")
                .help(format!("run `{}`, and review what it wrote", settings.pin_command()))
        })
    });
    let pinned = pinned.transpose()?;
    if let Some(Some(planned)) = parts.plan.servers.get(name) {
        planned.check_entry(settings, pinned.as_ref())?;
    }
    if let Some(pinned) = &pinned {
        pinned.check_rules(name, &parts.roles, diagnostics);
        let guest = parts.plan.guest.as_ref().filter(|guest| guest.server().get_ref() == name);
        guest.map_or(Ok(()), |guest| guest.check_pin(pinned))?;
    }
    Ok(pinned)
}

pub(super) fn gateway(
    table: Table<'_>,
    parts: &mut Parts,
    diagnostics: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    let (folder, lifetime) = (table.source().folder(), Lifetime::default());
    let lock = LazyCell::new(|| Lock::read(folder));
    let mut servers = Vec::new();
    for named in diagnostics.ok(table.into_named())? {
        let assembled = assemble(
            named,
            &parts.plan,
            &parts.limits,
            parts.vault.as_deref(),
            parts.sandbox.clone(),
            diagnostics,
        );
        let Some(Assembled { settings, transport }) = assembled else { continue };
        let entry = || lock.as_ref().map(|lock| lock.get(&settings.name)).map_err(String::clone);
        let pinned = pin_of(&settings, entry, parts, diagnostics);
        parts.servers.push(Arc::clone(&settings));
        servers.extend(
            diagnostics
                .ok(pinned)
                .map(|pinned| Server::new(settings, transport, pinned, lifetime.clone())),
        );
    }
    let (all, ending) = (parts.servers.clone(), lifetime.clone());
    parts.workers.push(Box::new(move |Context { metrics, stop, .. }| {
        all.iter().for_each(|settings| metrics.add_server(&settings.name));
        // For when the drain's deadline passes with calls under way.
        stop.cancelled_owned().then(async move |()| ending.stop().await).boxed()
    }));
    Some(Arc::new(Gateway::new(servers, lifetime)))
}

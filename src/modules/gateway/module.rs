//! `[servers]` as a module: each server with its transport, pin and profile.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::{Schema, SchemaGenerator};
use toml::Spanned;

use super::transport::child::command_of;
use super::{
    Backend, Endpoint, Lock, Pinned, Preset, SELECTORS, SERVERS, Server, Services, Settings, Spec,
    suggestions, target_schema,
};
use crate::policy::{Diagnostic, FileUse, Observation, Selector, Suggestion, Table, TargetSchema};
use crate::sandbox::plan::ProgramPaths;
use crate::server::{Host, Module, Program, Rebuilt, Target};

pub struct Gateway;

/// What another module adds to one server.
pub trait Extension: Send + Sync {
    fn preset(&self, host: &mut Host<'_>) -> Result<Preset, Diagnostic>;

    fn check_pin(&self, settings: &Settings, pinned: Option<&Pinned>) -> Result<(), Diagnostic>;
}

/// The extensions by their server's name, which that module leaves in the host. An entry is `None`
/// if it has an error, which has been reported.
#[derive(Clone, Default)]
pub struct Extensions(pub BTreeMap<String, Option<Arc<dyn Extension>>>);

/// What a reload starts from.
#[derive(Clone)]
struct Running {
    services: Arc<Services>,
    backends: Vec<Arc<Backend>>,
}

impl Module for Gateway {
    fn table(&self) -> &'static str {
        SERVERS
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<BTreeMap<String, Spec>>()
    }

    fn selectors(&self) -> &'static [Selector] {
        &SELECTORS
    }

    fn file_use(&self, keys: &[&str]) -> FileUse {
        match keys {
            // There, `file` would be the name of a server, a variable or a header.
            [] | [_] | [_, "env" | "headers"] => FileUse::None,
            [_, "guest", "binding"] | [_, "ca"] => FileUse::Path,
            _ => FileUse::Secret,
        }
    }

    fn targets(&self, table: &Table<'_>) -> Vec<TargetSchema> {
        let named = table.clone().into_named().unwrap_or_default();
        named.iter().map(|(name, _)| target_schema(name.get_ref())).collect()
    }

    fn build(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic> {
        let (services, folder) = (Arc::new(Services::new(host)?), host.tables.source().folder());
        let (lock, mut backends) = (LazyCell::new(|| Lock::read(folder)), Vec::new());
        for (name, table) in table.map(Table::into_named).transpose()?.unwrap_or_default() {
            let server = build_server((name, table), &services, &lock, host);
            backends
                .extend(host.diagnostics.ok(server).flatten().map(|it| Backend::new(it.into())));
        }
        host.handles.insert(Vec::from_iter(backends.iter().map(|it| it.server.settings.clone())));
        leave(Running { services, backends: backends.clone() }, host);
        Ok(backends.into_iter().map(|it| it as _).collect())
    }

    /// A server that is the same as before goes on running. One with a profile waits for a restart.
    fn rebuild(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Option<Rebuilt>, Diagnostic> {
        let Running { services, backends } = host.take()?;
        let (folder, is_stricter) = (host.tables.source().folder(), host.launcher.is_stricter);
        let (lock, mut changes, mut next) =
            (LazyCell::new(|| Lock::read(folder)), Rebuilt::default(), Vec::new());
        let mut earlier = BTreeMap::from_iter(
            backends.into_iter().map(|it| (it.server.settings.name.clone(), it)),
        );
        for (name, table) in table.map(Table::into_named).transpose()?.unwrap_or_default() {
            let old = earlier.remove(name.get_ref());
            let may_stay = old.as_ref().map(|it| &it.server.settings).is_some_and(|it| {
                it.fingerprint == table.fingerprint()
                    && !(is_stricter && matches!(it.endpoint, Endpoint::Child(_)))
            });
            if table.get("profile").is_some()
                || old.as_ref().is_some_and(|it| it.server.settings.profile.is_some())
            {
                changes.waits |= !may_stay;
                next.extend(old);
                continue;
            }
            match (build_server((name, table), &services, &lock, host), old) {
                (Ok(Some(new)), Some(old))
                    if may_stay
                        && (new.settings.values, &new.pinned)
                            == (old.server.settings.values, &old.server.pinned) =>
                {
                    next.push(old)
                }
                // A missing file must not hold up a change to the rules.
                (Err(why), Some(old)) if may_stay => {
                    host.diagnostics.push(why.warning());
                    next.push(old);
                }
                (new, old) => {
                    let new = host.diagnostics.ok(new).flatten().map(|it| Backend::new(it.into()));
                    changes.removed.extend(old.map(|it| it as _));
                    changes.added.extend(new.clone().map(|it| it as _));
                    next.extend(new);
                }
            }
        }
        let (profiled, gone): (Vec<_>, _) =
            earlier.into_values().partition(|it| it.server.settings.profile.is_some());
        changes.waits |= !profiled.is_empty();
        changes.removed.extend(gone.into_iter().map(|it| it as _));
        leave(Running { services, backends: [next, profiled].concat() }, host);
        Ok(Some(changes))
    }

    fn suggest(&self, seen: &[Observation]) -> Vec<Suggestion> {
        suggestions::all(seen)
    }
}

fn leave(running: Running, host: &mut Host<'_>) {
    host.programs.extend(running.backends.iter().filter_map(|it| program_of(&it.server.settings)));
    host.handles.insert(running);
}

/// Returns `None` if its extension has an error, which has been reported.
fn build_server(
    (name, table): (Spanned<String>, Table<'_>),
    services: &Arc<Services>,
    lock: &LazyCell<Result<Lock, String>, impl FnOnce() -> Result<Lock, String>>,
    host: &mut Host<'_>,
) -> Result<Option<Server>, Diagnostic> {
    let Some((settings, extension)) = read_server(name, table, host)? else { return Ok(None) };
    if matches!(&settings.endpoint, Endpoint::Child(launch) if launch.hosts.is_some()) {
        services.egress.announce_server(&settings.name);
    }
    let pinned = pin_of(&settings, lock)?;
    extension.map_or(Ok(()), |it| it.check_pin(&settings, pinned.as_ref()))?;
    Ok(Some(Server::new(settings, pinned, Arc::clone(services), host.launcher.clone())))
}

/// Builds one server with no pin, to be surveyed. If it returns `None`, the diagnostics say why.
pub fn prepare_server(
    name: Spanned<String>,
    table: Table<'_>,
    host: &mut Host<'_>,
) -> Option<Arc<Server>> {
    let services = Services::new(host).map(Arc::new);
    let services = host.diagnostics.ok(services)?;
    let read = read_server(name, table, host);
    let (settings, _) = host.diagnostics.ok(read)??;
    host.programs.extend(program_of(&settings));
    Some(Server::new(settings, None, services, host.launcher.clone()).into())
}

type Extended = (Settings, Option<Arc<dyn Extension>>);

fn read_server(
    name: Spanned<String>,
    table: Table<'_>,
    host: &mut Host<'_>,
) -> Result<Option<Extended>, Diagnostic> {
    let extension = match host.handles.get().and_then(|all: &Extensions| all.0.get(name.get_ref()))
    {
        Some(None) => return Ok(None),
        entry => entry.cloned().flatten(),
    };
    let preset = extension.as_ref().map(|extension| extension.preset(host)).transpose()?;
    Ok(Some((Settings::read(name, table, preset, host)?, extension)))
}

fn program_of(settings: &Settings) -> Option<Program> {
    let Endpoint::Child(launch) = &settings.endpoint else { return None };
    let paths = ProgramPaths::of(command_of(launch).as_std()).ok()?.isolated(launch.isolation());
    Some(Program { name: settings.name.clone(), paths, secrets: settings.secrets.clone() })
}

/// Returns `None` if the server is not pinned.
fn pin_of(
    settings: &Settings,
    lock: &LazyCell<Result<Lock, String>, impl FnOnce() -> Result<Lock, String>>,
) -> Result<Option<Pinned>, Diagnostic> {
    let Some(pin) = &settings.pin else { return Ok(None) };
    let fits = |pinned: &Pinned| pinned.files().next().is_none() == pin.get_ref().is_empty();
    let lock = lock.as_ref().map_err(|why| Diagnostic::at(pin, why))?;
    lock.get(&settings.name).filter(fits).map(Some).ok_or_else(|| {
        Diagnostic::at(pin, "keystile.lock has no entry for this pin")
            .help(format!("run `{}`, and review what it wrote", settings.pin_command()))
    })
}

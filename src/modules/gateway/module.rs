//! `[servers]` as a module: each server with its transport, pin and profile.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::{Schema, SchemaGenerator};
use toml::Spanned;

use super::transport::child::command_of;
use super::{
    Backend, Endpoint, Lock, Pinned, Preset, SELECTORS, SERVERS, Server, Services, Settings, Spec,
    target_schema,
};
use crate::policy::{Diagnostic, FileUse, Selector, Table, TargetSchema};
use crate::sandbox::plan::ProgramPaths;
use crate::server::{Host, Module, Program, Target};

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
        let (lock, mut servers) = (LazyCell::new(|| Lock::read(folder)), Vec::new());
        for (name, table) in table.map(Table::into_named).transpose()?.unwrap_or_default() {
            let Some((settings, extension)) = read_server(name, table, host) else { continue };
            if matches!(&settings.endpoint, Endpoint::Child(launch) if launch.hosts.is_some()) {
                services.egress.announce_server(&settings.name);
            }
            let pinned = pin_of(&settings, &lock).and_then(|pinned| {
                extension.map_or(Ok(()), |it| it.check_pin(&settings, pinned.as_ref()))?;
                Ok(pinned)
            });
            let server = |pinned| Arc::new(Server::new(settings, pinned, services.clone()));
            servers.extend(host.diagnostics.ok(pinned).map(server));
        }
        host.handles.insert(Vec::from_iter(servers.iter().map(|server| server.settings.clone())));
        Ok(servers.into_iter().map(|server| Backend::new(server) as _).collect())
    }
}

/// Builds one server with no pin, to be surveyed. If it returns `None`, the diagnostics say why.
pub fn prepare_server(
    name: Spanned<String>,
    table: Table<'_>,
    host: &mut Host<'_>,
) -> Option<Arc<Server>> {
    let services = Services::new(host).map(Arc::new);
    let services = host.diagnostics.ok(services)?;
    Some(Server::new(read_server(name, table, host)?.0, None, services).into())
}

fn read_server(
    name: Spanned<String>,
    table: Table<'_>,
    host: &mut Host<'_>,
) -> Option<(Settings, Option<Arc<dyn Extension>>)> {
    let entry = host.handles.get().and_then(|all: &Extensions| all.0.get(name.get_ref()));
    let extension = if let Some(entry) = entry { Some(entry.clone()?) } else { None };
    let preset = extension.as_ref().map(|extension| extension.preset(host)).transpose();
    let settings = preset.and_then(|preset| Settings::read(name, table, preset, host));
    let settings = host.diagnostics.ok(settings)?;
    if let Endpoint::Child(launch) = &settings.endpoint
        && let Ok(paths) = ProgramPaths::of(command_of(launch).as_std())
    {
        let (name, secrets) = (settings.name.clone(), settings.secrets.clone());
        let isolation = launch.hosts.as_ref().map(|hosts| hosts.isolation());
        let paths = paths.isolated(isolation.unwrap_or_default());
        host.programs.push(Program { name, paths, secrets });
    }
    Some((settings, extension))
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

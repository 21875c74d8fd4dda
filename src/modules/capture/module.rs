//! The capture relay as a module: it extends the gateway's servers, and `[link]` opens a listener.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::guest::{GuestSpec, GuestTable};
use super::listener::{LinkListener, LinkMetrics};
use super::{actor::PROFILE, firewall, host::HostTable, profiled::ProfiledServer};
use crate::modules::gateway::{Extensions, SERVERS, Settings};
use crate::policy::{Diagnostic, Diagnostics, Document, FileUse, Table, TargetSchema};
use crate::server::{AppState, Examination, Finding, Host, Module, Target};

pub const LINK: &str = "link";

#[derive(Default)]
pub struct Capture {
    guest: Option<Arc<GuestSpec>>,
}

impl Module for Capture {
    fn table(&self) -> &'static str {
        LINK
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut guest = generator.subschema_for::<Option<HostTable>>();
        guest.insert("description".into(), "On a capture relay's host: where its guest is.".into());
        let folder = json!({ "description": "With the profile: VS Code's data folder.", "type": ["string", "null"] });
        let server = generator.definitions_mut().get_mut("Server");
        if let Some(Value::Object(keys)) = server.and_then(|server| server.get_mut("properties")) {
            keys.extend([("guest".into(), guest.into()), ("user_data_dir".into(), folder)]);
        }
        generator.subschema_for::<GuestTable>()
    }

    fn file_use(&self, keys: &[&str]) -> FileUse {
        match keys {
            ["secret"] => FileUse::Secret,
            ["binding"] => FileUse::Path,
            _ => FileUse::Setting,
        }
    }

    /// It has no target of its own. The link leads to one of the gateway's.
    fn targets(&self, _: &Table<'_>) -> Vec<TargetSchema> {
        Vec::new()
    }

    fn amend(
        &mut self,
        tables: &Document<'_>,
        targets: &mut [TargetSchema],
        handles: &mut http::Extensions,
        diagnostics: &mut Diagnostics,
    ) {
        self.guest =
            tables.peek(LINK).and_then(|it| diagnostics.ok(GuestSpec::read(it))).map(Arc::new);
        let (mut extensions, mut is_served) = (Extensions::default(), false);
        let servers = tables.peek(SERVERS).and_then(|it| it.into_named().ok());
        for (name, table) in servers.unwrap_or_default() {
            let guest = self.guest.as_ref().filter(|guest| *guest.server() == name);
            let Some(server) = ProfiledServer::read(table, guest).transpose() else { continue };
            let server = diagnostics.ok(server);
            is_served |= guest.is_some() && server.as_ref().is_none_or(|it| it.host.is_none());
            for target in targets.iter_mut().filter(|target| target.name == *name.get_ref()) {
                target.ceiling = server.as_ref().map(|server| Arc::clone(&server.actor) as _);
            }
            extensions.0.insert(name.into_inner(), server.map(|server| Arc::new(server) as _));
        }
        handles.insert(extensions);
        if let Some(guest) = self.guest.as_ref().filter(|_| !is_served) {
            let message =
                format!(r#"this must name a server with a `command` and profile = "{PROFILE}""#);
            diagnostics.push(Diagnostic::at(guest.server(), message));
        }
    }

    fn build(
        &mut self,
        _: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic> {
        let (metrics, sessions) = (LinkMetrics::new(host.metrics)?, host.take()?);
        let servers: Vec<Arc<Settings>> = host.handles.remove().unwrap_or_default();
        let Some(guest) = &self.guest else { return Ok(Vec::new()) };
        let end = guest.open(host)?;
        let server = servers.into_iter().find(|server| server.name == *guest.server().get_ref());
        let listener = server.map(|server| LinkListener::new(end, server, sessions, metrics));
        Ok(Vec::from_iter(listener.map(|listener| Arc::new(listener) as _)))
    }
}

impl Target for LinkListener {
    fn listen(self: Arc<Self>, state: Arc<AppState>) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(self.open(state))
    }

    fn diagnose<'a>(&'a self, _: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        let remedy = "copy this VM's files from `keystile capture prepare` again";
        let vm = match self.end.check_vm() {
            Ok(()) => Finding::ok("link", "this is the VM that the binding names"),
            Err(why) => Finding::fail("link", why, remedy),
        };
        Box::pin(async { vec![vm, firewall::examine(&self.end).await] })
    }
}

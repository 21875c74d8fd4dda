//! One server, started on its own to be pinned or listed. It needs no key, no other server's
//! secrets and, on a guest, no binding yet.

use std::path::Path;
use std::sync::Arc;

use super::confinement::Confinement;
use super::load_rules;
use super::servers::{Assembled, assemble};
use crate::domain::text::{printable, suggest};
use crate::engine::Engine;
use crate::modules::capture::Plan;
use crate::modules::gateway::pin::{self, Lock, Pinned};
use crate::modules::gateway::transport::child;
use crate::modules::gateway::upstream::Transport;
use crate::modules::gateway::{SERVERS, Services, Settings};
use crate::os::STDERR;
use crate::policy::{Diagnostics, Document, Limits, Source, Table};
use crate::protocol::Object;
use crate::telemetry::{Metrics, logs};

pub struct Survey {
    pub settings: Arc<Settings>,
    pub lock: Lock,
    transport: Box<dyn Transport>,
}

impl Survey {
    /// Without a name, it is of the only server. An error is a finished report, ready to print.
    pub fn prepare(path: &Path, server: Option<&str>) -> Result<Self, String> {
        let source = Source::read(path)?;
        let (mut document, mut diagnostics) = (Document::parse(&source)?, Diagnostics::default());
        let plain = |why: String| printable(&format!("error: {why}"));
        // The key is not loaded, but a server that has yet to be reviewed must not read its file.
        let mut confinement = match Confinement::is_for_servers(&document) {
            true => Some(Confinement::plan(
                &load_rules(path)?.0,
                &source,
                document.named_files(),
                false,
            )),
            false => None,
        };
        let sandbox = confinement.as_ref().map(|confinement| Arc::clone(&confinement.sandbox));
        let table = document.take(SERVERS);
        let servers = table.clone().map(Table::into_named).transpose();
        let mut servers =
            servers.map_err(|error| source.render(&error.into()))?.unwrap_or_default();
        let is_meant = |name: &String| server.map_or(servers.len() == 1, |server| name == server);
        let place =
            servers.iter().position(|(name, _)| is_meant(name.get_ref())).ok_or_else(|| {
                let help = suggest(
                    server.unwrap_or_default(),
                    servers.iter().map(|(name, _)| name.get_ref().as_str()),
                );
                plain(server.map_or(format!("name a server; {help}"), |server| {
                    format!("unknown server `{server}`; {help}")
                }))
            })?;
        let (limits, plan) = (
            Limits::read(&mut document, &mut diagnostics),
            Plan::read(table, None, &mut diagnostics),
        );
        let assembled =
            assemble(servers.swap_remove(place), &plan, &limits, None, sandbox, &mut diagnostics);
        let Assembled { settings, transport } = assembled
            .filter(|_| !diagnostics.has_errors())
            .ok_or_else(|| source.render(&diagnostics))?;
        logs::start(tracing::level_filters::LevelFilter::INFO, logs::Format::Text, || &*STDERR);
        if let Some(confinement) = &mut confinement {
            confinement.sites.extend(child::site_of(&settings));
            confinement.measure(None).map_err(plain)?;
        }
        Ok(Self { lock: Lock::read(source.folder()).map_err(plain)?, settings, transport })
    }

    async fn run(&self, with_resources: bool) -> Result<(Pinned, Object), String> {
        let metrics = Arc::new(Metrics::new([]).map_err(|error| error.to_string())?);
        let services = Services { engine: Arc::new(Engine::unattended()), metrics };
        let surveyed =
            pin::survey(&self.settings, &*self.transport, services, with_resources).await;
        surveyed.map_err(|why| format!("cannot survey {}: {why}", self.settings.name))
    }

    pub async fn pin(&self) -> Result<Pinned, String> {
        self.run(false).await.map(|(pinned, _)| pinned)
    }

    /// How it differs from the lock, and its resources if asked for. With changed files it is not started.
    pub async fn compare(&self, with_resources: bool) -> Result<(Vec<String>, Object), String> {
        let name = &self.settings.name;
        let pinned = self.lock.get(name).ok_or_else(|| {
            format!("{name} is not in the lock; run `{}`", self.settings.pin_command())
        })?;
        let differences = pinned.compare_files(&self.settings).await;
        if !differences.is_empty() {
            return Ok((differences, Object::new()));
        }
        let (diagnostics, resources) = self.run(with_resources).await?;
        Ok((pinned.changes_to(&diagnostics.with_revision(pinned.revision())), resources))
    }
}

//! One server, started on its own to be pinned. It needs no key, and no other server's secrets.

use std::path::Path;
use std::sync::Arc;

use super::registry::carrier;
use crate::domain::text::{printable, suggest};
use crate::engine::Engine;
use crate::modules::gateway::pin::{self, Lock, Pinned};
use crate::modules::gateway::{SERVERS, Services, Settings};
use crate::os::STDERR;
use crate::policy::{Diagnostics, Document, Limits, Source, Table};
use crate::telemetry::{Metrics, logs};

pub struct Pinning {
    pub settings: Arc<Settings>,
    pub lock: Lock,
}

impl Pinning {
    /// An error is a finished report, ready to print.
    pub fn prepare(path: &Path, server: &str) -> Result<Self, String> {
        let source = Source::read(path)?;
        let (mut document, mut found) = (Document::parse(&source)?, Diagnostics::default());
        let plain = |why: String| printable(&format!("error: {why}"));
        let servers = document.take(SERVERS).map(Table::into_named).transpose();
        let mut servers =
            servers.map_err(|error| source.render(&error.into()))?.unwrap_or_default();
        let place =
            servers.iter().position(|(name, _)| name.get_ref() == server).ok_or_else(|| {
                let help = suggest(server, servers.iter().map(|(name, _)| name.get_ref().as_str()));
                plain(format!("unknown server `{server}`; {help}"))
            })?;
        let ((name, table), limits) =
            (servers.swap_remove(place), Limits::read(&mut document, &mut found));
        let settings = Settings::read(name, table, &limits, None, &mut found);
        let settings = found.ok(settings).filter(|_| !found.has_errors());
        let settings = Arc::new(settings.ok_or_else(|| source.render(&found))?);
        logs::start(tracing::level_filters::LevelFilter::INFO, logs::Format::Text, || &*STDERR);
        Ok(Self { lock: Lock::read(source.folder()).map_err(plain)?, settings })
    }

    pub async fn survey(&self) -> Result<Pinned, String> {
        let metrics = Arc::new(Metrics::new([]).map_err(|error| error.to_string())?);
        let services = Services { engine: Arc::new(Engine::unattended()), metrics };
        let found = pin::survey(&self.settings, &*carrier(&self.settings), services).await;
        found.map_err(|why| format!("cannot survey {}: {why}", self.settings.name))
    }

    /// A server whose files have changed is not started.
    pub async fn differences(&self) -> Result<Vec<String>, String> {
        let name = &self.settings.name;
        let pinned = self.lock.get(name).ok_or_else(|| format!("{name} is not in the lock"))?;
        match pinned.compare_files(&self.settings).await {
            differences if differences.is_empty() => Ok(pinned.changes_to(&self.survey().await?)),
            differences => Ok(differences),
        }
    }
}

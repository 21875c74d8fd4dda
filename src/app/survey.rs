//! One server, started on its own to be pinned or listed. It needs no key, no other server's
//! secrets and, on a guest, no binding yet.

use std::{path::Path, sync::Arc};

use http::Extensions;
use tracing::level_filters::LevelFilter;

use super::confinement::Confinement;
use super::missing_paths::Prepared;
use super::modules::{self, named_files};
use super::{agent_settings::Agent, parts::Parts, rules::Rules, state_folder::StateFolder};
use crate::domain::text::{printable, suggest};
use crate::modules::gateway::{Lock, SERVERS, Settings, Survey, prepare_server};
use crate::os::STDERR;
use crate::policy::{Diagnostics, Document, Limits, Roles, Source, Table};
use crate::protocol::Object;
use crate::telemetry::logs;

/// A server, and the lock that it is pinned in.
pub struct LockedServer {
    pub settings: Arc<Settings>,
    pub lock: Lock,
    pub survey: Survey,
    _paths: Prepared,
}

impl LockedServer {
    /// Returns the names of a policy's servers. An error is a finished report, ready to print.
    pub fn all_names(path: &Path) -> Result<Vec<String>, String> {
        let source = Source::read(path)?;
        let servers = Document::parse(&source)?.peek(SERVERS).map(Table::into_named).transpose();
        let servers = servers.map_err(|error| source.render(&error.into()))?;
        Ok(servers.into_iter().flatten().map(|(name, _)| name.into_inner()).collect())
    }

    /// Without a name, it is the only server. An error is a finished report, ready to print.
    pub fn prepare(path: &Path, wanted: Option<&str>) -> Result<Self, String> {
        let source = Source::read(path)?;
        let (mut document, mut diagnostics) = (Document::parse(&source)?, Diagnostics::default());
        let plain = |why: String| printable(&format!("error: {why}"));
        let render = |error| source.render(&Diagnostics::from(error));
        // The key is not loaded, but a server that has yet to be reviewed must not read its file.
        let mut confinement = None;
        if Confinement::is_for_servers(&document) {
            let Rules { policy, agent, state, .. } =
                Rules::read(Document::parse(&source)?, &[], false, &mut diagnostics);
            let named = named_files(&document);
            confinement = Some(Confinement::plan(&policy, &agent, &state, &source, &named, false));
        }
        let tables = document.split_off(&[SERVERS, Agent::TABLE]);
        let servers =
            tables.peek(SERVERS).map_or(Ok(Vec::new()), Table::into_named).map_err(render)?;
        let is_meant = |name: &String| wanted.map_or(servers.len() == 1, |wanted| name == wanted);
        let Some((name, table)) = servers.iter().find(|it| is_meant(it.0.get_ref())).cloned()
        else {
            let names = servers.iter().map(|(name, _)| name.get_ref().as_str());
            let what = wanted.map_or("name a server".into(), |it| format!("unknown server `{it}`"));
            return Err(plain(format!("{what}; {}", suggest(wanted.unwrap_or_default(), names))));
        };

        let limits = Limits::read(&mut document, &mut diagnostics);
        let mut handles = Extensions::new();
        handles.insert(StateFolder::of(&document).map_err(render)?.logins());
        for mut module in modules::all() {
            module.amend(&tables, &mut [], &mut handles, &mut diagnostics);
        }
        let dialer = modules::dialer(&document).map_err(render)?;
        let parts = Parts::new((limits, dialer), Roles::default(), None, &[]).map_err(render)?;
        let mut host = parts.host(&tables, handles, parts.launcher.clone(), &mut diagnostics);
        let (server, programs) = (prepare_server(name, table, &mut host), host.programs);
        let server = server.filter(|_| !diagnostics.has_errors());
        let server = server.ok_or_else(|| source.render(&diagnostics))?;

        logs::start(LevelFilter::INFO, logs::Format::Text, || STDERR.handle());
        parts.launcher.settle(confinement.as_ref().map(|it| Arc::clone(&it.sandbox)));
        let mut _paths = Prepared::default();
        if let Some(confinement) = &mut confinement {
            confinement.programs.extend(programs.into_iter().map(|program| program.paths));
            _paths = confinement.prepare_paths();
            confinement.measure(None).map_err(plain)?;
        }
        let lock = Lock::read(source.folder()).map_err(plain)?;
        Ok(Self { settings: Arc::clone(&server.settings), lock, survey: Survey(server), _paths })
    }

    /// Returns how it differs from the lock, and its resources if asked for.
    pub async fn compare(&self, with_resources: bool) -> Result<(Vec<String>, Object), String> {
        let (name, pin) = (&self.settings.name, self.settings.pin_command());
        let pinned =
            self.lock.get(name).ok_or_else(|| format!("{name} is not in the lock; run `{pin}`"))?;
        self.survey.compare(&pinned, with_resources).await
    }
}

//! What to do, just before a launch, about each path in `[agent]` that does not exist.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tracing::{info, warn};

use super::agent_settings::Agent;
use crate::domain::text::printable;
use crate::policy::{AgentPath, Source};
use crate::sandbox::confine::{Placeholder, prepare_folder};

#[derive(Clone)]
pub struct MissingPaths {
    /// These are known to be folders, so they stay.
    stores: Vec<PathBuf>,
    /// Each with whether it may be a folder.
    hidden: Vec<(PathBuf, bool)>,
    writable: Vec<(PathBuf, bool)>,
    read_only: Vec<(PathBuf, bool)>,
}

/// It lasts as long as what is launched.
#[derive(Default)]
pub struct Prepared {
    _placeholders: Vec<Placeholder>,
    /// Each with the time of its last change, if it exists.
    read_only: Vec<(PathBuf, Option<SystemTime>)>,
}

/// A path that is made or replaced during a launch has no cover, and we cannot tell who changed it.
impl Drop for Prepared {
    fn drop(&mut self) {
        for (path, _) in self.read_only.iter().filter(|(path, before)| changed_at(path) != *before)
        {
            warn!(
                path = shown(path),
                "this read-only path changed during the run, so the agent could write to it; check it"
            );
        }
    }
}

fn changed_at(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|it| it.modified()).ok()
}

impl MissingPaths {
    pub fn new(agent: &Agent, source: &Source, stores: Vec<PathBuf>) -> Self {
        let read = |all: &[AgentPath]| {
            all.iter().map(|it| (it.resolve(source), it.may_be_folder())).collect()
        };
        let writable = read(agent.writable.as_deref().unwrap_or_default());
        Self { stores, hidden: read(&agent.hide), writable, read_only: read(&agent.read_only) }
    }

    pub fn prepare(&self, is_for_agent: bool) -> Prepared {
        for folder in self.stores.iter().filter(|it| prepare_folder(it)) {
            info!(folder = shown(folder), "created, so that it can be hidden");
        }
        let writable = self.writable.iter().filter(|_| is_for_agent);
        for (folder, _) in
            writable.clone().filter(|(path, may_be_folder)| *may_be_folder && prepare_folder(path))
        {
            info!(folder = shown(folder), "created, so that it can be written");
        }
        let has_home = |(folder, _): &&(PathBuf, bool)| {
            std::env::home_dir().is_some_and(|it| it.starts_with(folder))
        };
        if let Some((folder, _)) = writable.clone().find(has_home) {
            warn!(
                folder = shown(folder),
                "the whole home folder is writable, start-up files included; start in a project's folder"
            );
        }
        let folders = self.hidden.iter().filter(|(_, may_be_folder)| *may_be_folder);
        let _placeholders = folders.filter_map(|(path, _)| Placeholder::hold(path)).collect();
        if let Some(paths) = missing(self.hidden.iter()) {
            info!(
                paths,
                "these do not exist, so one that is made later is not hidden until the next launch"
            );
        }
        if let Some(paths) = missing(writable) {
            info!(paths, "these writable files do not exist, and the agent cannot create them");
        }
        if let Some(paths) = missing(self.read_only.iter()) {
            info!(
                paths,
                "these read-only paths do not exist, so they can be created where their folder is writable"
            );
        }
        let read_only =
            self.read_only.iter().map(|(path, _)| (path.clone(), changed_at(path))).collect();
        Prepared { _placeholders, read_only }
    }
}

fn missing<'a>(all: impl Iterator<Item = &'a (PathBuf, bool)>) -> Option<String> {
    let names = Vec::from_iter(all.filter(|(path, _)| !path.exists()).map(|(path, _)| shown(path)));
    (!names.is_empty()).then(|| names.join(", "))
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

//! What to do, just before a launch, about each path in `[agent]` that does not exist.

use std::path::{Path, PathBuf};

use tracing::{info, warn};

use super::agent_settings::{Agent, AgentPath};
use crate::domain::text::printable;
use crate::policy::Source;
use crate::sandbox::confine::{Placeholder, prepare_folder};

pub struct MissingPaths {
    /// These are known to be folders, so they stay.
    stores: Vec<PathBuf>,
    /// Each with whether it may be a folder.
    hidden: Vec<(PathBuf, bool)>,
    writable: Vec<(PathBuf, bool)>,
    read_only: Vec<(PathBuf, bool)>,
}

impl MissingPaths {
    pub fn new(agent: &Agent, source: &Source, stores: Vec<PathBuf>) -> Self {
        let read = |all: &[AgentPath]| {
            all.iter().map(|it| (it.resolve(source), it.may_be_folder())).collect()
        };
        let writable = read(agent.writable.as_deref().unwrap_or_default());
        Self { stores, hidden: read(&agent.hide), writable, read_only: read(&agent.read_only) }
    }

    /// Keep the result for as long as what is launched runs.
    pub fn prepare(&self, is_for_agent: bool) -> Vec<Placeholder> {
        for folder in self.stores.iter().filter(|it| prepare_folder(it)) {
            info!(folder = shown(folder), "created, so that it can be hidden");
        }
        let writable = self.writable.iter().filter(|_| is_for_agent);
        for (folder, _) in
            writable.clone().filter(|(path, may_be_folder)| *may_be_folder && prepare_folder(path))
        {
            info!(folder = shown(folder), "created, so that it can be written");
        }
        let folders = self.hidden.iter().filter(|(_, may_be_folder)| *may_be_folder);
        let placeholders = folders.filter_map(|(path, _)| Placeholder::hold(path)).collect();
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
            warn!(
                paths,
                "these read-only paths do not exist, so they can be created where their folder is writable"
            );
        }
        placeholders
    }
}

fn missing<'a>(all: impl Iterator<Item = &'a (PathBuf, bool)>) -> Option<String> {
    let names = Vec::from_iter(all.filter(|(path, _)| !path.exists()).map(|(path, _)| shown(path)));
    (!names.is_empty()).then(|| names.join(", "))
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

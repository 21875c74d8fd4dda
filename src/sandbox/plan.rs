//! What confinement is asked to do, and what it found. Both cross a process boundary.

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::{env, io, process::Command};

use serde::{Deserialize, Serialize};

use crate::domain::Level;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Plan {
    /// Without it, only `user` has an effect.
    pub confine: bool,
    pub user: Option<String>,
    pub nested_sandboxes: bool,
    pub guarded: Vec<Guarded>,
    /// The temporary folder. Paths here are `OsString`s, which need not be UTF-8 to be sent.
    pub scratch: OsString,
    /// How the folders start that other programs keep a key in, there and in `/tmp`.
    pub key_folder_prefixes: Vec<String>,
    /// With it, all programs have one private temporary folder, and not one each.
    pub shared_scratch: Option<SharedScratch>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SharedScratch {
    /// Where it really is.
    pub folder: OsString,
    /// The entries that are carried in for any program. No other may put its own in their place.
    pub reserved: Vec<OsString>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Guarded {
    pub path: OsString,
    pub guard: Guard,
    /// False for a precaution that no level promises.
    pub counts: bool,
    /// `agent.hide` lists it, so a program may be let off.
    pub may_reveal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Guard {
    Hidden,
    /// Hidden, and no input of ours, so it may be missing.
    HiddenFolder,
    /// Hidden, and perhaps not there yet.
    Socket,
    ReadOnly,
    /// Read-only, since `agent.read_only` lists it.
    Listed,
    /// Read-only. While it runs, nobody can write to it through another name.
    Program,
}

/// One program's working folder, and the paths that it refers to.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ProgramPaths {
    pub folder: OsString,
    /// Paths that it is to work in or with, so they stay visible in the temporary folder.
    pub named: Vec<OsString>,
    /// The paths in its variables, which also stay visible. One of them is that folder itself.
    pub mentioned: Vec<OsString>,
    pub isolation: Isolation,
}

/// Limits for one program, beyond the plan that all share.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Isolation {
    /// With it, all else is read-only.
    pub writable: Option<Vec<OsString>>,
    /// The path sockets that stay open inside a fence, or their folders.
    pub sockets: Vec<OsString>,
    pub fence: Option<Fence>,
    /// The paths of `agent.hide` that it may see.
    pub revealed: Vec<OsString>,
}

/// A network namespace whose only way out is by listeners that we hold.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Fence {
    /// We listen on each, at every address inside.
    pub ports: Vec<u16>,
    /// More addresses for its loopback device.
    pub addresses: Vec<Ipv4Addr>,
    /// Whether we will also connect to servers inside.
    pub dials_in: bool,
}

impl Isolation {
    pub fn open_paths(&self) -> impl Iterator<Item = &OsString> {
        self.writable.iter().flatten().chain(&self.sockets)
    }
}

impl ProgramPaths {
    pub fn of(command: &Command) -> io::Result<Self> {
        let folder =
            command.get_current_dir().map_or_else(env::current_dir, std::path::absolute)?;
        let variable = |wanted| command.get_envs().find(|(name, _)| *name == wanted)?.1;
        let program = find_program(command.get_program(), variable("PATH"), &folder);
        let fixed = [env::current_exe().ok(), program, variable("HOME").map(PathBuf::from)];
        let fixed =
            fixed.into_iter().flatten().chain([folder.clone()]).map(PathBuf::into_os_string);
        let named = fixed.chain(command.get_args().flat_map(paths_in)).collect();
        let mentioned =
            command.get_envs().filter_map(|(_, value)| value).flat_map(paths_in).collect();
        Ok(Self { folder: folder.into(), named, mentioned, isolation: Isolation::default() })
    }

    #[must_use]
    pub fn isolated(mut self, isolation: Isolation) -> Self {
        self.named.extend(isolation.open_paths().chain(&isolation.revealed).cloned());
        Self { isolation, ..self }
    }
}

/// Returns the absolute paths among the word and its parts, as in `--root=PATH` or `PATH:PATH`.
fn paths_in(word: &OsStr) -> Vec<OsString> {
    const MAX_PATH: usize = 4_096;
    let parts =
        word.to_str().filter(|text| text.contains(['=', ':'])).map(|text| text.split(['=', ':']));
    let all = parts.into_iter().flatten().map(OsStr::new).chain([word]);
    let is_absolute = |path: &&OsStr| path.len() < MAX_PATH && Path::new(path).is_absolute();
    all.filter(is_absolute).map(Into::into).collect()
}

/// Finds a program as a shell would, but with links left as they are.
pub fn find_program(name: &OsStr, search: Option<&OsStr>, folder: &Path) -> Option<PathBuf> {
    if Path::new(name).components().count() > 1 {
        return Some(folder.join(name));
    }
    env::split_paths(search?).map(|place| folder.join(place).join(name)).find(|path| path.is_file())
}

/// What a dry run found, from inside.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Report {
    pub has_namespace: bool,
    pub is_another_user: bool,
    pub findings: Vec<Finding>,
    /// What is out of reach now, and may not stay so.
    pub cautions: Vec<String>,
    /// The kernel would not give a network namespace to a program that is to be fenced.
    pub lacks_network_namespace: bool,
    /// What a program that is to be fenced can reach all the same.
    pub ways_out: Vec<Gap>,
    /// What can be written in spite of `writable` or `read_only`.
    pub open_to_writes: Vec<Gap>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Gap {
    pub reachable: String,
    pub remedy: String,
}

impl Gap {
    pub fn new(reachable: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reachable: reachable.into(), remedy: remedy.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Finding {
    /// The level can be no higher than this.
    pub ceiling: Level,
    pub reachable: String,
    pub remedy: String,
}

impl Report {
    pub fn level(&self) -> Level {
        let best = if self.is_another_user { Level::Separated } else { Level::Confined };
        self.findings.iter().map(|finding| finding.ceiling).fold(best, Level::min)
    }
}

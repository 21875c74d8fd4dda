//! What the helper process is told to do, and how it is told.

use std::os::{fd::RawFd, unix::process::CommandExt};
use std::{env, io, process::Command};

use serde::{Deserialize, Serialize};

use super::scratch;
use crate::domain::Level;
use crate::sandbox::plan::{Plan, ProgramPaths};

const VARIABLE: &str = "KEYSTILE_CONFINE";

#[derive(Deserialize, Serialize)]
pub enum Task {
    /// Stay unconfined and idle, for a probe to try to read.
    Decoy,
    /// Confine itself, and print a report.
    DryRun(Spec),
    /// Confine itself, and execute the program if that works as well as the dry run did.
    Launch(Spec, Promise),
    /// Make sockets inside a fence, for us to connect with.
    MakeSockets,
}

#[derive(Deserialize, Serialize)]
pub struct Promise {
    pub level: Level,
    pub is_fenced: bool,
    pub limits_writes: bool,
}

/// How to confine one program.
#[derive(Clone, Deserialize, Serialize)]
pub struct Spec {
    pub plan: Plan,
    pub paths: ProgramPaths,
    /// Why a namespace is not to be tried. A failed try cannot be undone.
    pub no_namespace: Option<String>,
    /// The same for a network namespace.
    pub no_fence: Option<String>,
    /// The descriptor by which a fence's sockets go to us.
    pub link: Option<RawFd>,
}

impl Spec {
    pub fn new(plan: &Plan, paths: &ProgramPaths) -> Self {
        let (no_namespace, no_fence, link) = Default::default();
        let mut own = plan.clone();
        own.guarded.retain(|it| !(it.may_reveal && paths.isolation.revealed.contains(&it.path)));
        Self { plan: own, paths: scratch::narrow(plan, paths), no_namespace, no_fence, link }
    }
}

impl Task {
    /// Returns a command for the running image, whose file may have been replaced since we started.
    pub fn command(&self) -> io::Result<Command> {
        let mut helper = Command::new("/proc/self/exe");
        helper.arg0("keystile").args(["confine", "--"]).env_clear();
        helper.env(VARIABLE, serde_json::to_string(self)?);
        Ok(helper)
    }

    /// Returns this process's task, or an error if it was not started as a helper.
    pub fn received() -> io::Result<Self> {
        let task = env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok());
        task.ok_or_else(|| io::Error::other("this command is for Keystile's own use"))
    }
}

//! Where there is no confinement. It offers the names that `linux` does.

use std::path::{Path, PathBuf};
use std::{ffi::OsString, io};

use tokio::process::Command;

use super::plan::{Finding, Plan, ProgramPaths, Report};
use crate::domain::Level;

pub fn dry_run(plan: &Plan, _: &ProgramPaths) -> io::Result<Report> {
    if plan.user.is_some() {
        return Err(io::Error::other("`agent.user` works only on Linux"));
    }
    let finding = Finding {
        ceiling: Level::Scrubbed,
        reachable: "all that this user can reach, since only Linux has confinement".into(),
        remedy: "run `keystile serve` as another user than the agent".into(),
    };
    Ok(Report { findings: vec![finding], ..Report::default() })
}

pub fn wrap(_: &Plan, _: &Report, command: Command) -> io::Result<Command> {
    Ok(command)
}

pub fn run_helper(_: &[OsString]) -> io::Result<Option<io::Error>> {
    Err(io::Error::other("only Linux has confinement"))
}

pub fn prepare_folder(_: &Path) -> bool {
    false
}

pub fn ancestors_arguments() -> Vec<Vec<String>> {
    Vec::new()
}

pub fn parents_files() -> (Option<PathBuf>, Vec<PathBuf>) {
    (None, Vec::new())
}

pub struct Streams;

impl Streams {
    pub fn for_command(_: &Plan, _: &mut Command) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn for_stderr(_: &mut Command) -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn finish(self) -> io::Result<()> {
        Ok(())
    }
}

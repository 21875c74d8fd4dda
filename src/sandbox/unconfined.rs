//! Where there is no confinement. It offers the names that `linux` does.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{ffi::OsString, io};

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::process::Command;

use super::plan::{Finding, Gap, Guard, Isolation, Plan, ProgramPaths, Report, SharedScratch};
use crate::domain::Level;

pub fn dry_run(plan: &Plan, paths: &ProgramPaths) -> io::Result<Report> {
    if plan.user.is_some() {
        return Err(io::Error::other("`agent.user` works only on Linux"));
    }
    let finding = Finding {
        ceiling: Level::Scrubbed,
        reachable: "all that this user can reach, since only Linux has confinement".into(),
        remedy: "run `keystile serve` as another user than the agent".into(),
    };
    let gap = |is_wanted: bool, what| {
        let remedy = "run Keystile and the agent in a Linux virtual machine";
        Vec::from_iter(is_wanted.then(|| Gap::new(what, remedy)))
    };
    let Isolation { writable, fence, .. } = &paths.isolation;
    let limits_writes =
        writable.is_some() || plan.guarded.iter().any(|it| it.guard == Guard::Listed);
    Ok(Report {
        findings: vec![finding],
        ways_out: gap(fence.is_some(), "the whole network, since only Linux has a fence"),
        open_to_writes: gap(
            limits_writes,
            "all of this user's files, since only Linux limits writes",
        ),
        ..Report::default()
    })
}

pub fn wrap(
    _: &Plan,
    _: &Report,
    command: Command,
    _: Isolation,
) -> io::Result<(Command, Option<FenceLink>)> {
    Ok((command, None))
}

pub enum FenceLink {}

impl FenceLink {
    pub async fn receive(&mut self) -> io::Result<(UdpSocket, Vec<TcpListener>)> {
        match *self {}
    }

    pub async fn connect(&self, _: SocketAddr) -> io::Result<TcpStream> {
        match *self {}
    }
}

pub enum Placeholder {}

impl Placeholder {
    pub fn hold(_: &Path) -> Option<Self> {
        None
    }
}

pub fn run_helper(_: &[OsString]) -> io::Result<Option<io::Error>> {
    Err(io::Error::other("only Linux has confinement"))
}

pub fn check_links(_: &ProgramPaths) -> Result<(), String> {
    Ok(())
}

pub fn share_scratch(
    _: &Plan,
    _: &[ProgramPaths],
) -> io::Result<(tempfile::TempDir, SharedScratch)> {
    Err(io::ErrorKind::Unsupported.into())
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

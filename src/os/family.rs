//! A child process and all that it starts, which end together, also when we are killed.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_current_process_group, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// The hidden command that runs [`stand_guard`].
pub const WARDEN: &str = "warden";

/// After its stdin is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);

/// A process group that a small process of ours leads. That warden holds a pipe from us, and ends
/// the group when it closes. Until we reap the warden, the group's id cannot be a stranger's.
#[derive(Debug)]
pub struct Family {
    warden: Child,
    group: Pid,
    pub child: Child,
}

impl Family {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut guard = Command::new(own_program()?);
        guard.arg0("keystile").arg(WARDEN).env_clear().current_dir("/").process_group(0);
        let warden =
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = warden.id().and_then(|id| Pid::from_raw(i32::try_from(id).ok()?));
        let group = group.ok_or_else(|| io::Error::other("the warden has no process id"))?;
        let child = command.process_group(group.as_raw_nonzero().get()).spawn()?;
        Ok(Self { warden, group, child })
    }

    /// To be called once the child's stdin is closed.
    pub async fn end(mut self) {
        let _ = timeout(GRACE, self.child.wait()).await;
        let _ = kill_process_group(self.group, Signal::TERM);
        let _ = timeout(GRACE, self.child.wait()).await;
        let _ = kill_process_group(self.group, Signal::KILL);
        // It may have left the group.
        let _ = self.child.kill().await;
        let _ = self.warden.wait().await;
    }
}

/// On Linux, the running image: the file may have been replaced since we started.
fn own_program() -> io::Result<PathBuf> {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { std::env::current_exe() }
}

/// Waits for the end of stdin, then ends its own process group.
pub fn stand_guard() -> io::Result<()> {
    // Run from a script by mistake, it would take the script with it.
    if rustix::process::getpgrp() != rustix::process::getpid() {
        return Err(io::Error::other("this command is for Keystile's own use"));
    }
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, std::sync::Arc::default())?;
    }
    let _ = io::stdin().read_exact(&mut [0]);
    kill_current_process_group(Signal::TERM)?;
    std::thread::sleep(GRACE);
    Ok(kill_current_process_group(Signal::KILL)?)
}

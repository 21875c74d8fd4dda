//! A child process and all that it starts, which end together, also when we are killed.

use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::signals::pid_of;

/// How long the child has to exit after its stdin is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);

/// A process group that a small process of ours leads. That warden holds a pipe from us, and ends
/// the group when it closes. Until we reap the warden, the group's id cannot be a stranger's.
#[derive(Debug)]
pub struct ProcessGroup {
    warden: Child,
    _warden_stdin: PipeWriter,
    /// The child's own id comes first, in case it has made a group of its own.
    groups: [Option<Pid>; 2],
    child: Child,
}

impl ProcessGroup {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (mut launcher, (watched, mut warden_stdin)) =
            (Command::new(own_program()?), io::pipe()?);
        launcher.arg0("keystile").arg("warden").env_clear().current_dir("/").process_group(0);
        let warden = launcher.stdin(watched).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let child = command.process_group(Pid::as_raw(pid_of(&warden))).spawn()?;
        let _ = warden_stdin.write_all(&Pid::as_raw(pid_of(&child)).to_ne_bytes());
        Ok(Self {
            groups: [pid_of(&child), pid_of(&warden)],
            warden,
            _warden_stdin: warden_stdin,
            child,
        })
    }

    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.child.stdin.take(), self.child.stdout.take(), self.child.stderr.take())
    }

    /// Waits for the child alone, not for its group.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Ends the group. Close the child's stdin first.
    pub async fn end(mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let _ = timeout(GRACE, self.child.wait()).await;
            signal_all(self.groups, signal);
        }
        let _ = self.child.kill().await;
        let _ = self.warden.wait().await;
    }
}

fn signal_all(groups: [Option<Pid>; 2], signal: Signal) {
    for group in groups.into_iter().flatten() {
        let _ = kill_process_group(group, signal);
    }
}

/// Returns our program. On Linux that is the running image, since its file may have been replaced.
fn own_program() -> io::Result<PathBuf> {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { std::env::current_exe() }
}

/// The warden's `main`. It waits for the end of stdin, then ends its own process group.
pub fn run_warden() -> io::Result<()> {
    // Run from a script by mistake, it would take the script with it.
    if getpgrp() != getpid() || io::stdin().is_terminal() {
        return Err(io::Error::other("this command is for Keystile's own use"));
    }
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, std::sync::Arc::default())?;
    }
    let mut input = Vec::new();
    let _ = io::stdin().take(5).read_to_end(&mut input);
    // Group 1 would mean every process.
    let child =
        input.try_into().ok().map(i32::from_ne_bytes).filter(|id| *id > 1).and_then(Pid::from_raw);
    signal_all([child, Some(getpid())], Signal::TERM);
    std::thread::sleep(GRACE);
    signal_all([child, Some(getpid())], Signal::KILL);
    Ok(())
}

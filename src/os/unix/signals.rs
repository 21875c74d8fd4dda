//! Receiving signals, and waiting for a child process.

use std::{io, os::unix::process::ExitStatusExt, process::ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, waitid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::low_level::siginfo::{Cause, Origin};
use signal_hook::{iterator::SignalsInfo, iterator::exfiltrator::WithOrigin};
use tokio::{process::Child, sync::mpsc};

/// What a signal asks of a daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Stop,
    Reload,
}

#[derive(Debug)]
pub struct Signals(mpsc::Receiver<Origin>);

impl Signals {
    pub fn for_daemon() -> io::Result<Self> {
        Self::catch([SIGTERM, SIGINT, SIGHUP])
    }

    /// Leaves ignored signals ignored, so that the child inherits that: `nohup` depends on it.
    pub fn for_child() -> io::Result<Self> {
        let ignored = ignored_signals();
        let passed_on = [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH];
        let passed_on = passed_on.into_iter().filter(|signal| ignored & (1 << (signal - 1)) == 0);
        Self::catch(passed_on.chain([SIGCHLD]))
    }

    fn catch(signals: impl IntoIterator<Item = i32>) -> io::Result<Self> {
        let mut caught = SignalsInfo::<WithOrigin>::new(signals)?;
        let (sender, receiver) = mpsc::channel(16);
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || caught.forever().try_for_each(|origin| sender.blocking_send(origin)))?;
        Ok(Self(receiver))
    }

    pub async fn next_request(&mut self) -> Request {
        loop {
            match self.0.recv().await.map(|origin| origin.signal) {
                Some(SIGHUP) => return Request::Reload,
                // These are caught for a child's sake, and can arrive after it has ended.
                Some(SIGCHLD | SIGWINCH | SIGUSR1 | SIGUSR2) => {}
                _ => return Request::Stop,
            }
        }
    }

    /// Passes signals to the child until it ends. Returns its status as a shell would report it.
    pub async fn relay_until_exit(&mut self, child: &mut Child) -> io::Result<u8> {
        loop {
            tokio::select! {
                status = child.wait() => return status.map(shell_status),
                Some(origin) = self.0.recv() => {
                    // The terminal sends these to the whole group, so the child has its own.
                    let from_terminal = origin.cause == Cause::Kernel
                        && [SIGINT, SIGQUIT, SIGWINCH].contains(&origin.signal);
                    if origin.signal == SIGCHLD {
                        stop_with(child);
                    } else if !from_terminal {
                        send(child, origin.signal);
                    }
                }
            }
        }
    }
}

/// An agent that suspends itself stops only its own processes, but the user's shell waits for us.
fn stop_with(child: &Child) {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
    if pid_of(child).is_some_and(|pid| matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_)))) {
        let _ = kill_process(getpid(), Signal::TSTP);
    }
}

pub fn terminate(child: &mut Child) {
    send(child, SIGTERM);
}

/// Signals the child. It has an id only until it is reaped, so this never hits another process.
fn send(child: &Child, signal: i32) {
    if let (Some(pid), Some(signal)) = (pid_of(child), Signal::from_named_raw(signal)) {
        let _ = kill_process(pid, signal);
    }
}

pub(super) fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(i32::try_from(child.id()?).ok()?)
}

pub fn shell_status(status: ExitStatus) -> u8 {
    let code = status.code().or_else(|| status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)
}

/// Returns one bit for each ignored signal, or 0 where there is no `/proc`.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

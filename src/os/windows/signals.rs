//! Console events, and waiting for a child process.

use std::io;
use std::process::ExitStatus;

use tokio::process::Child;
use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose};

/// What an event asks of a daemon. None asks for a reload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Stop,
    Reload,
}

#[derive(Debug)]
pub struct Signals(CtrlC, CtrlBreak, CtrlClose);

impl Signals {
    pub fn for_daemon() -> io::Result<Self> {
        Ok(Self(windows::ctrl_c()?, windows::ctrl_break()?, windows::ctrl_close()?))
    }

    pub fn for_child() -> io::Result<Self> {
        Self::for_daemon()
    }

    pub async fn next_request(&mut self) -> Request {
        tokio::select! {
            _ = self.0.recv() => Request::Stop,
            _ = self.1.recv() => Request::Stop,
            _ = self.2.recv() => Request::Stop,
        }
    }

    /// The console tells the child of each event itself.
    pub async fn relay_until_exit(&mut self, child: &mut Child) -> io::Result<u8> {
        child.wait().await.map(shell_status)
    }
}

pub fn terminate(child: &mut Child) {
    let _ = child.start_kill();
}

pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1)
}

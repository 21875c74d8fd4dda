//! A child process and all that it starts, in a job that the system ends when we are gone.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

/// How long the child has to exit after its stdin is closed.
const GRACE: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub struct ProcessGroup(Box<dyn ChildWrapper>);

impl ProcessGroup {
    pub fn spawn(command: Command) -> io::Result<Self> {
        CommandWrap::from(command).wrap(KillOnDrop).wrap(JobObject).spawn().map(Self)
    }

    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.0.stdin().take(), self.0.stdout().take(), self.0.stderr().take())
    }

    /// Waits for the child alone, not for its group.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.inner_mut().wait().await
    }

    /// Ends the group. Close the child's stdin first.
    pub async fn end(mut self) {
        let _ = timeout(GRACE, self.wait()).await;
        let _ = self.0.start_kill();
        let _ = timeout(GRACE, self.wait()).await;
    }
}

pub fn run_warden() -> io::Result<()> {
    Err(io::Error::other("no warden is needed on Windows"))
}

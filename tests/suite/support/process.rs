//! Whether a process that a test did not spawn itself is still there, and pausing one that it did.

use std::path::Path;

use rustix::process::Signal;
use tokio::process::Child;

use super::{eventually, signal};

/// A zombie counts as gone: in a container there may be nobody to reap it.
pub fn is_running(pid: u32) -> bool {
    let status = std::fs::read_to_string(Path::new("/proc").join(pid.to_string()).join("status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

/// Returns once the child has stopped. `SIGCONT` lets it go on.
pub async fn pause(child: &Child) {
    signal(child, Signal::STOP);
    let status = format!("/proc/{}/status", child.id().unwrap());
    let has_stopped = async || std::fs::read_to_string(&status).unwrap().contains("State:\tT");
    eventually("the process has stopped", has_stopped).await;
}

pub async fn until_gone(pid: u32) {
    eventually("the process is gone", async || !is_running(pid)).await;
}

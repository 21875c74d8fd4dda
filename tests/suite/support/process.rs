//! Whether a process that a test did not spawn itself is still there.

use std::path::Path;

use super::eventually;

/// A zombie counts as gone: in a container there may be nobody to reap it.
pub fn is_running(pid: u32) -> bool {
    let status = std::fs::read_to_string(Path::new("/proc").join(pid.to_string()).join("status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

pub async fn until_gone(pid: u32) {
    eventually("the process is gone", async || !is_running(pid)).await;
}

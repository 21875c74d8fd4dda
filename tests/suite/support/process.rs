//! The state of a process, by its id.

use super::eventually;

fn status_of(pid: u32) -> std::io::Result<String> {
    std::fs::read_to_string(format!("/proc/{pid}/status"))
}

/// A zombie counts as gone: in a container there may be nobody to reap it.
pub fn is_running(pid: u32) -> bool {
    status_of(pid).is_ok_and(|status| !status.contains("State:\tZ"))
}

pub async fn until_stopped(pid: u32) {
    let has_stopped = async || status_of(pid).unwrap().contains("State:\tT");
    eventually("the process has stopped", has_stopped).await;
}

pub async fn until_gone(pid: u32) {
    eventually("the process is gone", async || !is_running(pid)).await;
}

//! The processes that started us.

use std::{fs, os::unix::process::parent_id, path::PathBuf};

const MAX_ANCESTORS: usize = 256;

/// Returns our parent's command line, then its parent's, and so on. Every process can read them.
pub fn ancestors_arguments() -> Vec<Vec<String>> {
    let parent_of = |id: &u32| {
        let status = fs::read(format!("/proc/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let arguments = |id| {
        let words = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
        words.split(|byte| *byte == 0).map(|word| String::from_utf8_lossy(word).into()).collect()
    };
    std::iter::successors(Some(parent_id()), parent_of).take(MAX_ANCESTORS).map(arguments).collect()
}

/// Returns our parent's program, and the files that its output goes to.
pub fn parents_files() -> (Option<PathBuf>, Vec<PathBuf>) {
    let file = |name| {
        fs::read_link(format!("/proc/{}/{name}", parent_id())).ok().filter(|path| path.is_file())
    };
    (file("exe"), ["fd/1", "fd/2"].into_iter().filter_map(file).collect())
}

//! A temporary folder of the agent's own. Harnesses keep key files in the shared one.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{collections::BTreeSet, ffi::OsString};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, mount, mount_bind_recursive};

use super::paths::{is_key_folder, walk};
use crate::sandbox::plan::{Plan, ProgramPaths};

enum Kept {
    Link(PathBuf),
    Opened { file: OwnedFd, is_folder: bool },
}

/// Returns the folder's entries that the program names, or `None` if it names the whole folder.
fn named_in(scratch: &Path, plan: &Plan, paths: &ProgramPaths) -> Option<BTreeSet<PathBuf>> {
    let is_whole = |path: &OsString| fs::canonicalize(path).is_ok_and(|path| path == scratch);
    if scratch.parent().is_none() || paths.named.iter().any(is_whole) {
        return None;
    }
    let steps = paths.named.iter().chain(&paths.mentioned).flat_map(|path| walk(path.as_ref()).0);
    let is_entry =
        |path: &PathBuf| path.parent() == Some(scratch) && fs::symlink_metadata(path).is_ok();
    let entries = steps.map(|step| step.path).filter(is_entry);
    Some(entries.filter(|path| !is_key_folder(plan, path)).collect())
}

/// Keeps only the paths that bear on the folder, since they travel in a variable of limited size.
pub fn narrow(plan: &Plan, paths: &ProgramPaths) -> ProgramPaths {
    let entries =
        fs::canonicalize(&plan.scratch).ok().and_then(|scratch| named_in(&scratch, plan, paths));
    let (named, mentioned) = match entries {
        Some(entries) => (Vec::new(), entries.into_iter().map(Into::into).collect()),
        None => (vec![plan.scratch.clone()], Vec::new()),
    };
    ProgramPaths {
        folder: paths.folder.clone(),
        named,
        mentioned,
        isolation: paths.isolation.clone(),
    }
}

/// Mounts a private folder, in which the entries that the program names stay visible. Returns false
/// if the folder stays shared, as when the program names all of it.
pub fn make_private(plan: &Plan, paths: &ProgramPaths) -> io::Result<bool> {
    let Ok(scratch) = fs::canonicalize(&plan.scratch) else { return Ok(false) };
    let Some(entries) = named_in(&scratch, plan, paths) else { return Ok(false) };
    let kept: Vec<_> = entries.into_iter().filter_map(|path| Some((open(&path)?, path))).collect();
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    if mount("tmpfs", &scratch, "tmpfs", flags, c"mode=1777").is_err() {
        return Ok(false);
    }
    for (entry, path) in kept {
        match entry {
            Kept::Link(link) => symlink(link, path)?,
            Kept::Opened { file, is_folder } => {
                if is_folder { fs::create_dir(&path) } else { fs::write(&path, "") }?;
                mount_bind_recursive(format!("/proc/self/fd/{}", file.as_raw_fd()), path)?;
            }
        }
    }
    Ok(true)
}

fn open(path: &Path) -> Option<Kept> {
    if let Ok(link) = fs::read_link(path) {
        return Some(Kept::Link(link));
    }
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    Some(Kept::Opened { file, is_folder: path.is_dir() })
}

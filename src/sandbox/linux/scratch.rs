//! A temporary folder of the agent's own. Harnesses keep key files in the shared one.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::{collections::BTreeSet, ffi::OsString};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive};
use tempfile::TempDir;

use super::paths::{is_key_folder, walk};
use super::{privileges::find_user, remount::remount};
use crate::sandbox::plan::{Plan, ProgramPaths, SharedScratch};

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
    let shared = plan.shared_scratch.as_ref().map(|it| &it.folder);
    let steps = paths
        .named
        .iter()
        .chain(&paths.mentioned)
        .chain(shared)
        .flat_map(|path| walk(path.as_ref()).0);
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

/// Makes the one temporary folder of these programs. It is removed when the first result is dropped.
pub fn share_scratch(
    plan: &Plan,
    programs: &[ProgramPaths],
) -> io::Result<(TempDir, SharedScratch)> {
    let private = fs::Permissions::from_mode(0o700);
    let outer = tempfile::Builder::new()
        .prefix("keystile-")
        .permissions(private)
        .tempdir_in(&plan.scratch)?;
    let folder = outer.path().join("tmp");
    fs::create_dir(&folder)?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777))?;
    if let Some(user) = plan.user.as_deref().map(find_user).transpose()? {
        chown(outer.path(), Some(user.uid.as_raw()), None)?;
    }
    let reserved = programs.iter().flat_map(|paths| narrow(plan, paths).mentioned).collect();
    Ok((outer, SharedScratch { folder: folder.into(), reserved }))
}

/// Mounts a private folder, in which the entries that the program names stay visible. Returns false
/// if the folder stays shared, as when the program names all of it.
pub fn make_private(plan: &Plan, paths: &ProgramPaths) -> io::Result<bool> {
    let Ok(scratch) = fs::canonicalize(&plan.scratch) else { return Ok(false) };
    let Some(entries) = named_in(&scratch, plan, paths) else { return Ok(false) };
    let kept: Vec<_> = entries.into_iter().filter_map(|path| Some((open(&path)?, path))).collect();
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    let is_mounted = match &plan.shared_scratch {
        // `agent.writable` has made the real one read-only.
        Some(shared) => {
            mount_bind(&shared.folder, &scratch).and_then(|()| remount(&scratch, flags))
        }
        None => mount("tmpfs", &scratch, "tmpfs", flags, c"mode=1777"),
    };
    if is_mounted.is_err() {
        return Ok(false);
    }
    for (entry, path) in kept {
        let made = match &entry {
            Kept::Link(link) => symlink(link, &path),
            Kept::Opened { is_folder: true, .. } => fs::create_dir(&path),
            Kept::Opened { .. } => fs::File::create_new(&path).map(drop),
        };
        // In a shared folder, an earlier start has made it. A link that is there is not followed.
        made.or_else(|error| {
            if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })?;
        if let (Kept::Opened { file, .. }, Some(Kept::Opened { file: place, .. })) =
            (entry, open(&path))
        {
            let [source, place] =
                [&file, &place].map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
            mount_bind_recursive(source, place)?;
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

//! `agent.writable`: making all else read-only.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{collections::BTreeSet, fs, io};

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags};

use super::paths::walk;
use crate::sandbox::plan::{Isolation, Plan, ProgramPaths};

const SHARED_MEMORY: &str = "/dev/shm";

/// Makes every mount read-only, and puts copies of the writable trees back on top. Returns false
/// if that is not asked for, or the kernel is too old for it.
pub fn limit_by_mounts(isolation: &Isolation) -> io::Result<bool> {
    let Some(listed) = &isolation.writable else { return Ok(false) };
    // In order, so that each folder comes before what is in it.
    let mut paths = BTreeSet::from_iter(listed.iter().filter_map(|it| fs::canonicalize(it).ok()));
    if paths.contains(Path::new("/")) {
        return Ok(true);
    }
    // A process's own settings are written there.
    paths.insert("/proc".into());
    let Ok(copies) = paths.iter().map(|path| copy_of(path)).collect::<io::Result<Vec<_>>>() else {
        return Ok(false);
    };
    if make_all_read_only().is_err() {
        return Ok(false);
    }
    for (copy, path) in copies.into_iter().zip(&paths) {
        mount::move_mount(copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    // Programs keep locks and shared memory there, so they get one of their own.
    if !paths.iter().any(|path| path.starts_with(SHARED_MEMORY)) {
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        let _ = mount::mount("tmpfs", SHARED_MEMORY, "tmpfs", flags, c"mode=1777");
    }
    Ok(true)
}

/// Returns what Landlock must leave writable. With no mounts of our own, the temporary folder is the
/// shared one.
pub fn landlock_paths(plan: &Plan, isolation: &Isolation) -> Option<Vec<PathBuf>> {
    let listed = isolation.writable.as_ref()?.iter().chain([&plan.scratch]).map(PathBuf::from);
    Some(listed.chain(["/dev", "/proc"].map(PathBuf::from)).collect())
}

/// Refuses a listed path that leads through a link which an earlier agent could have made.
pub fn check_links(ProgramPaths { folder, isolation, .. }: &ProgramPaths) -> Result<(), String> {
    let writable = isolation.writable.as_deref().unwrap_or(std::slice::from_ref(folder));
    let writable = Vec::from_iter(
        writable
            .iter()
            .filter_map(|it| fs::canonicalize(it).ok())
            .filter(|it| it.parent().is_some()),
    );
    let is_open = |path: &Path| writable.iter().any(|it| path.starts_with(it));
    for (listed, (steps, file)) in isolation.open_paths().map(|it| (it, walk(it.as_ref()))) {
        let link = steps.iter().find(|step| step.path.is_symlink() && is_open(&step.path));
        if let Some((link, file)) = link.zip(file) {
            let (listed, link, real) = (listed.display(), link.path.display(), file.path.display());
            return Err(format!(
                "{listed} leads through the link {link}, which the agent can change; if you mean {real}, list that"
            ));
        }
    }
    Ok(())
}

fn copy_of(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(CWD, path, flags)?)
}

#[expect(unsafe_code, reason = "no library of ours wraps `mount_setattr`")]
fn make_all_read_only() -> io::Result<()> {
    // The kernel's `mount_attr`: what to set, what to clear, the propagation and a user namespace.
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (root, size) = (c"/".as_ptr(), size_of_val(&attributes));
    // SAFETY: The kernel only reads the path and the attributes, and both outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            root,
            libc::AT_RECURSIVE,
            attributes.as_ptr(),
            size,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

//! The agent's view of the file system: ours, with masks over some of it.

use std::path::{Path, PathBuf};
use std::{collections::BTreeSet, fs, io, os::unix::fs::PermissionsExt};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::CWD;
use rustix::mount::{
    self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
    mount_bind_recursive,
};
use rustix::process::{DumpableBehavior, getegid, geteuid, set_dumpable_behavior};

use super::paths::{PathStep, ResolvedPath, walk};
use super::{masks, remount::remount, scratch, ssh};
use crate::sandbox::plan::{Plan, ProgramPaths};

pub const NAMESPACE_LIMIT: &str = "/proc/sys/user/max_user_namespaces";

/// Mounts the view, in the new namespaces, and returns its cautions. The probe finds a failed mask.
pub fn build(
    plan: &Plan,
    paths: &ProgramPaths,
    targets: &[ResolvedPath],
) -> io::Result<Vec<String>> {
    if !plan.nested_sandboxes {
        let _ = fs::write(NAMESPACE_LIMIT, "0");
    }
    let mut cautions = Vec::new();
    let (to_scratch, _) = walk(plan.scratch.as_ref());
    let masks = masks::choose(plan, paths, targets);
    if !scratch::make_private(plan, paths)? {
        cautions.push("the temporary folder is shared, so a key that a harness puts there later is not hidden".into());
    }
    let reserved = plan.shared_scratch.iter().flat_map(|it| &it.reserved).map(Path::new);
    // Bubblewrap cannot take over a mount on a link.
    let can_pin = |path: &Path| !(plan.nested_sandboxes && path.is_symlink());
    reserved.filter(|path| can_pin(path)).for_each(|path| _ = pin(path));
    // In order, so that each folder comes before what is in it.
    let steps: BTreeSet<&PathStep> =
        targets.iter().flat_map(|target| &target.steps).chain(&to_scratch).collect();
    for step in steps.into_iter().filter(|step| can_pin(&step.path) && step.could_be_replaced()) {
        let _ = pin(&step.path);
    }
    let kept = targets.iter().filter(|target| !target.is_hidden()).flat_map(|it| &it.file);
    for file in kept.filter(|file| file.is_still_there()) {
        let _ = bind_read_only(&file.path, &file.path);
    }
    let _ = mask_all(&masks.paths);
    cautions.extend(masks.replaceable.iter().map(|path| {
        let path = path.display();
        format!("{path} shows again if it is replaced; give secrets a folder of their own")
    }));
    match geteuid().is_root() {
        // Root needs no capability to have the kernel run a program, as with `core_pattern`.
        true => _ = bind_read_only("/proc/sys".as_ref(), "/proc/sys".as_ref()),
        false => _ = mount_ssh_copies(),
    }
    Ok(cautions)
}

pub fn mask_all(paths: &BTreeSet<PathBuf>) -> io::Result<()> {
    with_staging_folder(|staging| {
        let blank = staging.join("blank");
        write_read_only(&blank, b"")?;
        paths.iter().for_each(|path| _ = mask(path, &blank));
        Ok(())
    })
}

/// Mounts a file with this text over another. A link is covered itself, if `covers_link`, so that
/// it does not matter whether its target is there or is replaced.
pub fn cover(path: &Path, text: &str, covers_link: bool) -> io::Result<()> {
    with_staging_folder(|staging| {
        let copy = staging.join("copy");
        write_read_only(&copy, text.as_bytes())?;
        Ok(if covers_link {
            mount_without_following(&copy, path)
        } else {
            bind_read_only(&copy, path)
        }?)
    })
}

pub fn enter_namespaces() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // Or our own maps could not be opened. This process has never held the key.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Mounts a copy of our own over each file that ssh includes. In a user namespace root's files look
/// like a stranger's, and ssh refuses to include such a file.
fn mount_ssh_copies() -> io::Result<()> {
    let files = ssh::included_files()?;
    with_staging_folder(|staging| {
        files.iter().enumerate().try_for_each(|(number, (path, text))| {
            let copy = staging.join(number.to_string());
            write_read_only(&copy, text)?;
            Ok(bind_read_only(&copy, path)?)
        })
    })
}

/// Makes the path a mount point, which cannot be renamed or removed.
fn pin(path: &Path) -> rustix::io::Result<()> {
    if path.is_symlink() {
        mount_without_following(path, path)
    } else {
        mount_bind_recursive(path, path)
    }
}

fn mount_without_following(source: &Path, path: &Path) -> rustix::io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let copy = mount::open_tree(CWD, source, flags)?;
    mount::move_mount(copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}

/// Mounts a file system of our own for a moment, to make files in that are then mounted elsewhere.
pub fn with_staging_folder<T>(work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    // Nothing is being read from these.
    let staging = ["/sys", "/dev/shm"].map(Path::new).into_iter().find(|path| path.is_dir());
    let staging = staging.ok_or(io::ErrorKind::NotFound)?;
    mount::mount("tmpfs", staging, "tmpfs", MountFlags::empty(), None)?;
    let done = work(staging);
    mount::unmount(staging, UnmountFlags::DETACH)?;
    done
}

fn write_read_only(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::write(path, contents)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o444))
}

/// Hides a path under an empty folder or a plain file. git and others refuse a device there.
fn mask(path: &Path, blank: &Path) -> rustix::io::Result<()> {
    match path.is_dir() {
        true => mount::mount("tmpfs", path, "tmpfs", MountFlags::RDONLY, c"mode=0555"),
        false => bind_read_only(blank, path),
    }
}

fn bind_read_only(source: &Path, path: &Path) -> rustix::io::Result<()> {
    mount_bind_recursive(source, path)?;
    remount(path, MountFlags::RDONLY)
}

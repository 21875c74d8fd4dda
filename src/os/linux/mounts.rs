//! The agent's view of the file system: ours, with covers over some of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, StatVfsMountFlags};
use rustix::mount::{
    self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_bind_recursive,
};
use rustix::process::{DumpableBehavior, getegid, geteuid, set_dumpable_behavior};

use super::paths::{Step, Target, entries, walk};
use super::{scratch, ssh};
use crate::os::plan::{Plan, Site};

pub(super) const NO_NAMESPACE: &str = "no user namespace";
pub(super) const NAMESPACE_LIMIT: &str = "/proc/sys/user/max_user_namespaces";

/// Gives its cautions. A cover that fails is left for the probe to find.
pub(super) fn build(plan: &Plan, site: &Site, targets: &[Target]) -> io::Result<Vec<String>> {
    enter_namespaces().map_err(|error| io::Error::other(format!("{NO_NAMESPACE}: {error}")))?;
    let mut cautions = Vec::new();
    let (to_scratch, _) = walk(plan.scratch.as_ref());
    let covers = covers(plan, site, targets);
    if !scratch::make_private(plan, site)? {
        cautions.push("the temporary folder is shared, so a key that a harness puts there later is not hidden".into());
    }
    // In order, so that each folder comes before what is in it.
    let steps: BTreeSet<&Step> =
        targets.iter().flat_map(|target| &target.steps).chain(&to_scratch).collect();
    // Bubblewrap cannot take over a mount on a link.
    let can_pin = |step: &&Step| !(plan.nested_sandboxes && step.path.is_symlink());
    for step in steps.into_iter().filter(can_pin).filter(|step| step.could_be_replaced()) {
        let _ = pin(&step.path);
    }
    let kept = targets
        .iter()
        .filter(|target| !target.is_hidden())
        .filter_map(|target| target.file.as_ref());
    for file in kept.filter(|file| file.is_still_there()) {
        let _ =
            mount_bind_recursive(&file.path, &file.path).and_then(|()| make_read_only(&file.path));
    }
    for (path, counts) in covers {
        if counts && path.is_file() {
            let path = path.display();
            cautions.push(format!(
                "{path} shows again if it is replaced; give secrets a folder of their own"
            ));
        }
        let _ = cover(&path);
    }
    if !plan.nested_sandboxes {
        let _ = fs::write(NAMESPACE_LIMIT, "0");
    }
    match geteuid().is_root() {
        // Root needs no capability to have the kernel run a program, as with `core_pattern`.
        true => {
            _ = mount_bind_recursive("/proc/sys", "/proc/sys")
                .and_then(|()| make_read_only("/proc/sys".as_ref()))
        }
        false => _ = ssh::adopt_included_files(),
    }
    Ok(cautions)
}

fn enter_namespaces() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // Or our own maps could not be opened. This process has never held the key.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// What to cover. A file's cover is lost if it is replaced, so a folder that holds nothing but
/// hidden things is covered whole.
fn covers(plan: &Plan, site: &Site, targets: &[Target]) -> BTreeSet<(PathBuf, bool)> {
    let hidden = || targets.iter().filter(|target| target.is_hidden());
    let place = |target: &Target| match &target.file {
        Some(file) => Some(file.path.clone()),
        None => target.steps.last().map(|step| step.path.clone()),
    };
    let places: BTreeSet<PathBuf> = hidden().filter_map(place).collect();
    let needed = [&site.folder, &plan.scratch].map(|path| walk(path.as_ref()).1);
    let is_for_secrets = |folder: &&Path| {
        let mut inside = entries(folder).peekable();
        needed.iter().flatten().all(|needed| !needed.path.starts_with(folder))
            && inside.peek().is_some()
            && inside.all(|entry| places.contains(&entry))
    };
    let widen = |target: &Target| {
        let path = place(target)?;
        let folder = path.parent().filter(|_| !path.is_dir()).filter(is_for_secrets);
        Some((folder.unwrap_or(&path).to_owned(), target.guarded.counts))
    };
    hidden().filter_map(widen).collect()
}

/// A mount point cannot be renamed or removed.
fn pin(path: &Path) -> rustix::io::Result<()> {
    if !path.is_symlink() {
        return mount_bind_recursive(path, path);
    }
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    mount::move_mount(
        mount::open_tree(CWD, path, flags)?,
        "",
        CWD,
        path,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )
}

fn cover(path: &Path) -> rustix::io::Result<()> {
    match path.is_dir() {
        true => mount::mount("tmpfs", path, "tmpfs", MountFlags::RDONLY, c"mode=0555"),
        false => mount::mount_bind("/dev/null", path).and_then(|()| make_read_only(path)),
    }
}

/// The kernel refuses a remount that would drop one of the mount's other flags.
pub(super) fn make_read_only(path: &Path) -> rustix::io::Result<()> {
    let present = rustix::fs::statvfs(path)?.f_flag;
    let others = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let kept = others.into_iter().filter(|(flag, _)| present.contains(*flag)).map(|(_, flag)| flag);
    mount::mount_remount(path, kept.chain([MountFlags::BIND, MountFlags::RDONLY]).collect(), "")
}

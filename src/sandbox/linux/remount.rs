//! Changing the flags of a bind mount.

use std::path::Path;

use rustix::fs::StatVfsMountFlags;
use rustix::mount::{MountFlags, mount_remount};

/// It is read-only afterwards only if `flags` says so. The kernel refuses to drop any other flag.
pub fn remount(path: &Path, flags: MountFlags) -> rustix::io::Result<()> {
    let present = rustix::fs::statvfs(path)?.f_flag;
    let others = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let kept = others.into_iter().filter(|(flag, _)| present.contains(*flag)).map(|(_, flag)| flag);
    mount_remount(path, kept.chain([MountFlags::BIND, flags]).collect(), "")
}

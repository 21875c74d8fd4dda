//! The guarded paths as they were before confinement, and what this process may do to a path.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::{collections::HashMap, ffi::OsString};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, StatVfsMountFlags};
use rustix::{io::Errno, process::geteuid};

use crate::sandbox::plan::{Guard, Guarded, Plan};

const MAX_LINKS: usize = 40;
const STICKY: u32 = 0o1000;

/// A path without links before its last part, and which file it was.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileSnapshot {
    pub path: PathBuf,
    identity: (u64, u64),
}

pub fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

impl FileSnapshot {
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self { path: path.to_owned(), identity: identity(&fs::symlink_metadata(path).ok()?) })
    }

    pub fn is_still_there(&self) -> bool {
        Self::at(&self.path).as_ref() == Some(self)
    }
}

/// One name on the way to a target. Whoever can rename it can put another target in its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathStep {
    pub path: PathBuf,
    folder: FileSnapshot,
}

impl PathStep {
    /// Returns whether this user could rename or create it, if it were not a mount point.
    pub fn could_be_replaced(&self) -> bool {
        let (folder, exists) = (&self.folder.path, fs::symlink_metadata(&self.path).is_ok());
        let is_sticky = fs::metadata(folder).is_ok_and(|folder| folder.mode() & STICKY != 0);
        let is_anothers = is_sticky && exists && !is_ours(folder) && !is_ours(&self.path);
        self.folder.is_still_there() && could_change(folder) && !is_anothers
    }
}

/// The guarded files that have hard links. `agent.user` may not be able to look them up.
pub struct HardLinkedFiles(HashMap<OsString, Metadata>);

impl HardLinkedFiles {
    pub fn among(plan: &Plan) -> Self {
        let paths = plan.guarded.iter().map(|one| &one.path);
        let files = paths.filter_map(|path| Some((path.clone(), fs::metadata(path).ok()?)));
        Self(files.filter(|(_, file)| file.is_file() && file.nlink() > 1).collect())
    }

    /// Judges by its owner and mode alone, since we cannot know where the other names are.
    fn is_open(&self, guarded: &Guarded) -> bool {
        let for_others = if guarded.guard == Guard::Hidden { 0o044 } else { 0o022 };
        let Some(file) = self.0.get(&guarded.path) else { return false };
        file.uid() == geteuid().as_raw() || file.mode() & for_others != 0
    }
}

/// A guarded path, resolved before confinement.
pub struct ResolvedPath {
    pub guarded: Guarded,
    pub steps: Vec<PathStep>,
    /// `None` if it does not exist, or is out of this user's reach.
    pub file: Option<FileSnapshot>,
    /// Whether it has hard links through which this user could read or change it.
    pub has_other_names: bool,
}

impl ResolvedPath {
    pub fn all(plan: &Plan, linked: &HardLinkedFiles) -> Vec<Self> {
        let hidden = |counts| {
            move |path: PathBuf| Guarded {
                path: path.into(),
                guard: Guard::Hidden,
                counts,
                may_reveal: false,
            }
        };
        let scratches = [Path::new(&plan.scratch), Path::new("/tmp")];
        // Anyone can put a link there, and have us mask what it leads to.
        let kind = |path: &Path| fs::symlink_metadata(path).map(|it| it.file_type());
        let is_wanted =
            |path: &PathBuf| is_key_folder(plan, path) && kind(path).is_ok_and(|it| it.is_dir());
        let key_folders = scratches.into_iter().flat_map(entries).filter(is_wanted);
        // Root, and whoever is in the group `disk`, could read a hidden file from there.
        let is_disk = |path: &PathBuf| kind(path).is_ok_and(|it| it.is_block_device());
        let disks = entries("/dev".as_ref()).filter(is_disk).filter(|it| may(it, Access::READ_OK));
        let discovered = key_folders.map(hidden(true)).chain(disks.map(hidden(false)));
        let resolve = |guarded: Guarded| {
            let (steps, file) = walk(guarded.path.as_ref());
            Self { has_other_names: linked.is_open(&guarded), guarded, steps, file }
        };
        plan.guarded.iter().cloned().chain(discovered).map(resolve).collect()
    }

    pub fn is_hidden(&self) -> bool {
        matches!(self.guarded.guard, Guard::Hidden | Guard::HiddenFolder | Guard::Socket)
    }
}

pub fn is_key_folder(plan: &Plan, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    plan.key_folder_prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Follows a path as the kernel would. The last step of one that leads nowhere does not exist.
pub fn walk(path: &Path) -> (Vec<PathStep>, Option<FileSnapshot>) {
    let (mut here, mut ahead) = (PathBuf::from("/"), path.to_owned());
    let (mut steps, mut links) = (Vec::new(), 0);
    loop {
        let mut parts = ahead.components();
        let (Some(part), mut rest) = (parts.next(), parts.as_path().to_owned()) else {
            return (steps, FileSnapshot::at(&here));
        };
        match part {
            Component::RootDir => here = "/".into(),
            Component::ParentDir => _ = here.pop(),
            Component::Normal(name) => {
                let Some(folder) = FileSnapshot::at(&here).filter(|_| links <= MAX_LINKS) else {
                    return (steps, None);
                };
                let path = here.join(name);
                match fs::read_link(&path) {
                    Ok(link) => (rest, links) = (link.join(rest), links + 1),
                    Err(_) => here.clone_from(&path),
                }
                steps.push(PathStep { path, folder });
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
        ahead = rest;
    }
}

pub fn may(path: &Path, access: Access) -> bool {
    rustix::fs::accessat(CWD, path, access, AtFlags::empty()).is_ok()
}

/// Returns whether this user owns it. An owner can give itself any permission.
pub fn is_ours(path: &Path) -> bool {
    let has_our_id = fs::symlink_metadata(path).is_ok_and(|it| it.uid() == geteuid().as_raw());
    // In a user namespace every other owner shows as `nobody`, who may be us. Only an owner gets this flag.
    let flags =
        OFlags::RDONLY | OFlags::NOATIME | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    has_our_id && rustix::fs::open(path, flags, Mode::empty()).err() != Some(Errno::PERM)
}

pub fn could_change(path: &Path) -> bool {
    let is_read_only =
        rustix::fs::statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
    !is_read_only && (may(path, Access::WRITE_OK) || is_ours(path))
}

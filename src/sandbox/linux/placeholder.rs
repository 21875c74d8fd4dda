//! A folder that is made after the launch could not be masked, so a missing one is made before it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::paths::is_ours;
use crate::os::files;

/// The sticky bit means nothing on a private folder, so it marks one as a placeholder.
const MODE: u32 = 0o1700;
const REMOVAL_TIME: Duration = Duration::from_millis(50);

/// An empty folder in the place of a path that is missing. A file may belong there, so the last
/// launch that uses it removes it again.
pub struct Placeholder {
    path: PathBuf,
    /// Each launch holds a shared lock on it.
    folder: File,
}

impl Placeholder {
    /// Returns `None` if the path is there of itself, or cannot be made.
    pub fn hold(path: &Path) -> Option<Self> {
        if prepare_folder(path) {
            fs::set_permissions(path, Permissions::from_mode(MODE)).ok()?;
        }
        let is_marked = |it: fs::Metadata| it.is_dir() && it.permissions().mode() & 0o7777 == MODE;
        fs::symlink_metadata(path).is_ok_and(is_marked).then_some(())?;
        let folder = File::open(path).ok()?;
        // Another launch holds the whole lock only while it removes the folder.
        let is_held = folder.try_lock_shared().is_ok();
        if !is_held {
            std::thread::sleep(REMOVAL_TIME);
        }
        if !path.exists() {
            return Self::hold(path);
        }
        is_held.then(|| Self { path: path.to_owned(), folder })
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        // One that has been put to use is no longer ours.
        if self.folder.try_lock().is_ok() && fs::remove_dir(&self.path).is_err() {
            let _ = self.folder.set_permissions(Permissions::from_mode(0o700));
        }
    }
}

/// Makes a folder that is missing. Returns true if it did.
pub fn prepare_folder(path: &Path) -> bool {
    // Our folder in someone else's home would be in their way.
    let nearest = path.ancestors().find(|above| above.exists());
    let is_own = |above: &Path| above != path && above.canonicalize().is_ok_and(|it| is_ours(&it));
    nearest.is_some_and(is_own) && files::create_private_folders(path).is_ok()
}

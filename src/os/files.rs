//! Reading files as people save them, and writing files that hold secrets.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use secrecy::zeroize::Zeroizing;

use super::platform::modes;
use crate::domain::random;

/// Makes a path absolute: from the folder, or with `~/` from the home folder.
pub fn resolve(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// Reads UTF-8, or UTF-16 with a byte-order mark. The text is erased on drop: it may be a key.
pub fn read_text(path: &Path, limit: usize) -> io::Result<Zeroizing<String>> {
    // Sized once, since growing would leave copies behind.
    let file = File::open(path)?;
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(limit).max(64 << 10);
    let mut bytes = Zeroizing::new(Vec::with_capacity(size.min(limit) + 1));
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {limit} bytes")));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = Zeroizing::new(text.into_owned());
    match is_malformed || text.contains('\0') {
        true => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
        false => Ok(text),
    }
}

/// Replaces a file in one step, so that a reader never sees part of it or a wider mode.
pub fn replace(path: &Path, contents: &str, mode: u32) -> io::Result<()> {
    create_parent(path)?;
    let (temporary, mut file) = temporary_beside(path)?;
    file.write_all(contents.as_bytes())
        .and_then(|()| modes::set(&file, mode))
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}

fn temporary_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    let suffix = hex::encode(random::<8>().map_err(io::Error::other)?);
    let temporary = path.with_file_name(format!(".keystile-{suffix}"));
    let file = modes::private_file().write(true).create_new(true).open(&temporary)?;
    Ok((temporary, file))
}

/// Checks that the file and any missing folders above it could be created, and leaves nothing.
pub fn check_creatable(path: &Path) -> io::Result<()> {
    let first_missing = path.ancestors().find(|one| one.parent().is_some_and(Path::exists));
    temporary_beside(first_missing.unwrap_or(path))
        .and_then(|(temporary, _)| fs::remove_file(temporary))
}

/// Checks that [`open_log`] would work. A FIFO is not opened, since that would wait for its reader.
pub fn check_appendable(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(it) if it.is_file() || it.is_dir() => File::options().append(true).open(path).map(drop),
        Ok(_) => Ok(()),
        Err(_) => check_creatable(path),
    }
}

/// Writes a file that only its owner may read. It must not exist yet.
pub fn create_secret(path: &Path, contents: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_private_folders)?;
    let mut file = modes::private_file().write(true).create_new(true).open(path)?;
    file.write_all(contents.as_bytes())
        .and_then(|()| file.sync_all())
        .inspect_err(|_| drop(fs::remove_file(path)))
}

/// Opens a file for appending. If it is new, only its owner may read it.
pub fn open_log(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    modes::open_log(path)
}

pub fn make_private(file: &File) -> io::Result<()> {
    modes::set(file, 0o600)
}

/// Creates a folder that only its owner may enter. It must not exist yet.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    modes::folder(0o700).create(path)
}

/// Creates a private folder and any that are missing above it. It may exist.
pub fn create_private_folders(path: &Path) -> io::Result<()> {
    modes::folder(0o700).recursive(true).create(path)
}

/// Creates a private folder, or closes an empty one to others. Returns whether it is private now.
pub fn ensure_private_folder(path: &Path) -> io::Result<bool> {
    create_private_folders(path)?;
    // A folder that is in use, or is meant for everyone, is not ours to change.
    let is_unused = path.read_dir()?.next().is_none() && !modes::has_bit(path, 0o002);
    let close = || File::open(path).and_then(|folder| modes::set(&folder, 0o700));
    Ok(!modes::has_bit(path, 0o077) || (is_unused && close().is_ok()))
}

/// Opens a file to read and write. It and its folders are private if they are new.
pub fn open_private(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), create_private_folders)?;
    modes::private_file().read(true).write(true).create(true).truncate(false).open(path)
}

/// Renames a file so that a power cut does not undo it, where the platform can sync a folder.
pub fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    let _ = to.parent().map(|folder| File::open(folder)?.sync_all());
    Ok(())
}

/// Returns a name that means the same in another process, or `None` for a pipe of ours.
pub fn lasting_name(path: PathBuf) -> Option<PathBuf> {
    let ours = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self"];
    let is_descriptor = ours.iter().any(|ours| path.starts_with(ours));
    if is_descriptor { path.canonicalize().ok().filter(|real| real.is_file()) } else { Some(path) }
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |up| modes::folder(0o755).recursive(true).create(up))
}

pub fn anyone_can_read(path: &Path) -> bool {
    path.is_file() && modes::has_bit(path, 0o004)
}

pub fn anyone_can_write(path: &Path) -> bool {
    path.is_file() && modes::has_bit(path, 0o002)
}

//! The digests of the files that a pin lists.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf, is_separator};

use sha2::{Digest, Sha256};

use crate::os::files::resolve;
use crate::policy::{Glob, Vars};
use crate::protocol::Object;

const MAX_ENTRIES: usize = 200_000;

pub fn lock_path(folder: &Path) -> PathBuf {
    folder.join("keystile.lock")
}

/// Returns the digests by path, as the policy spells it, so that a lock can be moved.
pub fn digest(folder: &Path, patterns: &[String], must_exist: bool) -> Result<Object, String> {
    let mut walk =
        Walk { folder, digests: Object::new(), visited: 0, matched: 0, above: Vec::new() };
    for pattern in patterns {
        walk.matched = 0;
        let rest = pattern.trim_start_matches(is_separator);
        let root = pattern.strip_suffix(rest).unwrap_or_default();
        let segments: Vec<&str> = rest.split(is_separator).filter(|s| !s.is_empty()).collect();
        walk.visit(root, &segments)
            .map_err(|error| format!("cannot read the pinned files {pattern}: {error}"))?;
        if must_exist && walk.matched == 0 {
            let is_folder = resolve(folder, pattern.as_ref()).is_dir();
            let help = if is_folder { "; for a folder, end it with /**" } else { "" };
            return Err(format!("no file matches {pattern}{help}"));
        }
    }
    walk.digests.sort_keys();
    Ok(walk.digests)
}

struct Walk<'a> {
    folder: &'a Path,
    digests: Object,
    visited: usize,
    matched: usize,
    /// The folders that a `**` is in, since a link may lead back to one.
    above: Vec<PathBuf>,
}

impl Walk<'_> {
    fn visit(&mut self, path: &str, segments: &[&str]) -> io::Result<()> {
        self.visited += 1;
        if self.visited > MAX_ENTRIES {
            return Err(io::Error::other(format!("there are more than {MAX_ENTRIES}")));
        }
        let on_disk = resolve(self.folder, path.as_ref());
        let kind = match fs::metadata(&on_disk) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            metadata => metadata?,
        };
        let separator = if path.chars().all(is_separator) { "" } else { "/" };
        let below = |name: &str| format!("{path}{separator}{name}");
        match segments {
            // The lock cannot hold its own digest.
            _ if on_disk == lock_path(self.folder) => {}
            [] | ["**"] if kind.is_file() => {
                self.matched += 1;
                self.digests.insert(path.to_owned(), digest_file(&on_disk)?.as_str().into());
            }
            _ if !kind.is_dir() => {}
            ["**", rest @ ..] => {
                let real = on_disk.canonicalize()?;
                if !self.above.contains(&real) {
                    self.visit(path, rest)?;
                    self.above.push(real);
                    for name in names_in(&on_disk)? {
                        self.visit(&below(&name), segments)?;
                    }
                    self.above.pop();
                }
            }
            [glob, rest @ ..] if glob.contains(['*', '?']) => {
                let (glob, names) = (Glob::wildcards(glob), names_in(&on_disk)?);
                let mut matching = names.iter().filter(|name| glob.matches(name, &Vars::new()));
                matching.try_for_each(|name| self.visit(&below(name), rest))?;
            }
            [name, rest @ ..] => self.visit(&below(name), rest)?,
            [] => {}
        }
        Ok(())
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| {
        entry?.file_name().into_string().map_err(|_| io::Error::other("a name is not UTF-8"))
    };
    fs::read_dir(folder)?.map(name).collect()
}

fn digest_file(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) =
        (BufReader::with_capacity(64 << 10, File::open(path)?), Sha256::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(format!("sha256:{}", hex::encode(hasher.finalize())))
}

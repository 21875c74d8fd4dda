//! Finding the files that ssh's system-wide configuration includes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use wildmatch::WildMatch;

use super::paths::entries;

const FOLDER: &str = "/etc/ssh";
const MAX_FILES: usize = 256;

/// Returns each file that the system's configuration includes, with its contents.
pub fn included_files() -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut files = BTreeMap::new();
    let mut unread = included_by(&fs::read(Path::new(FOLDER).join("ssh_config"))?);
    while let Some(path) = unread.pop().filter(|_| files.len() < MAX_FILES) {
        if let (Ok(real), Ok(text)) = (path.canonicalize(), fs::read(&path))
            && !files.contains_key(&real)
        {
            unread.extend(included_by(&text));
            files.insert(real, text);
        }
    }
    Ok(files)
}

fn included_by(text: &[u8]) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(text);
    let patterns = text.lines().flat_map(|line| {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        let is_include = words.next().is_some_and(|first| first.eq_ignore_ascii_case("include"));
        words.filter(move |_| is_include)
    });
    let matching = |pattern| {
        let pattern = Path::new(FOLDER).join(pattern);
        let glob = WildMatch::new(&pattern.to_string_lossy());
        entries(pattern.parent().unwrap_or(&pattern))
            .filter(move |path| glob.matches(&path.to_string_lossy()))
    };
    patterns.flat_map(matching).collect()
}

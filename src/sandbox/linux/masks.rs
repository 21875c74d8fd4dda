//! Choosing what to mask. A file's mask is lost if the file is replaced, so a folder that holds
//! nothing but hidden things is masked whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::paths::{ResolvedPath, entries, walk};
use crate::sandbox::plan::{Plan, ProgramPaths};

#[derive(Default)]
pub struct Masks {
    /// The paths to mask. Each folder comes before what is in it.
    pub paths: BTreeSet<PathBuf>,
    /// The secrets that would show again if they were replaced.
    pub replaceable: BTreeSet<PathBuf>,
}

struct SecretLayout<'a> {
    secrets: BTreeSet<&'a Path>,
    on_the_way: BTreeSet<&'a Path>,
    needed: Vec<PathBuf>,
}

/// Returns where the file is, or would be.
fn location_of(target: &ResolvedPath) -> Option<&Path> {
    let last = || target.steps.last().map(|step| &*step.path);
    target.file.as_ref().map(|file| &*file.path).or_else(last)
}

impl SecretLayout<'_> {
    /// Returns whether the folder holds only secrets, and the links and folders that lead to them,
    /// as a Kubernetes volume does.
    fn holds_only_secrets(&self, folder: &Path) -> bool {
        let belongs = |entry: PathBuf| {
            self.secrets.contains(&*entry)
                || (self.on_the_way.contains(&*entry)
                    && (entry.is_symlink() || self.holds_only_secrets(&entry)))
        };
        let mut inside = entries(folder).peekable();
        self.needed.iter().all(|needed| !needed.starts_with(folder))
            && inside.peek().is_some()
            && inside.all(belongs)
    }
}

pub fn choose(plan: &Plan, paths: &ProgramPaths, targets: &[ResolvedPath]) -> Masks {
    let hidden = || targets.iter().filter(|target| target.is_hidden());
    let needed = [&paths.folder, &plan.scratch];
    let layout = SecretLayout {
        secrets: hidden().filter_map(location_of).collect(),
        on_the_way: hidden().flat_map(|target| &target.steps).map(|step| &*step.path).collect(),
        needed: needed.into_iter().filter_map(|path| Some(walk(path.as_ref()).1?.path)).collect(),
    };
    let mut masks = Masks::default();
    for (target, location) in hidden().filter_map(|target| Some((target, location_of(target)?))) {
        let named = Path::new(&target.guarded.path);
        let can_mask = |folder: &PathBuf| !location.is_dir() && layout.holds_only_secrets(folder);
        let folder_of = |path: &Path| path.parent()?.canonicalize().ok().filter(can_mask);
        let around_file = folder_of(location);
        let around_link = named.is_symlink().then(|| folder_of(named));
        let lacks_folder = around_file.is_none() || around_link == Some(None);
        if target.guarded.counts && location.is_file() && lacks_folder {
            masks.replaceable.insert(named.to_owned());
        }
        masks.paths.insert(around_file.unwrap_or_else(|| location.to_owned()));
        masks.paths.extend(around_link.flatten());
    }
    masks
}

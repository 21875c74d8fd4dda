//! Choosing what to cover. A file's cover is lost if the file is replaced, so a folder that holds
//! nothing but hidden things is covered whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::paths::{Target, entries, walk};
use crate::sandbox::plan::{Plan, Site};

#[derive(Default)]
pub(super) struct Covers {
    /// Each folder comes before what is in it.
    pub places: BTreeSet<PathBuf>,
    /// The secrets that would show again if they were replaced.
    pub fragile: BTreeSet<PathBuf>,
}

struct Survey<'a> {
    secrets: BTreeSet<&'a Path>,
    on_the_way: BTreeSet<&'a Path>,
    needed: Vec<PathBuf>,
}

/// Where the file is, or would be.
fn place_of(target: &Target) -> Option<&Path> {
    let last = || target.steps.last().map(|step| &*step.path);
    target.file.as_ref().map(|file| &*file.path).or_else(last)
}

impl Survey<'_> {
    /// It may also hold the links and folders that lead to them, as a Kubernetes volume does.
    fn is_for_secrets(&self, folder: &Path) -> bool {
        let belongs = |entry: PathBuf| {
            self.secrets.contains(&*entry)
                || (self.on_the_way.contains(&*entry)
                    && (entry.is_symlink() || self.is_for_secrets(&entry)))
        };
        let mut inside = entries(folder).peekable();
        self.needed.iter().all(|needed| !needed.starts_with(folder))
            && inside.peek().is_some()
            && inside.all(belongs)
    }
}

pub(super) fn choose(plan: &Plan, site: &Site, targets: &[Target]) -> Covers {
    let hidden = || targets.iter().filter(|target| target.is_hidden());
    let survey = Survey {
        secrets: hidden().filter_map(place_of).collect(),
        on_the_way: hidden().flat_map(|target| &target.steps).map(|step| &*step.path).collect(),
        needed: [&site.folder, &plan.scratch]
            .into_iter()
            .filter_map(|path| Some(walk(path.as_ref()).1?.path))
            .collect(),
    };
    let mut covers = Covers::default();
    for (target, place) in hidden().filter_map(|target| Some((target, place_of(target)?))) {
        let named = Path::new(&target.guarded.path);
        let folder_of = |path: &Path| {
            path.parent()?
                .canonicalize()
                .ok()
                .filter(|folder| !place.is_dir() && survey.is_for_secrets(folder))
        };
        let (around_file, around_link) =
            (folder_of(place), named.is_symlink().then(|| folder_of(named)));
        if target.guarded.counts
            && place.is_file()
            && (around_file.is_none() || around_link == Some(None))
        {
            covers.fragile.insert(named.to_owned());
        }
        covers.places.insert(around_file.unwrap_or_else(|| place.to_owned()));
        covers.places.extend(around_link.flatten());
    }
    covers
}

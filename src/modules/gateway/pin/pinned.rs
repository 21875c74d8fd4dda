//! One server's entry in the lock.

use std::sync::Arc;

use super::diff::differences;
use super::files;
use crate::modules::gateway::{Listing, Settings};
use crate::protocol::{Json, Object, object};

pub const FILES: &str = "files";
const REVISION: &str = "revision";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pinned(pub(in crate::modules::gateway) Object);

impl Pinned {
    /// Returns how many tools, prompts, templates and files it holds.
    pub fn counts(&self) -> [usize; 4] {
        let [tools, prompts, templates] = Listing::DEFINITIONS.map(Listing::member);
        [tools, prompts, templates, FILES].map(|member| self.section(member).map_or(0, Object::len))
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.section(FILES).into_iter().flat_map(Object::keys)
    }

    pub fn identity(&self) -> Option<&Json> {
        self.0.get("serverInfo")
    }

    pub fn protocol(&self) -> Option<&str> {
        self.0.get("protocolVersion")?.as_str()
    }

    /// Returns what the operator says that the files were built from.
    pub fn revision(&self) -> Option<&str> {
        self.0.get(REVISION)?.as_str()
    }

    #[must_use]
    pub fn with_revision(mut self, revision: Option<&str>) -> Self {
        self.0.extend(object(revision.map(|revision| (REVISION, revision.into()))));
        self
    }

    fn section(&self, member: &str) -> Option<&Object> {
        self.0.get(member)?.as_object()
    }

    pub fn definition(&self, listing: Listing, name: &str) -> Option<&Json> {
        self.section(listing.member())?.get(name)
    }

    /// Returns the differences in those members that `actual` has.
    pub fn compare(&self, actual: &Object) -> Vec<String> {
        let same_members = self.0.iter().filter(|(member, _)| actual.contains_key(*member));
        differences(&same_members.map(|(k, v)| (k.clone(), v.clone())).collect(), actual)
    }

    pub fn compare_item(&self, listing: Listing, name: &str, item: Json) -> Vec<String> {
        let alone = |item: Option<Json>| {
            object([(listing.member(), object(item.map(|item| (name, item))).into())])
        };
        match self.definition(listing, name) {
            Some(pinned) if *pinned == item => Vec::new(),
            pinned => differences(&alone(pinned.cloned()), &alone(Some(item))),
        }
    }

    /// This runs no program.
    pub async fn compare_files(&self, settings: &Arc<Settings>) -> Vec<String> {
        let files = digest_files(settings, false).await;
        files.map_or_else(|why| vec![why], |files| self.compare(&files))
    }

    pub fn changes_to(&self, other: &Self) -> Vec<String> {
        differences(&self.0, &other.0)
    }

    pub fn definitions(&self, listing: Listing) -> impl Iterator<Item = (&String, &Json)> {
        self.section(listing.member()).into_iter().flatten()
    }
}

pub async fn digest_files(settings: &Arc<Settings>, must_exist: bool) -> Result<Object, String> {
    let settings = Arc::clone(settings);
    let digest = move || {
        let patterns = settings.pin.as_ref().map_or(&[][..], |files| files.get_ref());
        files::digest(&settings.folder, patterns, must_exist)
    };
    let digests =
        tokio::task::spawn_blocking(digest).await.map_err(|error| error.to_string())??;
    Ok(object([(FILES, digests.into())]))
}

//! One server's entry in the lock.

use std::borrow::Cow;
use std::sync::Arc;

use super::diff::differences;
use super::files;
use crate::modules::gateway::{Listing, Settings};
use crate::protocol::{Json, JsonBuf, Object, object};

pub const FILES: &str = "files";
const REVISION: &str = "revision";
const ENDPOINT_KEYS: [&str; 2] = ["command", "url"];

#[derive(Clone, Debug, PartialEq)]
pub struct Pinned {
    pub(super) entry: Object,
    /// The entry's definitions and files, indexed.
    sections: Vec<(&'static str, Object)>,
}

impl Pinned {
    pub(in crate::modules::gateway) fn new(entry: Object) -> Self {
        let names = Listing::DEFINITIONS.map(Listing::member).into_iter().chain([FILES]);
        let sections = names.filter_map(|name| Some((name, entry.get(name)?.json().to_object())));
        Self { sections: sections.collect(), entry }
    }

    /// Returns how many tools, prompts, templates and files it holds.
    pub fn counts(&self) -> [usize; 4] {
        let [tools, prompts, templates] = Listing::DEFINITIONS.map(Listing::member);
        [tools, prompts, templates, FILES].map(|member| self.section(member).map_or(0, Object::len))
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.section(FILES).into_iter().flat_map(Object::keys)
    }

    pub fn identity(&self) -> Option<Json<'_>> {
        self.entry.get("serverInfo").map(JsonBuf::json)
    }

    pub fn protocol(&self) -> Option<Cow<'_, str>> {
        self.entry.get("protocolVersion")?.json().as_str()
    }

    /// Returns what the operator says that the files were built from.
    pub fn revision(&self) -> Option<Cow<'_, str>> {
        self.entry.get(REVISION)?.json().as_str()
    }

    #[must_use]
    pub fn with_revision(mut self, revision: Option<&str>) -> Self {
        self.entry.extend(revision.map(|revision| (REVISION.into(), revision.into())));
        self
    }

    fn section(&self, member: &str) -> Option<&Object> {
        self.sections.iter().find(|(name, _)| *name == member).map(|(_, section)| section)
    }

    pub fn definition(&self, listing: Listing, name: &str) -> Option<Json<'_>> {
        self.section(listing.member())?.get(name).map(JsonBuf::json)
    }

    /// Returns the differences in those members that `actual` has.
    pub fn compare(&self, actual: &Object) -> Vec<String> {
        let same_members = self.entry.iter().filter(|(member, _)| actual.contains_key(*member));
        differences(&same_members.map(|(k, v)| (k.clone(), v.clone())).collect(), actual)
    }

    pub fn compare_item(&self, listing: Listing, name: &str, item: JsonBuf) -> Vec<String> {
        let alone = |item: Option<Json<'_>>| {
            Object::from([(listing.member().into(), object(item.map(|item| (name, item))).into())])
        };
        match self.definition(listing, name) {
            Some(pinned) if pinned == item.json() => Vec::new(),
            pinned => differences(&alone(pinned), &alone(Some(item.json()))),
        }
    }

    /// The locks of Keystile 0.1 have no command or URL.
    pub fn has_endpoint(&self) -> bool {
        ENDPOINT_KEYS.iter().any(|key| self.entry.contains_key(*key))
    }

    /// Returns the other without what this one is too old to have.
    #[must_use]
    pub fn comparable(&self, mut other: Self) -> Self {
        other.entry.retain(|key, _| self.has_endpoint() || !ENDPOINT_KEYS.contains(&key.as_str()));
        other
    }

    /// Compares what is known before the server is started. This runs no program.
    pub async fn compare_files(&self, settings: &Arc<Settings>) -> Vec<String> {
        let known = describe_unstarted(settings, false).await;
        known.map_or_else(
            |why| vec![why],
            |known| self.compare(&self.comparable(Self::new(known)).entry),
        )
    }

    pub fn to_json(&self) -> JsonBuf {
        (&self.entry).into()
    }

    pub fn changes_to(&self, other: &Self) -> Vec<String> {
        differences(&self.entry, &other.entry)
    }

    pub fn definitions(&self, listing: Listing) -> impl Iterator<Item = (&String, &JsonBuf)> {
        self.section(listing.member()).into_iter().flatten()
    }
}

/// Returns the members of an entry that the policy and the listed files give.
pub async fn describe_unstarted(
    settings: &Arc<Settings>,
    must_exist: bool,
) -> Result<Object, String> {
    let written = settings.written.clone().map(|(key, value)| (key.to_owned(), value));
    let settings = Arc::clone(settings);
    let digest = move || {
        let patterns = settings.pin.as_ref().map_or(&[][..], |files| files.get_ref());
        files::digest(&settings.folder, patterns, must_exist)
    };
    let digests =
        tokio::task::spawn_blocking(digest).await.map_err(|error| error.to_string())??;
    Ok([(FILES.into(), (&digests).into())].into_iter().chain(written).collect())
}

//! Pins: what a server was when its operator approved it.

mod diff;
mod files;
mod lock;

use std::sync::Arc;

use tokio::time::{sleep, timeout};

pub use diff::differences;
pub use lock::Lock;

use super::instance::{MAX_FETCHES, SETTLING};
use super::upstream::{Connection, Listing, Transport, Trouble};
use super::{Services, Settings};
use crate::policy::{Callable, Coverage, Diagnostic, Diagnostics, Effect, Roles, ServerRule};
use crate::protocol::{Json, Object, object};

const FILES: &str = "files";
const REVISION: &str = "revision";

/// One server's entry in the lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pinned(Object);

impl Pinned {
    /// How many tools, prompts, templates and files it holds.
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

    /// What the operator says that the files were built from.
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

    pub(super) fn definition(&self, listing: Listing, name: &str) -> Option<&Json> {
        self.section(listing.member())?.get(name)
    }

    /// The differences in those members that `found` has.
    pub(super) fn compare(&self, found: &Object) -> Vec<String> {
        let same_members = self.0.iter().filter(|(member, _)| found.contains_key(*member));
        differences(&same_members.map(|(k, v)| (k.clone(), v.clone())).collect(), found)
    }

    pub(super) fn compare_item(&self, listing: Listing, name: &str, item: Json) -> Vec<String> {
        let alone = |item: Option<Json>| {
            object([(listing.member(), object(item.map(|item| (name, item))).into())])
        };
        match self.definition(listing, name) {
            Some(pinned) if *pinned == item => Vec::new(),
            pinned => differences(&alone(pinned.cloned()), &alone(Some(item))),
        }
    }

    /// Runs nothing.
    pub async fn compare_files(&self, settings: &Arc<Settings>) -> Vec<String> {
        digest_files(settings, false)
            .await
            .map_or_else(|why| vec![why], |files| self.compare(&files))
    }

    pub fn changes_to(&self, other: &Self) -> Vec<String> {
        differences(&self.0, &other.0)
    }

    /// A pin says which names exist, so a misspelt one can be caught.
    pub fn check_rules(&self, target: &str, roles: &Roles, found: &mut Diagnostics) {
        for rule in roles.iter().flat_map(|role| &role.rules).filter(|rule| rule.target == target) {
            if let Coverage::Server(covered) = &rule.coverage {
                self.check_names(covered, rule.effect, found);
                self.check_argument_names(covered, found);
            }
        }
    }

    fn definitions(&self, kind: Callable) -> impl Iterator<Item = (&String, &Json)> {
        self.section(Listing::from(kind).member()).into_iter().flatten()
    }

    fn check_names(&self, rule: &ServerRule, effect: Effect, found: &mut Diagnostics) {
        for kind in [Callable::Tool, Callable::Prompt] {
            let names = || self.definitions(kind).map(|(name, _)| name.as_str());
            for pattern in
                rule.names(kind).iter().filter(|pattern| pattern.written.get_ref() != "*")
            {
                if !names().any(|name| pattern.matches(name)) {
                    let unknown = Diagnostic::unknown(kind.as_str(), &pattern.written, names());
                    found.push(if effect == Effect::Deny { unknown.warning() } else { unknown });
                }
            }
        }
    }

    fn check_argument_names(&self, rule: &ServerRule, found: &mut Diagnostics) {
        let Some(arguments) = rule.arguments.as_ref().filter(|_| rule.prompts.is_empty()) else {
            return;
        };
        let is_covered =
            |name: &str| rule.tools.is_empty() || rule.tools.iter().any(|p| p.matches(name));
        let tools = self.definitions(Callable::Tool).filter(|(name, _)| is_covered(name));
        let schemas =
            tools.filter_map(|(_, tool)| tool.get("inputSchema")?.get("properties")?.as_object());
        let known: std::collections::BTreeSet<&str> =
            schemas.flat_map(Object::keys).map(String::as_str).collect();
        for name in arguments.names().filter(|name| !known.contains(name.get_ref().as_str())) {
            found.push(Diagnostic::unknown("argument", name, known.iter().copied()).warning());
        }
    }
}

async fn digest_files(settings: &Arc<Settings>, must_exist: bool) -> Result<Object, String> {
    let settings = Arc::clone(settings);
    let digest = move || {
        let patterns = settings.pin.as_ref().map_or(&[][..], |files| files.get_ref());
        files::digest(&settings.folder, patterns, must_exist)
    };
    let digests =
        tokio::task::spawn_blocking(digest).await.map_err(|error| error.to_string())??;
    Ok(object([(FILES, digests.into())]))
}

/// Starts the server once, and records what it is now. Its resources come second.
pub async fn survey(
    settings: &Arc<Settings>,
    transport: &dyn Transport,
    services: Services,
    with_resources: bool,
) -> Result<(Pinned, Object), String> {
    let files = digest_files(settings, true).await?;
    let (connection, incoming, ends) = Connection::new(Arc::clone(settings), services);
    let changed = std::cell::Cell::new(false);
    let describe = async {
        let mut description = connection.greet().await?;
        for _ in 0..MAX_FETCHES {
            changed.set(false);
            connection.define(&mut description, &Listing::DEFINITIONS).await?;
            sleep(SETTLING).await;
            if !changed.get() {
                break;
            }
        }
        let pinned = Pinned(description.to_pinned().into_iter().chain(files).collect());
        connection
            .define(&mut description, if with_resources { &[Listing::Resources] } else { &[] })
            .await?;
        let resources =
            description.definitions.get(Listing::Resources.member()).and_then(Json::as_object);
        Ok((pinned, resources.cloned().unwrap_or_default()))
    };
    let limit = settings.start_timeout;
    let talk = async {
        tokio::select! {
            described = timeout(limit.0, describe) => {
                let late = || format!("it did not answer within {limit} (start_timeout)");
                described.map_err(|_| late())?.map_err(|trouble: Trouble| trouble.why)
            }
            trouble = connection.receive(incoming, |_| changed.set(true)) => Err(trouble.why),
        }
    };
    tokio::join!(talk, transport.carry(ends)).0
}

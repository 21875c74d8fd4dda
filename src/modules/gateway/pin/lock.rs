//! `keystile.lock`: indented JSON, so that a review of it shows what changed.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::files::lock_path;
use super::pinned::{FILES, Pinned};
use crate::domain::text::escape_unseen;
use crate::modules::gateway::upstream::Listing;
use crate::os::files;
use crate::protocol::{DEEPEST, Json, Object, object, parse_strict, tokens};

const MAX_BYTES: usize = 64 << 20;
const VERSION: u64 = 1;

#[derive(Debug)]
pub struct Lock {
    pub path: PathBuf,
    servers: Object,
}

impl Lock {
    /// A missing file is an empty lock.
    pub fn read(folder: &Path) -> Result<Self, String> {
        let path = lock_path(folder);
        let cannot = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", path.display());
        let text = match files::read_text(&path, MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self { path, servers: Object::new() });
            }
            read => read.map_err(|error| cannot(&error))?,
        };
        let damaged =
            || cannot(&"it is damaged, perhaps by a merge; restore it, or delete it and pin again");
        let lock = parse_strict(text.as_bytes(), DEEPEST).map_err(|_| damaged())?;
        if lock.json().get("version").ok_or_else(damaged)?.text() != VERSION.to_string() {
            return Err(cannot(&"a later version of Keystile wrote it"));
        }
        let servers = lock.json().get("servers").filter(|it| it.is_object());
        let servers =
            servers.filter(|all| all.members().all(|(_, it)| is_whole(it))).ok_or_else(damaged)?;
        Ok(Self { servers: servers.to_object(), path })
    }

    pub fn get(&self, server: &str) -> Option<Pinned> {
        self.servers.get(server).map(|entry| Pinned::new(entry.json().to_object()))
    }

    pub fn write_with(mut self, server: &str, pinned: Pinned) -> Result<(), String> {
        self.servers.insert(server.to_owned(), (&pinned.entry).into());
        self.servers.sort_keys();
        let lock = object([("version", json!(VERSION))]).with("servers", &self.servers).to_json();
        let text = serde_json::to_string_pretty(&lock.json()).map_err(|error| error.to_string())?;
        if text.len() > MAX_BYTES / 2 || tokens::Shape::of(&text).depth > DEEPEST {
            return Err("the server's definitions are too large or too deep for a lock".into());
        }
        files::replace(&self.path, &(escape_unseen(&text) + "\n"), 0o644)
            .map_err(|error| format!("cannot write {}: {error}", self.path.display()))
    }
}

fn is_whole(entry: Json<'_>) -> bool {
    let mut sections = Listing::DEFINITIONS.map(Listing::member).into_iter().chain([FILES]);
    ["serverInfo", "protocolVersion", "instructions"].iter().all(|key| entry.get(key).is_some())
        && sections.all(|key| entry.get(key).is_some_and(Json::is_object))
}

//! What an import comes to, and writing it without touching any file that exists.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use secrecy::zeroize::Zeroizing;
use serde_json::json;

use super::client::{Client, Found, Origin, Replacement};
use super::entry::{self, CARRIED_KEYS, Endpoint};
use super::policy::{Writer, plain};
use super::value::Expander;
use crate::app::rules::Rules;
use crate::domain::{TOKEN_VARIABLE, URL_VARIABLE};
use crate::modules::{gateway::RESERVED_NAMES, network::NETWORK};
use crate::os::files;
use crate::policy::{Diagnostics, Document, Source};

pub const POLICY: &str = "keystile.toml";

const MAX_SERVERS: usize = 1_000;
const START: &str = r#"version = 1

# This keeps logs off the terminal, which the client's interface uses.
[log]
level = "warn"
audit = "audit.jsonl"
"#;
const CONFINED: &str = "
# With this table, no server can read another's secrets. A server that has a sandbox of its own,
# as a browser does, needs `nested_sandboxes = true` here.
[agent]
";
const ROLE: &str = r#"
[roles.agent]
ttl = "process"
"#;
/// The advice and the manual find this line by its first words.
const WIDE: &str = "
# The rules below allow all that the client could do before. Replace them with those of `keystile suggest`.
";

pub struct Imported {
    pub name: String,
    pub may_log_in: bool,
}

pub struct Import {
    pub origin: Origin,
    pub out: PathBuf,
    program: String,
    pub policy: String,
    pub servers: Vec<Imported>,
    /// What could not be carried, in whole sentences.
    pub notes: Vec<String>,
    pub secrets: Vec<(String, Zeroizing<String>)>,
    has_secret: bool,
    tables: String,
    allows: String,
    denies: String,
}

impl Import {
    pub fn new(
        origin: Origin,
        [program, policy]: [Result<String, OsString>; 2],
        out: PathBuf,
    ) -> Result<Self, &'static str> {
        let (program, policy) = program
            .ok()
            .zip(policy.ok())
            .ok_or("a client's file cannot hold a path that is not UTF-8")?;
        if [&program, &policy]
            .iter()
            .any(|path| ["${", "{env:", "{file:"].iter().any(|it| path.contains(it)))
        {
            return Err(
                "the client would take a part of our path, or of that of --out, for a variable",
            );
        }
        let (servers, notes, secrets, has_secret, tables, allows, denies) = Default::default();
        Ok(Self {
            origin,
            out,
            program,
            policy,
            servers,
            notes,
            secrets,
            has_secret,
            tables,
            allows,
            denies,
        })
    }

    /// Returns how the client's entry is to change, unless it stays as it is.
    pub fn add(&mut self, found: &Found) -> Option<Replacement> {
        let mut expander = Expander { origin: &self.origin, handed: Default::default() };
        let has_room = (self.servers.len() < MAX_SERVERS)
            .then_some(())
            .ok_or(format!("there are over {MAX_SERVERS} servers"));
        let left = |why| {
            self.notes.push(format!(
                "{:?} stays as it was, outside Keystile and with any secret that it holds: {why}.",
                found.name
            ))
        };
        let entry = has_room.and_then(|()| entry::read(found, &mut expander)).map_err(left).ok()?;
        let (client, name, handed) =
            (self.origin.client, self.free_name(&found.name), expander.handed);
        let (files, variables, has_secret) = Default::default();
        let mut writer = Writer { client, server: name.clone(), files, variables, has_secret };
        let (table, (allow, deny)) = (writer.table(&entry.endpoint), writer.rules(&entry));
        self.tables += &table;
        self.allows += &allow;
        self.denies += &deny;
        self.secrets.append(&mut writer.files);
        self.has_secret |= writer.has_secret;
        let asked = handed.iter().map(|(name, written)| {
            format!("only the client knows {written}, so set {name} yourself for `pin`")
        });
        let is_in_project =
            writer.has_secret && matches!(entry.endpoint, Endpoint::Child { cwd: None, .. });
        let exposed = is_in_project.then(|| "it has a secret and runs in the project, where an agent could plant code for it; unless it needs that folder, delete its `cwd`".to_owned());
        let renamed = (name != found.name).then(|| format!("the policy calls it {name}"));
        self.notes.extend(
            entry
                .notes
                .into_iter()
                .chain(asked)
                .chain(exposed)
                .chain(renamed)
                .map(|note| format!("{:?}: {note}.", found.name)),
        );

        let arguments = ["stdio", "--or-connect", "-c", &self.policy, &name];
        let mut keys = match client {
            Client::OpenCode => vec![
                ("type", json!("local")),
                ("command", json!([&[&*self.program], &arguments[..]].concat())),
            ],
            _ => vec![("command", json!(self.program)), ("args", json!(arguments))],
        };
        keys.extend(
            (client != Client::OpenCode && found.entry.get("type").is_some())
                .then(|| ("type", json!("stdio"))),
        );
        keys.extend((!handed.is_empty()).then(|| ("env", json!(handed))));
        if client == Client::Codex {
            // Codex gives a server only the variables that are named.
            let ours = [URL_VARIABLE, TOKEN_VARIABLE, "XDG_STATE_HOME"].map(String::from);
            keys.push((
                "env_vars",
                json!(Vec::from_iter(ours.into_iter().chain(writer.variables))),
            ));
        }
        self.servers.push(Imported {
            name,
            may_log_in: matches!(entry.endpoint, Endpoint::Remote { oauth: Some(_), .. }),
        });
        Some(
            CARRIED_KEYS
                .into_iter()
                .map(|key| (key, keys.iter().find(|(it, _)| *it == key).map(|(_, it)| it.clone())))
                .collect(),
        )
    }

    /// Names differ by more than case, since they also name files.
    fn free_name(&self, given: &str) -> String {
        let start = Some(plain(given)).filter(|it| !it.is_empty()).unwrap_or("server".into());
        let taken = || {
            self.servers.iter().map(|it| it.name.as_str()).chain(RESERVED_NAMES).chain([NETWORK])
        };
        let mut choices =
            [start.clone()].into_iter().chain((2..).map(|number| format!("{start}-{number}")));
        choices.find(|name| taken().all(|it| !it.eq_ignore_ascii_case(name))).unwrap_or_default()
    }

    pub fn new_settings(&self) -> PathBuf {
        self.out.join(self.origin.file.file_name().unwrap_or_default())
    }

    pub fn write(&self, settings: &str) -> Result<(), String> {
        let confined = if self.has_secret { CONFINED } else { "" };
        let policy =
            [START, confined, &self.tables, ROLE, &self.denies, WIDE, &self.allows].concat();
        let (source, mut diagnostics) =
            (Source::new(self.policy.as_ref(), policy), Diagnostics::default());
        if let Some(document) = diagnostics.ok(Document::read(&source)) {
            Rules::read(document, &[], false, &mut diagnostics);
        }
        if diagnostics.has_errors() {
            return Err(format!(
                "the policy for it would not load: {}",
                source.summarise(&diagnostics)
            ));
        }
        let secrets =
            self.secrets.iter().map(|(path, secret)| (self.out.join(path), secret.as_str()));
        // What stayed as it was may hold secrets, so all of these are private.
        let all = Vec::from_iter(
            [(self.out.join(POLICY), source.text()), (self.new_settings(), settings)]
                .into_iter()
                .chain(secrets),
        );
        if let Some((path, _)) = all.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
            return Err(format!("{} exists already; give --out a new folder", path.display()));
        }
        for (count, (path, text)) in all.iter().enumerate() {
            files::create_secret(path, text).map_err(|error| {
                all.iter().take(count).for_each(|(path, _)| _ = fs::remove_file(path));
                format!("cannot write {}: {error}", path.display())
            })?;
        }
        Ok(())
    }
}

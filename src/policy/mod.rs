//! Reading TOML into an immutable [`Policy`], or into diagnostics that point at the line.

mod agent_path;
mod asks;
mod budget;
mod condition;
mod diagnostic;
mod document;
mod effect;
mod environment;
mod file_schema;
mod fingerprint;
mod item;
mod learning;
mod matching;
mod named_files;
mod outline;
mod question;
mod request;
mod roles;
mod rule;
mod rule_index;
pub mod schema;
mod secret;
mod sessions;
mod settings;
mod source;
mod spelling;
mod target;
mod typing;
mod upstream;
mod values;
mod variables;

use std::path::PathBuf;

use toml::Spanned;

pub use agent_path::AgentPath;
pub use condition::{Condition, Test, UuidEntry};
pub use diagnostic::{Diagnostic, Diagnostics};
pub use document::{Document, Table};
pub use effect::{Decision, Effect};
pub use file_schema::file_schema;
pub use fingerprint::Fingerprint;
pub use learning::{Observation, Suggestion, argument_keys, exact_entry};
pub use matching::{Context, Glob, GlobSyntax, Mismatch, Names, Pattern, PatternSyntax, Uris};
pub use named_files::{FileUse, NamedFile};
pub use question::{PolicyTest, Question};
pub use request::{Attribute, OVERVIEW, Request};
pub use roles::{Role, Roles};
pub use rule::Rule;
pub use secret::SecretSource;
pub use sessions::SessionEntry;
pub use settings::{Limits, Listen, Log};
pub use source::{Source, WORKING_FOLDER};
pub use spelling::{toml_key, toml_list, toml_string, toml_table};
pub use target::{Catalog, Ceiling, MatchKind, Operation, Selector, TargetSchema};
pub use upstream::Upstream;
pub use values::check_name;
pub use variables::{VarType, Vars};

use crate::domain::Uuid;
use diagnostic::Result;

/// The top-level keys that are read here.
const CORE_KEYS: [&str; 7] = ["version", "listen", "log", "limits", "roles", "sessions", "tests"];

#[derive(Debug)]
pub struct Policy {
    pub listen: Listen,
    pub log: Log,
    pub limits: Limits,

    pub roles: Roles,
    pub sessions: Vec<SessionEntry>,
    pub tests: Vec<PolicyTest>,
}

impl Policy {
    /// Reads what the modules left of the document. A part that has errors is replaced by its
    /// default so that the rest is still checked: the result is usable only if `diagnostics` has none.
    pub fn read(
        mut document: Document<'_>,
        catalog: &Catalog,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        document.check_version(diagnostics);
        let roles = Roles::read(document.take_or_empty("roles"), &document, catalog, diagnostics);
        let listen = Listen::read(&mut document, diagnostics);
        let log = Log::read(&mut document, diagnostics);
        let limits = Limits::read(&mut document, diagnostics);
        let sessions =
            SessionEntry::read_all(document.take_or_empty("sessions"), &roles, diagnostics);
        let tests =
            PolicyTest::read_all(document.take("tests"), &document, &roles, catalog, diagnostics);
        let known = || CORE_KEYS.iter().chain(&catalog.tables).copied();
        diagnostics
            .extend(document.root.keys().map(|key| Diagnostic::unknown("key", key, known())));
        Self { listen, log, limits, roles, sessions, tests }
    }

    pub fn session_files(&self) -> impl Iterator<Item = &Spanned<PathBuf>> {
        self.sessions.iter().flat_map(SessionEntry::files)
    }

    /// Returns the UUIDs that `allow`s list for the attribute, themselves or through a variable
    /// whose values the policy gives.
    pub fn listed_uuids(&self, attribute: &str) -> Vec<Uuid> {
        let mut values = Vec::new();
        for role in self.roles.iter() {
            let allows = role.rules.iter().filter(|rule| rule.effect == Effect::Allow);
            let sessions = self.sessions.iter().filter(|session| session.role.name == role.name);
            for condition in allows.filter_map(|rule| rule.condition(attribute)) {
                let Test::Uuids(entries) = &condition.test else { continue };
                for entry in entries {
                    match (entry, entry.variable().and_then(|name| role.vars.get(name))) {
                        (UuidEntry::Every, _) => {}
                        (UuidEntry::Exactly(uuid), _) => values.push(uuid.to_string()),
                        (_, Some(VarType::OneOf(choices))) => values.extend_from_slice(choices),
                        (UuidEntry::Variable(name), _) => values
                            .extend(sessions.clone().filter_map(|s| s.vars.get(name).cloned())),
                    }
                }
            }
        }
        values.iter().filter_map(|text| text.parse().ok()).collect()
    }
}

/// A mistake in a path must not make us write over a secret, another input or another output.
pub fn check_outputs<'a>(
    outputs: impl Iterator<Item = &'a Spanned<PathBuf>>,
    inputs: &[PathBuf],
    diagnostics: &mut Diagnostics,
) {
    let real_path = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    let mut taken: Vec<PathBuf> = inputs.iter().map(real_path).collect();
    for output in outputs {
        let path = real_path(output.get_ref());
        if taken.contains(&path) {
            let message = "this path is already used for something else";
            diagnostics.push(Diagnostic::at(output, message).help("give it a file of its own"));
        }
        taken.push(path);
    }
}

//! TOML in, an immutable [`Policy`] out, or diagnostics that point at the line.

mod builtin_rule;
mod diagnostic;
mod document;
mod environment;
mod fingerprint;
mod matching;
mod named_files;
mod question;
mod roles;
mod rule_index;
mod rules;
pub mod schema;
mod secret;
mod server_rule;
mod sessions;
mod settings;
mod source;
mod typing;
mod values;
mod variables;

use std::path::{Path, PathBuf};

use toml::Spanned;

pub use builtin_rule::{BuiltinRule, BuiltinTools, ChannelPattern, NO_TOOL, SlugPattern};
pub use diagnostic::{Diagnostic, Diagnostics};
pub use document::{Document, Table};
pub use fingerprint::Fingerprint;
pub use matching::{CANONICAL_FORM, is_canonical};
pub use named_files::NamedFile;
pub use question::{About, Question, Test, Wording};
pub use roles::{Role, Roles};
pub use rules::{Catalog, Coverage, Effect, Offer, Rule, Target};
pub use secret::SecretSource;
pub use server_rule::{Ask, Callable, Ceiling, NamePattern, ServerRule};
pub use sessions::SessionEntry;
pub use settings::{Agent, Identity, Limits, Listen, Log};
pub use source::Source;
pub use values::check_name;
pub use variables::{VarType, Vars};

use crate::domain::ChannelId;

/// The top-level keys that belong to no module.
const CORE_KEYS: [&str; 9] =
    ["version", "listen", "log", "limits", "identity", "agent", "roles", "sessions", "tests"];

#[derive(Debug)]
pub struct Policy {
    pub listen: Listen,
    pub log: Log,
    pub limits: Limits,
    pub agent: Agent,
    pub identity: Option<Identity>,
    pub roles: Roles,
    pub sessions: Vec<SessionEntry>,
    pub tests: Vec<Test>,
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
        let roles = Roles::read(document.take("roles"), catalog, diagnostics);
        let policy = Self {
            listen: Listen::read(&mut document, diagnostics),
            log: Log::read(&mut document, diagnostics),
            limits: Limits::read(&mut document, diagnostics),
            agent: document
                .take("agent")
                .and_then(|t| diagnostics.ok(t.decode()))
                .unwrap_or_default(),
            identity: document
                .take("identity")
                .and_then(|table| diagnostics.ok(Identity::read(table))),
            sessions: SessionEntry::read_all(document.take("sessions"), &roles, diagnostics),
            tests: Test::read_all(document.take("tests"), &roles, catalog, diagnostics),
            roles,
        };
        document
            .reject_unknown(CORE_KEYS.iter().chain(&catalog.module_tables).copied(), diagnostics);
        policy
    }

    /// Those that an `allow` names, itself or through a variable whose values the policy gives.
    pub fn channels(&self) -> impl Iterator<Item = ChannelId> {
        let of_role = |role: &Role| {
            let sessions = || self.sessions.iter().filter(|session| session.role.name == role.name);
            let values = |pattern: &ChannelPattern| match pattern {
                ChannelPattern::Every => Vec::new(),
                ChannelPattern::Exactly(channel) => vec![channel.to_string()],
                ChannelPattern::Variable(name) => match role.vars.get(name) {
                    Some(VarType::OneOf(choices)) => choices.clone(),
                    _ => sessions().filter_map(|session| session.vars.get(name).cloned()).collect(),
                },
            };
            let patterns = role.rules.iter().flat_map(|rule| match (&rule.coverage, rule.effect) {
                (Coverage::Builtin(rule), Effect::Allow) => rule.channels.as_slice(),
                _ => &[],
            });
            patterns.flat_map(values).collect::<Vec<_>>()
        };
        self.roles.iter().flat_map(move |role| of_role(role)).filter_map(|text| text.parse().ok())
    }
}

/// A slip in a path must not make us write over a secret, another input or another output.
pub fn check_outputs<'a>(
    outputs: impl Iterator<Item = &'a Spanned<PathBuf>>,
    inputs: &[PathBuf],
    diagnostics: &mut Diagnostics,
) {
    let mut taken: Vec<PathBuf> = inputs.iter().map(|path| real_path(path)).collect();
    for output in outputs {
        let path = real_path(output.get_ref());
        if taken.contains(&path) {
            let message = "this path is already used for something else";
            diagnostics.push(Diagnostic::at(output, message).help("give it a file of its own"));
        }
        taken.push(path);
    }
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

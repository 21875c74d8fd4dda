//! Names with `*` and `?` as wildcards. A `deny` ignores their case.

use toml::Spanned;

use super::glob::Glob;
use super::pattern::{Context, Pattern, PatternSyntax};
use crate::domain::text::fold_case;
use crate::policy::{Diagnostic, Effect, Vars};

pub const MAX_NAME_LEN: usize = 256;

#[derive(Debug)]
pub struct Names;

#[derive(Debug)]
struct NamePattern(Effect, Glob);

/// A name with no wildcard. A large policy is mostly these, so they are kept small.
#[derive(Debug)]
struct ExactName(Effect, Box<str>);

impl PatternSyntax for Names {
    fn parse(
        &self,
        entry: &Spanned<String>,
        Context { effect, .. }: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let text = entry.get_ref();
        if !is_usable_name(text) || text.contains(['{', '[', ',', '|']) {
            return Err(Diagnostic::never_matches(entry.span(), "that is not a name")
                .help("give each name on its own; `*` and `?` are the only wildcards"));
        }
        let text = if effect == Effect::Deny { &fold_case(text) } else { text };
        Ok(match text.contains(['*', '?']) {
            true => Box::new(NamePattern(effect, Glob::wildcards(text))),
            false => Box::new(ExactName(effect, text.as_str().into())),
        })
    }

    fn entry_for(&self, name: &str) -> Option<String> {
        (!name.contains(['*', '?'])).then(|| name.to_owned())
    }
}

impl Pattern for NamePattern {
    fn matches(&self, name: &str, vars: &Vars) -> bool {
        let Self(effect, glob) = self;
        match effect {
            Effect::Allow => is_usable_name(name) && glob.matches(name, vars),
            Effect::Deny => name.len() <= MAX_NAME_LEN && glob.matches(&fold_case(name), vars),
        }
    }
}

impl Pattern for ExactName {
    fn matches(&self, name: &str, _: &Vars) -> bool {
        match self {
            Self(Effect::Allow, exact) => name == &**exact,
            Self(Effect::Deny, folded) => name.len() <= MAX_NAME_LEN && fold_case(name) == **folded,
        }
    }

    fn is_exact(&self) -> bool {
        true
    }
}

impl Pattern for Glob {
    fn matches(&self, value: &str, vars: &Vars) -> bool {
        self.matches(value, vars)
    }
}

/// A server that trims names would otherwise take `"delete "` past a `deny` of `delete`.
fn is_usable_name(name: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&name.len())
        && name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}') == name
        && !name.contains(char::is_control)
}

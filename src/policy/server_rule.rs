//! What one rule covers of an MCP server: tools, prompts, their arguments, and resources.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use toml::Spanned;
use wildmatch::WildMatch;

use super::matching::{Arguments, Mismatch, UriPattern};
use super::{Diagnostic, Effect, Vars};
use crate::domain::text::fold_case;
use crate::protocol::Object;

pub(super) const LONGEST_NAME: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callable {
    Tool,
    Prompt,
}

impl Callable {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
        }
    }
}

/// What a session asks of a server.
#[derive(Clone, Copy, Debug)]
pub enum Ask<'a> {
    /// Its identity and its lists, which any `allow` opens.
    Overview,
    /// With some arguments or other.
    Named(Callable, &'a str),
    Call(Callable, &'a str, &'a Object),
    /// A prompt, with the arguments so far.
    Draft(&'a str, &'a Object),
    Resource(&'a str),
    /// Some URI of the server's template.
    Template(&'a str),
}

/// The most that any rule can allow of a server.
pub trait Ceiling: Debug + Send + Sync {
    fn permits(&self, ask: Ask<'_>, vars: &Vars) -> bool;

    /// The tools that lists show, whether or not they may be called.
    fn listed_tools(&self) -> &[&str];
}

#[derive(Debug)]
pub struct ServerRule {
    pub tools: Vec<NamePattern>,
    pub prompts: Vec<NamePattern>,
    pub resources: Vec<UriPattern>,
    pub arguments: Option<Arguments>,
    ceiling: Option<Arc<dyn Ceiling>>,
    variables: BTreeSet<String>,
}

impl ServerRule {
    pub(super) fn new(
        tools: Vec<NamePattern>,
        prompts: Vec<NamePattern>,
        resources: Vec<UriPattern>,
        arguments: Option<Arguments>,
        ceiling: Option<Arc<dyn Ceiling>>,
    ) -> Self {
        let in_arguments = arguments.iter().flat_map(Arguments::variables);
        let used = resources.iter().flat_map(UriPattern::variables).chain(in_arguments);
        let variables = used.map(str::to_owned).collect();
        Self { tools, prompts, resources, arguments, ceiling, variables }
    }

    pub fn uses_unset(&self, vars: &Vars) -> bool {
        self.variables.iter().any(|name| !vars.contains_key(name))
    }

    pub fn names(&self, kind: Callable) -> &[NamePattern] {
        match kind {
            Callable::Tool => &self.tools,
            Callable::Prompt => &self.prompts,
        }
    }

    pub(super) fn lists_nothing(&self) -> bool {
        self.tools.is_empty() && self.prompts.is_empty() && self.resources.is_empty()
    }

    /// Whether one of its lists has what is asked for, whatever the arguments.
    fn lists(&self, ask: Ask<'_>, vars: &Vars) -> bool {
        let has = |kind, name| self.names(kind).iter().any(|pattern| pattern.matches(name));
        match ask {
            Ask::Overview => false,
            Ask::Named(kind, name) | Ask::Call(kind, name, _) => has(kind, name),
            Ask::Draft(name, _) => has(Callable::Prompt, name),
            Ask::Resource(uri) => self.resources.iter().any(|one| one.matches(uri, vars)),
            Ask::Template(text) => {
                self.resources.iter().any(|one| one.matches_template(text, vars))
            }
        }
    }

    pub fn exceeds_ceiling(&self, ask: Ask<'_>, vars: &Vars) -> bool {
        self.ceiling.as_ref().is_some_and(|ceiling| !ceiling.permits(ask, vars))
    }

    pub fn always_lists(&self, tool: &str) -> bool {
        self.ceiling.as_ref().is_some_and(|ceiling| ceiling.listed_tools().contains(&tool))
    }

    pub(super) fn caution(&self, effect: Effect) -> Option<Diagnostic> {
        let Some(ceiling) = self.ceiling.as_ref().filter(|_| effect == Effect::Allow) else {
            return self.arguments.as_ref()?.caution();
        };
        let is_permitted =
            |tool: &&&str| ceiling.permits(Ask::Named(Callable::Tool, tool), &Vars::new());
        let permitted: Vec<&str> =
            ceiling.listed_tools().iter().filter(is_permitted).copied().collect();
        let useless =
            self.tools.iter().find(|pattern| !permitted.iter().any(|tool| pattern.matches(tool)));
        let message = format!("the profile permits only the tools `{}`", permitted.join("`, `"));
        useless
            .or(self.prompts.first())
            .map(|name| Diagnostic::at(&name.written, message).warning())
    }

    /// For an `allow`. The error says what is amiss, if only the arguments are.
    pub fn grants(&self, ask: Ask<'_>, vars: &Vars) -> Result<(), Option<Mismatch<'_>>> {
        match (ask, &self.arguments) {
            (Ask::Overview, _) => Ok(()),
            _ if !self.lists(ask, vars) || self.exceeds_ceiling(ask, vars) => Err(None),
            (Ask::Call(_, _, given), Some(wanted)) => wanted.take(given, vars).map_err(Some),
            (Ask::Draft(_, given), Some(wanted)) => wanted.take_so_far(given, vars).map_err(Some),
            _ => Ok(()),
        }
    }

    /// For a `deny`.
    pub fn forbids(&self, ask: Ask<'_>, vars: &Vars) -> bool {
        let is_covered = || self.lists_nothing() || self.lists(ask, vars);
        match (ask, &self.arguments) {
            (_, None) => is_covered(),
            (Ask::Call(_, _, given) | Ask::Draft(_, given), Some(listed)) => {
                is_covered() && listed.forbid(given, vars)
            }
            (Ask::Resource(_) | Ask::Template(_), Some(_)) => self.lists(ask, vars),
            (Ask::Overview | Ask::Named(..), Some(_)) => false,
        }
    }
}

/// The name of a tool or prompt, with `*` and `?` as wildcards.
#[derive(Debug)]
pub struct NamePattern {
    pub written: Spanned<String>,
    effect: Effect,
    is_exact: bool,
    glob: WildMatch,
}

impl NamePattern {
    pub(super) fn parse(written: &Spanned<String>, effect: Effect) -> Result<Self, Diagnostic> {
        let text = written.get_ref();
        if !is_usable_name(text) || text.contains(['{', '[', ',', '|']) {
            return Err(Diagnostic::at(written, "this rule can never match: that is not a name")
                .help("give each name on its own; `*` and `?` are the only wildcards"));
        }
        let glob = match effect {
            Effect::Allow => WildMatch::new(text),
            Effect::Deny => WildMatch::new(&fold_case(text)),
        };
        Ok(Self { written: written.clone(), effect, is_exact: !text.contains(['*', '?']), glob })
    }

    pub fn matches(&self, name: &str) -> bool {
        match self.effect {
            Effect::Allow if self.is_exact => self.written.get_ref() == name,
            Effect::Allow => is_usable_name(name) && self.glob.matches(name),
            Effect::Deny => name.len() <= LONGEST_NAME && self.glob.matches(&fold_case(name)),
        }
    }
}

/// A server that trims names would otherwise take `"delete "` past a `deny` of `delete`.
fn is_usable_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}') == name
        && !name.contains(char::is_control)
}

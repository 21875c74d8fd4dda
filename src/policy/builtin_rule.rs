//! What a rule covers of our own targets: tools by channel, and memory tools by slug.

use toml::Spanned;
use wildmatch::WildMatch;

use super::{Diagnostic, Role};
use crate::domain::{ChannelId, Slug};

/// What a request names as its tool when its target has none.
pub const NO_TOOL: &str = "";

/// Our own tools. A target that has none is granted whole, by channel.
#[derive(Clone, Debug, Default)]
pub struct BuiltinTools {
    pub by_channel: Vec<&'static str>,
    pub by_slug: Vec<&'static str>,
}

impl BuiltinTools {
    pub fn all(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.by_channel.iter().chain(&self.by_slug).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    pub(super) fn find(&self, name: &Spanned<String>) -> Result<&'static str, Diagnostic> {
        self.all().find(|tool| tool == name.get_ref()).ok_or_else(|| {
            let unknown = Diagnostic::unknown("tool", name, self.all());
            match name.get_ref().contains('*') {
                true => {
                    unknown.help("name built-in tools exactly, so that no upgrade widens the rule")
                }
                false => unknown,
            }
        })
    }
}

#[derive(Debug)]
pub struct BuiltinRule {
    pub tools: BuiltinTools,
    /// Never empty. A rule that lists none has [`ChannelPattern::Every`].
    pub channels: Vec<ChannelPattern>,
    /// Never empty. A rule that lists none has `*`.
    pub slugs: Vec<SlugPattern>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChannelPattern {
    Every,
    Exactly(ChannelId),
    Variable(String),
}

impl ChannelPattern {
    pub(super) fn parse(entry: &Spanned<String>, role: &Role) -> Result<Self, Diagnostic> {
        let text = entry.get_ref().as_str();
        if text == "*" {
            return Ok(Self::Every);
        }
        if let Ok(channel) = text.parse() {
            return Ok(Self::Exactly(channel));
        }
        let Some(name) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else {
            return Err(Diagnostic::at(entry, r#"expected a channel's UUID, "{variable}" or "*""#));
        };
        match role.vars.get(name) {
            Some(kind) if kind.holds_channels() => Ok(Self::Variable(name.to_owned())),
            Some(_) => {
                Err(Diagnostic::at(entry, format!("variable `{name}` cannot hold a channel"))
                    .help(r#"give it the type "uuid", or a `one_of` of UUIDs"#))
            }
            None => {
                let known = role.vars.keys().map(String::as_str);
                let unknown =
                    Diagnostic::unknown("variable", &Spanned::new(entry.span(), name), known);
                Err(match role.vars.is_empty() {
                    true => {
                        unknown.help(format!(r#"add vars = {{ {name} = "uuid" }} to the role"#))
                    }
                    false => unknown,
                })
            }
        }
    }
}

#[derive(Debug)]
pub struct SlugPattern {
    pub written: String,
    glob: WildMatch,
}

impl SlugPattern {
    pub(super) fn every() -> Self {
        Self { written: "*".to_owned(), glob: WildMatch::new("*") }
    }

    pub(super) fn parse(entry: &Spanned<String>) -> Result<Self, Diagnostic> {
        let written = entry.get_ref().clone();
        let pattern = Self { glob: WildMatch::new(&written), written };
        // With each wildcard filled in, it must spell a slug that it matches.
        let examples = [Slug::CORE.to_owned(), pattern.written.replace(['*', '?'], "x")];
        match examples.iter().filter_map(|text| text.parse().ok()).any(|s| pattern.matches(&s)) {
            true => Ok(pattern),
            false => Err(Diagnostic::at(entry, "this rule can never match: that is no slug")
                .help("write `core`, or a lower-case path such as `mem/notes/*`")),
        }
    }

    pub fn matches(&self, slug: &Slug) -> bool {
        self.glob.matches(slug.as_str())
    }

    pub fn is_every(&self) -> bool {
        self.written.chars().all(|c| c == '*')
    }
}

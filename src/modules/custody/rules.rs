//! What rules may say about the target `buzz`.

use toml::Spanned;

use crate::domain::{Refusal, Slug, git::Repository};
use crate::engine::UuidSet;
use crate::modules::network::{GIT_OPERATIONS, REFS, REPOS, Repos};
use crate::policy::{Context, Diagnostic, Glob, MatchKind, Pattern, PatternSyntax, Selector, Vars};
use crate::server::RequestContext;
use crate::vault::{CHANNELS, SLUG, in_channel};

pub static SELECTORS: [Selector; 6] = [
    Selector {
        key: "tools",
        attribute: "tool",
        kind: MatchKind::Operations,
        required: true,
        example: r#"["NAME"]"#,
        misplaced: "",
    },
    CHANNELS,
    Selector {
        key: "slugs",
        attribute: SLUG,
        kind: MatchKind::Patterns(&Slugs),
        required: false,
        example: r#"["mem/notes/*"]"#,
        misplaced: "`slugs` is for memory tools, and this rule has none",
    },
    Selector {
        example: r#"["OWNER_HEX/NAME"]"#,
        kind: MatchKind::Patterns(&Repositories),
        ..REPOS
    },
    GIT_OPERATIONS,
    REFS,
];

/// They are written as at any git host, but each has just the two parts.
#[derive(Debug)]
struct Repositories;

const REPOSITORY_FORM: &str =
    "a repository at the relay is OWNER_HEX/NAME, with the key in lower case";

impl PatternSyntax for Repositories {
    fn parse(
        &self,
        entry: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let first = entry.get_ref().trim_matches('/').split('/').next().unwrap_or_default();
        match first.contains(['*', '?', '{'])
            || entry.get_ref().contains('/') && Repository::parse(&format!("{first}/a")).is_some()
        {
            true => Repos.parse(entry, context),
            false => Err(Diagnostic::never_matches(entry.span(), REPOSITORY_FORM)),
        }
    }

    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        Repository::parse(&Repos.normalize(value)?).map(|it| it.to_string()).ok_or(REPOSITORY_FORM)
    }
}

#[derive(Debug)]
struct Slugs;

impl PatternSyntax for Slugs {
    fn parse(
        &self,
        entry: &Spanned<String>,
        _: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let glob = Glob::wildcards(entry.get_ref());
        // With each wildcard filled in, it must spell a slug that it matches.
        let filled = entry.get_ref().replace(['*', '?'], "x");
        let examples = [Slug::CORE, &filled].map(|it| self.normalize(it));
        match examples.iter().flatten().any(|slug| glob.matches(slug, &Vars::new())) {
            true => Ok(Box::new(glob)),
            false => Err(Diagnostic::at(entry, "this rule can never match: that is no slug")
                .help("write `core`, or a lower-case path such as `mem/notes/*`")),
        }
    }

    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        value.parse().map(|slug: Slug| slug.as_str().to_owned())
    }
}

/// Returns the channels in which the session may use the tool, or why there is none.
pub fn allowed_channels(context: &RequestContext, tool: &'static str) -> Result<UuidSet, Refusal> {
    let authority = context.authority();
    let verdict = authority.evaluate(&in_channel(tool, None));
    verdict.map(|allowed| allowed.uuids).map_err(|denial| context.session().refusal_for(denial))
}

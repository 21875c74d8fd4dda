//! The entries of `resources`. A pattern takes only URIs in canonical form. Real servers also hand out
//! others, such as a path with a space, so `"*"` takes those too, unless a `deny` could be about them.

use toml::Spanned;

use crate::policy::{Context, Diagnostic, Effect, Glob, Pattern, PatternSyntax, Uris, Vars};

#[derive(Debug)]
pub struct Resources;

#[derive(Debug)]
struct ResourcePattern {
    canonical: Box<dyn Pattern>,
    others: Others,
}

/// Which URIs that are not in canonical form it matches.
#[derive(Debug)]
enum Others {
    None,
    All,
    /// Those of this scheme, and those whose scheme is in doubt.
    OfScheme(String),
}

impl PatternSyntax for Resources {
    fn parse(
        &self,
        entry: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let others = match (context.effect, entry.get_ref().as_str()) {
            (Effect::Allow, "*" | "**") => Others::All,
            (Effect::Allow, _) => Others::None,
            (Effect::Deny, text) => scheme_of(text).map_or(Others::All, Others::OfScheme),
        };
        Ok(Box::new(ResourcePattern { canonical: Uris.parse(entry, context)?, others }))
    }

    fn entry_for(&self, uri: &str) -> Option<String> {
        Some(if Uris.objection(uri).is_some() { "*".into() } else { Glob::escape(uri) })
    }

    fn objection(&self, uri: &str) -> Option<String> {
        Uris.objection(uri)
    }
}

impl Pattern for ResourcePattern {
    fn matches(&self, uri: &str, vars: &Vars) -> bool {
        let takes_other = || match &self.others {
            Others::None => false,
            Others::All => true,
            Others::OfScheme(own) => scheme_of(uri).is_none_or(|scheme| scheme == *own),
        };
        self.canonical.matches(uri, vars) || takes_other() && Uris.objection(uri).is_some()
    }

    fn matches_template(&self, template: &str, vars: &Vars) -> bool {
        self.canonical.matches_template(template, vars)
    }

    fn variables(&self) -> Vec<&str> {
        self.canonical.variables()
    }
}

/// One letter is a drive, and not a scheme.
fn scheme_of(uri: &str) -> Option<String> {
    let is_plain = |name: &&str| {
        name.len() > 1 && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"+-.".contains(&it))
    };
    uri.split_once(':').map(|(name, _)| name).filter(is_plain).map(str::to_ascii_lowercase)
}

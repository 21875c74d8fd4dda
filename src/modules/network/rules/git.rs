//! The entries of `repos`, `git` and `refs`.

use std::collections::HashSet;

use toml::Spanned;

use crate::domain::git::{DELETE, FETCH, GIT, PUSH, REF};
use crate::modules::network::git::{commands::is_ref, route::repository};
use crate::policy::{
    Context, Diagnostic, Diagnostics, Effect, Glob, GlobSyntax, Pattern, PatternSyntax, Role, Rule,
    Vars,
};

const ALL: [&str; 3] = [FETCH, PUSH, DELETE];

#[derive(Debug)]
pub struct Repos;
#[derive(Debug)]
pub struct Operations;
#[derive(Debug)]
pub struct Refs;

/// A request with no ref, such as a fetch, has an empty one. `refs` has no say in that.
#[derive(Debug)]
struct GitPattern(Glob, Effect);

/// `*` alone is everything, however many segments that has.
fn glob(
    entry: &Spanned<String>,
    text: &str,
    context: Context<'_>,
) -> Result<Box<dyn Pattern>, Diagnostic> {
    let text = Spanned::new(entry.span(), if text == "*" { "**" } else { text });
    Ok(Box::new(GitPattern(Glob::parse(&text, GlobSyntax::Glob, context)?, context.effect)))
}

/// Returns a value that the pattern could match.
fn sample(pattern: &str) -> String {
    pattern
        .replace(['*', '?', '{', '}'], "a")
        .replace(':', if pattern.contains('{') { "a" } else { ":" })
}

impl Pattern for GitPattern {
    fn matches(&self, value: &str, vars: &Vars) -> bool {
        if value.is_empty() { self.1 == Effect::Allow } else { self.0.matches(value, vars) }
    }

    fn variables(&self) -> Vec<&str> {
        self.0.variables().collect()
    }
}

impl PatternSyntax for Repos {
    fn parse(
        &self,
        entry: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let text = entry.get_ref().trim_matches('/');
        match repository(&sample(text)) {
            Some(_) => glob(entry, text.strip_suffix(".git").unwrap_or(text), context),
            None => Err(Diagnostic::never_matches(entry.span(), "that is not a repository's path")
                .help(r#"leave out the host: "acme/web""#)),
        }
    }

    fn entry_for(&self, value: &str) -> Option<String> {
        self.normalize(value).ok().map(|it| Glob::escape(&it))
    }

    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        repository(value.trim_matches('/'))
            .map(str::to_owned)
            .ok_or("a repository is a path, such as acme/web")
    }
}

impl PatternSyntax for Operations {
    fn parse(
        &self,
        entry: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let name = self
            .normalize(entry.get_ref())
            .map_err(|_| Diagnostic::unknown("git operation", entry, ALL))?;
        if context.asks && name == FETCH {
            let why = "a fetch takes several requests, so nobody can be asked about it";
            return Err(Diagnostic::never_matches(entry.span(), why).help("allow it, or deny it"));
        }
        glob(entry, &name, context)
    }

    fn entry_for(&self, value: &str) -> Option<String> {
        self.normalize(value).ok().map(|it| Glob::escape(&it))
    }

    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        ALL.contains(&value).then(|| value.to_owned()).ok_or("`git` is fetch, push or delete")
    }
}

impl PatternSyntax for Refs {
    fn parse(
        &self,
        entry: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        match entry.get_ref().as_str() {
            text if matches!(text, "*" | "**") || is_ref(&sample(text)) => {
                glob(entry, text, context)
            }
            _ => Err(Diagnostic::never_matches(entry.span(), "that is not a ref's full name")
                .help(r#"a branch is "refs/heads/NAME""#)),
        }
    }

    fn entry_for(&self, value: &str) -> Option<String> {
        self.normalize(value).ok().map(|it| Glob::escape(&it))
    }

    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        is_ref(value)
            .then(|| value.to_owned())
            .ok_or("give a ref's full name, such as refs/heads/main")
    }

    /// A push is asked about once, when its refs are known.
    fn is_never_asked(&self, value: &str) -> bool {
        value.is_empty()
    }

    fn when_absent(&self) -> Option<&'static str> {
        Some("")
    }
}

/// Finds the git rules, of any target, that guard less than they seem to.
pub fn check_git_rules(role: &Role, diagnostics: &mut Diagnostics) {
    let rules = role.rules.iter().chain(&role.asks).filter(|rule| !rule.patterns(GIT).is_empty());
    let (allows, guards): (Vec<_>, Vec<_>) = rules.partition(|rule| rule.effect == Effect::Allow);
    diagnostics.extend(allows.iter().chain(&guards).filter_map(|rule| refs_on_fetch(rule)));
    warn_of_open_delete(&allows, &guards, diagnostics);
}

fn refs_on_fetch(rule: &Rule) -> Option<Diagnostic> {
    let only_fetches = rule.patterns(GIT).iter().all(|(it, _)| it.get_ref() == FETCH);
    let (entry, _) = rule.patterns(REF).first().filter(|_| only_fetches)?;
    let message = "`refs` limits only push and delete; a fetch gets the whole repository";
    Some(Diagnostic::at(entry, message))
}

/// A guard is a `deny` or an `ask`.
fn warn_of_open_delete(allows: &[&Rule], guards: &[&Rule], diagnostics: &mut Diagnostics) {
    let [may_delete, is_guarded] = [allows, guards].map(|rules| {
        let deleting = rules.iter().filter(|rule| listed(rule, DELETE).is_some());
        deleting.map(|rule| &rule.target.name).collect::<HashSet<_>>()
    });
    let is_open = |target| may_delete.contains(target) && !is_guarded.contains(target);
    for rule in guards.iter().filter(|rule| is_open(&rule.target.name)) {
        let message = "this does not cover deleting a ref, which the role may do";
        let warn = |entry| Diagnostic::at(entry, message).help(r#"add "delete""#).warning();
        diagnostics.extend(listed(rule, PUSH).map(warn));
    }
}

fn listed<'a>(rule: &'a Rule, operation: &str) -> Option<&'a Spanned<String>> {
    rule.patterns(GIT).iter().map(|(entry, _)| entry).find(|it| it.get_ref() == operation)
}

//! The matchers `under` and `glob`.

use toml::Spanned;

use super::fit::Fit;
use crate::policy::matching::glob::{Glob, GlobSyntax, Piece};
use crate::policy::matching::origin::Origin;
use crate::policy::matching::path::{Readings, Start};
use crate::policy::matching::place::Place;
use crate::policy::matching::segments::{SEPARATORS, resolve, split_drive, split_name, split_root};
use crate::policy::{Context, Diagnostic, Effect, Result, VarType, Vars};

#[derive(Clone, Debug)]
pub struct PathMatcher {
    place: Place,
    start: Start,
    /// Its own origin has a user, as in `ssh://git@host`.
    has_user: bool,
}

impl PathMatcher {
    pub fn read_glob(written: &Spanned<String>, context: Context<'_>) -> Result<Self> {
        // A wildcard is no scheme to `read_path`, which would take the URL for a relative path.
        let open_scheme = written.get_ref().split_once("://").filter(|(scheme, _)| {
            context.effect == Effect::Deny
                && !scheme.contains(SEPARATORS)
                && scheme.contains(['*', '?', '{'])
        });
        let url =
            open_scheme.map(|(_, rest)| Spanned::new(written.span(), format!("https://{rest}")));
        let (mut text, start) = read_path(url.as_ref().unwrap_or(written))?;
        // Otherwise `*.pem` and `secrets/**` would let every absolute path through.
        if context.effect == Effect::Deny && !text.contains('/') {
            text = format!("**/{text}/**");
        } else if context.effect == Effect::Deny
            && start == Start::Relative
            && !text.starts_with("**")
        {
            text = format!("**/{text}");
        }
        let parse = |text: &str| {
            let text =
                open_scheme.map_or(text.into(), |(scheme, _)| text.replacen("https", scheme, 1));
            Glob::parse(&Spanned::new(written.span(), text), GlobSyntax::Glob, context)
        };
        let pattern = parse(&text)?;
        let has_type = pattern.pieces.iter().any(|piece| matches!(piece, Piece::Typed(_)));
        if text.contains('[') || has_type {
            let message = "a glob has only `*`, `**`, `?` and variables";
            return Err(Diagnostic::at(written, message).help("use `regex` for more"));
        }
        let has_user = text.split_once("://").is_some_and(|(_, it)| split_name(it).0.contains('@'));
        Ok(Self { place: Place::new(pattern, &text, parse), start, has_user })
    }

    pub fn read_under(written: &Spanned<String>, context: Context<'_>) -> Result<Self> {
        let (text, start) = read_path(written)?;
        if text.contains('*') {
            let message = "`under` takes a folder, with no `*`";
            return Err(Diagnostic::at(written, message).help("use `glob`"));
        }
        let parse = |text: &str| {
            let root = Spanned::new(written.span(), text.trim_end_matches('/'));
            Glob::parse(&root, GlobSyntax::Literal, context).map(Glob::and_below)
        };
        let pattern = parse(&text)?;
        let is_root = |root: &String| {
            let path = Readings::of(root);
            path.start != Start::Relative && path.plain == *root
        };
        let start = match pattern.pieces.first() {
            Some(Piece::Variable(_, VarType::OneOf(roots))) => {
                roots.iter().all(is_root).then_some(Start::Slash)
            }
            _ => (start != Start::Relative).then_some(start),
        };
        let never = || Diagnostic::never_matches(written.span(), "`under` takes an absolute path");
        let start = start.ok_or_else(never)?;
        Ok(Self { place: Place::new(pattern, &text, parse), start, has_user: false })
    }

    pub fn pattern(&self) -> &Glob {
        &self.place.written
    }

    pub fn is_absolute(&self) -> bool {
        self.start != Start::Relative
    }

    pub fn fit(&self, path: &Readings<'_>, vars: &Vars, effect: Effect) -> Fit {
        let matches = |text: &str| self.pattern().matches(text, vars);
        let is_denied = || {
            matches(&path.plain)
                || path.lenient.iter().chain(&path.cut).any(|text| matches(text))
                || self.place.is_reached_by(path.text, vars)
        };
        // A rule that begins with a drive or a share is for a server on Windows.
        let is_misplaced = path.is_relative_on_posix && path.start != self.start;
        let is_relative = path.start == Start::Relative || is_misplaced;
        let is_on_other_machine = (path.start == Start::Share) != (self.start == Start::Share)
            && (self.is_absolute() || is_misplaced);
        match effect {
            Effect::Deny if is_denied() => Fit::Yes,
            _ if !path.is_clear || is_relative && self.is_absolute() => Fit::Unclear,
            Effect::Deny => Fit::No,
            Effect::Allow if is_on_other_machine => Fit::Unclear,
            Effect::Allow => (matches(&path.plain) || self.takes_with_query(path, vars)).into(),
        }
    }

    /// A query leads to no other place on the web, so what takes all below a URL takes that too.
    fn takes_with_query(&self, path: &Readings<'_>, vars: &Vars) -> bool {
        let Some((url, _)) = path.text.split_once(['?', '#']) else { return false };
        Origin::split(split_root(url).0).is_some_and(Origin::is_web)
            && matches!(self.pattern().pieces.last(), Some(Piece::Below(_)))
            && self.pattern().matches(&resolve(url), vars)
    }

    /// Whether a wildcard stands for what ends a name, splits it, or changes the host or drive.
    pub fn wildcard_misleads(&self, path: &Readings<'_>, vars: &Vars) -> bool {
        let differs = |text: &str| !self.pattern().matches(text, vars);
        // A query that follows the host directly is no part of it.
        let url = resolve(path.text.split(['?', '#']).next().unwrap_or_default());
        let root = split_root(&url).0;
        let has_other_host = |origin: Origin<'_>| match origin.user {
            Some(user) if self.has_user => user.contains('@'),
            None if !origin.is_web() || origin.bare() == root => false,
            _ => differs(&(origin.bare() + split_root(&path.plain).1)),
        };
        // To Windows, `C:a` is a file on the drive `C:`.
        let has_other_drive = |(drive, rest): (&str, &str)| {
            !rest.starts_with(SEPARATORS)
                && self.pattern().leading_text(vars).is_empty()
                && differs(&format!("{drive}/{rest}"))
        };
        path.hides_a_separator()
            || path.lenient.as_deref().is_some_and(differs)
            || split_root(&path.plain).0.contains("://") && path.cut.as_deref().is_some_and(differs)
            || Origin::split(root).is_some_and(has_other_host)
            || split_drive(path.text).is_some_and(has_other_drive)
    }
}

/// Returns the pattern in the form that values are brought to.
fn read_path(written: &Spanned<String>) -> Result<(String, Start)> {
    let text = written.get_ref();
    if text.starts_with('~') || text.split(SEPARATORS).any(|segment| segment == "..") {
        let message = "`~` and `..` have no meaning here, since only text is matched";
        return Err(Diagnostic::at(written, message).help("write the whole path"));
    }
    let path = Readings::of(text);
    Ok((path.plain.into_owned(), path.start))
}

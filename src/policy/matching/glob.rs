//! The one glob engine: text with variables, typed places and wildcards. It matches
//! whole, and never backtracks.

use std::borrow::Cow;

use toml::Spanned;

use super::pattern::Context;
use super::reached::Reached;
use crate::domain::text::{fold_case, is_plain_name};
use crate::policy::{Diagnostic, Effect, Result, VarType, Vars};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GlobSyntax {
    /// No wildcards.
    Literal,
    /// `*` and `?` stay within a segment, and `**` does not.
    Glob,
    /// `*` stays within a segment or a query value, and `**` within the path.
    Uri,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Variable(String, VarType),
    Typed(VarType),
    /// `?`: one character, but for these.
    One(&'static str),
    /// Any characters but these.
    Run(&'static str),
    /// `**/`: nothing, or a run and a slash.
    Folders(&'static str),
    /// `/**` at the end: nothing, or a slash and a run.
    Below(&'static str),
}

#[derive(Clone, Debug)]
pub struct Glob {
    pub(super) pieces: Vec<Piece>,
    pub(super) effect: Effect,
    ignores_case: bool,
}

impl Glob {
    /// Reads text in which `*` is any run of characters, `?` is any one, and all else is itself.
    pub fn wildcards(text: &str) -> Self {
        let mut pieces = Vec::new();
        for part in text.split_inclusive(['*', '?']) {
            let plain = part.trim_end_matches(['*', '?']);
            pieces.extend((!plain.is_empty()).then(|| Piece::Text(plain.to_owned())));
            pieces.extend(part.ends_with('*').then_some(Piece::Run("")));
            pieces.extend(part.ends_with('?').then_some(Piece::One("")));
        }
        pieces.shrink_to_fit();
        Self { pieces, effect: Effect::Allow, ignores_case: false }
    }

    /// Returns the pattern for this text alone. A `?` stays, so where that is a wildcard it takes any character.
    pub fn escape(text: &str) -> String {
        text.replace('{', "{{").replace('}', "}}").replace('*', "{*}")
    }

    pub fn parse(
        written: &Spanned<impl AsRef<str>>,
        syntax: GlobSyntax,
        context: Context<'_>,
    ) -> Result<Self> {
        let (segment, path) = if syntax == GlobSyntax::Uri { ("/?#&", "?#") } else { ("/", "") };
        let (mut pieces, mut rest) = (Vec::new(), written.get_ref().as_ref());
        let starts_segment = |pieces: &[Piece]| match pieces.last() {
            Some(Piece::Text(text)) => text.ends_with('/'),
            last => matches!(last, None | Some(Piece::Folders(_))),
        };
        while let Some(first) = rest.chars().next() {
            let plain = Piece::Text(first.into());
            let (piece, length) = match first {
                '{' | '}' if rest.starts_with("{{") || rest.starts_with("}}") => (plain, 2),
                '{' if rest.starts_with("{*}") => (Piece::Text("*".into()), 3),
                '{' | '}' => {
                    let inside = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                    let inside = inside.map_or("", |(inside, _)| inside);
                    (read_place(&Spanned::new(written.span(), inside), context)?, inside.len() + 2)
                }
                _ if syntax == GlobSyntax::Literal => (plain, first.len_utf8()),
                '/' if rest == "/**" => (Piece::Below(path), 3),
                '*' if rest.starts_with("**/") && rest != "**/**" && starts_segment(&pieces) => {
                    (Piece::Folders(path), 3)
                }
                '*' if rest.starts_with("**") => (Piece::Run(path), 2),
                '*' => (Piece::Run(segment), 1),
                '?' if syntax == GlobSyntax::Glob => (Piece::One("/"), 1),
                _ => (plain, first.len_utf8()),
            };
            match (pieces.last_mut(), piece) {
                (Some(Piece::Text(text)), Piece::Text(more)) => text.push_str(&more),
                (_, piece) => pieces.push(piece),
            }
            rest = rest.get(length..).unwrap_or_default();
        }
        pieces.shrink_to_fit();
        let pattern = Self { pieces, effect: context.effect, ignores_case: false };
        Ok(if syntax == GlobSyntax::Literal { pattern } else { pattern.ignoring_case_in_a_deny() })
    }

    /// Makes a literal folder stand for itself and all below it.
    pub(super) fn and_below(mut self) -> Self {
        self.pieces.reserve_exact(1);
        self.pieces.push(Piece::Below(""));
        self.ignoring_case_in_a_deny()
    }

    fn ignoring_case_in_a_deny(mut self) -> Self {
        self.ignores_case = self.effect == Effect::Deny;
        if self.ignores_case { self.respelt(fold_case) } else { self }
    }

    pub(super) fn respelt(mut self, respell: impl Fn(&str) -> String) -> Self {
        for piece in &mut self.pieces {
            if let Piece::Text(text) = piece {
                *text = respell(text);
            }
        }
        self
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Variable(name, _) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Returns the text with which every match begins, as far as the first piece tells.
    pub(super) fn leading_text<'a>(&'a self, vars: &'a Vars) -> &'a str {
        match self.pieces.first() {
            Some(Piece::Text(text)) => text,
            Some(Piece::Variable(name, _)) => vars.get(name).map_or("", String::as_str),
            Some(Piece::Below(_)) => "/",
            _ => "",
        }
    }

    /// An unset variable stands for any text in a `deny`, and for any value of its type otherwise.
    pub fn matches(&self, text: &str, vars: &Vars) -> bool {
        let text = self.spell(text);
        let (mut text, mut pieces) = (&*text, self.pieces.as_slice());
        // Most patterns begin with plain text, and most values fail there.
        if let [Piece::Text(start), later @ ..] = pieces {
            let Some(rest) = text.strip_prefix(start.as_str()) else { return false };
            (text, pieces) = (rest, later);
        }
        match pieces {
            [] => return text.is_empty(),
            [Piece::Below("")] => return text.is_empty() || text.starts_with('/'),
            _ => {}
        }
        let is_absent =
            |it: &Piece| matches!(it, Piece::Text(part) if !text.contains(part.as_str()));
        if pieces.iter().any(is_absent) {
            return false;
        }
        let mut at = Reached::start_of(text);
        for piece in pieces {
            at = match piece {
                Piece::Text(wanted) => at.after_text(wanted),
                Piece::Variable(name, kind) => match vars.get(name) {
                    Some(value) => at.after_text(&self.spell(value)),
                    None if self.effect == Effect::Deny => at.after_run(""),
                    None => at.after_value(kind),
                },
                Piece::Typed(kind) => at.after_value(kind),
                Piece::One(stops) => at.after_one(stops),
                Piece::Run(stops) => at.after_run(stops),
                Piece::Folders(stops) => at.after_run(stops).after_text("/").or(&at),
                Piece::Below(stops) => at.after_text("/").after_run(stops).or(&at),
            };
        }
        at.includes_end()
    }

    fn spell<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.ignores_case { fold_case(text).into() } else { text.into() }
    }
}

fn read_place(inside: &Spanned<&str>, context: Context<'_>) -> Result<Piece> {
    const BRACES: &str = "write {variable} or {name:type}; {{ and }} are plain braces";
    let text = *inside.get_ref();
    match (text.split_once(':'), context.vars.get(text)) {
        (Some((_, kind)), _) => VarType::named(kind).map(Piece::Typed).ok_or_else(|| {
            Diagnostic::unknown("type", &Spanned::new(inside.span(), kind), VarType::NAMES)
        }),
        (None, Some(kind)) => Ok(Piece::Variable(text.to_owned(), kind.clone())),
        (None, None) if is_plain_name(text) => {
            let help =
                format!("add it to the role's `vars`, or write {{{text}:segment}} for any value");
            Err(Diagnostic::at(inside, format!("unknown variable `{text}`")).help(help))
        }
        (None, None) => Err(Diagnostic::at(inside, "these braces hold no variable").help(BRACES)),
    }
}

//! What one argument must be.

use std::cell::OnceCell;

use crate::policy::matching::decimal::Decimal;
use crate::policy::matching::glob::{Glob, Piece};
use crate::policy::matching::regex::Regex;
use crate::policy::{Effect, VarType, Vars, matching::path::Readings};
use crate::protocol::Json;

mod fit;
mod path;
mod read;

pub use fit::Fit;
use path::PathMatcher;

#[derive(Clone, Debug)]
pub enum Matcher {
    /// An empty list stands for `any`.
    All(Vec<Matcher>),
    OneOf(Vec<Matcher>),
    Text(Glob),
    Bool(bool),
    Equal(Decimal),
    /// A literal list, item by item.
    List(Vec<Matcher>),
    Min(Decimal),
    Max(Decimal),
    MaxLen(usize),
    Regex(Regex),
    Glob(PathMatcher),
    Under(PathMatcher),
    Each(Box<Matcher>),
}

impl Matcher {
    pub fn fit(&self, value: Json<'_>, vars: &Vars, effect: Effect) -> Fit {
        if let Some(text) = value.as_str_lossy() {
            return self.fit_text(&text, vars, effect);
        }
        let fit = |matcher: &Self, value| matcher.fit(value, vars, effect);
        match (self, value.items(), value.as_number()) {
            (Self::All(all), ..) => worst(all.iter().map(|matcher| fit(matcher, value))),
            (Self::OneOf(choices), ..) => best(choices.iter().map(|choice| fit(choice, value))),
            (Self::Bool(wanted), ..) if let Some(given) = value.as_bool() => {
                (*wanted == given).into()
            }
            (Self::MaxLen(max), Some(mut items), _) => items.nth(*max).is_none().into(),
            (Self::Each(each), Some(items), _) => worst(items.map(|it| fit(each, it))),
            (Self::List(wanted), Some(items), _) if wanted.len() == items.clone().count() => {
                worst(wanted.iter().zip(items).map(|(matcher, item)| fit(matcher, item)))
            }
            (Self::List(_), Some(_), _) => Fit::No,
            (.., Some(text)) => {
                // A server may compare the exact value or the rounded one.
                let rounded = (effect == Effect::Deny).then(|| Decimal::rounded(text));
                let readings = [Decimal::parse(text)].into_iter().chain(rounded);
                let fits = readings.map(|n| n.map_or(Fit::Unclear, |n| self.fit_number(&n, vars)));
                fits.max().unwrap_or(Fit::Unclear)
            }
            _ => Fit::WrongType,
        }
    }

    pub fn fit_text(&self, text: &str, vars: &Vars, effect: Effect) -> Fit {
        self.fit_read(text, &OnceCell::new(), vars, effect)
    }

    fn fit_read<'t>(
        &self,
        text: &'t str,
        path: &OnceCell<Readings<'t>>,
        vars: &Vars,
        effect: Effect,
    ) -> Fit {
        let fit = |matcher: &Self| matcher.fit_read(text, path, vars, effect);
        let readings = || path.get_or_init(|| Readings::of(text));
        match self {
            Self::All(all) => worst(all.iter().map(fit)),
            Self::OneOf(choices) => best(choices.iter().map(fit)),
            Self::Text(pattern) => pattern.matches(text, vars).into(),
            Self::MaxLen(max) => text.chars().nth(*max).is_none().into(),
            Self::Regex(regex) => regex.matches(text).into(),
            Self::Glob(glob) => match (glob.fit(readings(), vars, effect), effect) {
                (Fit::Yes, Effect::Allow) if glob.wildcard_misleads(readings(), vars) => {
                    Fit::Unclear
                }
                (fit, _) => fit,
            },
            Self::Under(root) => root.fit(readings(), vars, effect),
            _ => Fit::WrongType,
        }
    }

    fn fit_number(&self, number: &Decimal, vars: &Vars) -> Fit {
        match (self, number.as_integer()) {
            (Self::Min(min), _) => (number >= min).into(),
            (Self::Max(max), _) => (number <= max).into(),
            // A server that wants an integer may cut the fraction off.
            (Self::Equal(wanted), None) if wanted.as_integer().is_some() => Fit::Unclear,
            (Self::Equal(wanted), _) => (number == wanted).into(),
            (Self::Text(pattern), Some(integer)) if may_be_number(pattern) => {
                pattern.matches(&integer.to_string(), vars).into()
            }
            _ => Fit::WrongType,
        }
    }

    pub fn variables(&self) -> Vec<&str> {
        match self {
            Self::All(inner) | Self::OneOf(inner) | Self::List(inner) => {
                inner.iter().flat_map(Self::variables).collect()
            }
            Self::Each(inner) => inner.variables(),
            Self::Text(pattern) => pattern.variables().collect(),
            Self::Glob(path) | Self::Under(path) => path.pattern().variables().collect(),
            _ => Vec::new(),
        }
    }
}

fn worst(fits: impl Iterator<Item = Fit>) -> Fit {
    fits.min().unwrap_or(Fit::Yes)
}

/// A value of the same type as one choice does not have the wrong type for differing from another.
fn best(fits: impl Iterator<Item = Fit>) -> Fit {
    fits.max_by_key(|fit| (*fit != Fit::WrongType, *fit)).unwrap_or(Fit::No)
}

fn may_be_number(pattern: &Glob) -> bool {
    matches!(
        pattern.pieces.as_slice(),
        [Piece::Variable(_, VarType::Int | VarType::OneOf(_)) | Piece::Typed(VarType::Int)]
    )
}

//! The traits by which a module gives a rule key a syntax of its own.

use std::{collections::BTreeMap, fmt::Debug};

use toml::Spanned;

use crate::policy::budget::Budget;
use crate::policy::{Diagnostic, Effect, VarType, Vars};

/// The rule and the role that a pattern belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub effect: Effect,
    /// The rule is an `ask`.
    pub asks: bool,
    pub vars: &'a BTreeMap<String, VarType>,
    pub(in crate::policy) budget: &'a Budget,
}

/// The syntax of the entries in one list of a rule.
pub trait PatternSyntax: Debug + Sync {
    fn parse(
        &self,
        entry: &Spanned<String>,
        _: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic>;

    /// Brings a value from `explain` or `[[tests]]` to the form that a real request would have.
    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        Ok(value.to_owned())
    }

    /// Returns what such a question means if it leaves the value out. By default, any value.
    fn when_absent(&self) -> Option<&'static str> {
        None
    }

    /// Returns another way in which a server may read the value. Both must be allowed.
    fn other_reading(&self, _value: &str) -> Option<String> {
        None
    }

    /// Whether no `ask` fires on a request that has this value.
    fn is_never_asked(&self, _value: &str) -> bool {
        false
    }

    /// Returns the narrowest entry of an `allow` that matches the value. `--learn` lets a value through
    /// only if there is one.
    fn entry_for(&self, _value: &str) -> Option<String> {
        None
    }

    /// Says why no `allow` could match the value, if that is so.
    fn objection(&self, _value: &str) -> Option<String> {
        None
    }
}

/// One entry of such a list.
pub trait Pattern: Debug + Send + Sync {
    fn matches(&self, value: &str, vars: &Vars) -> bool;

    /// An `allow` matches if some URI of the template could, and a `deny` only if all of them do.
    fn matches_template(&self, template: &str, vars: &Vars) -> bool {
        self.matches(template, vars)
    }

    fn variables(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Whether it matches only its own text, in some case or other, so that it can be indexed.
    fn is_exact(&self) -> bool {
        false
    }
}

//! A rule's `args`, `optional_args` and `other_args`.

use std::{collections::HashSet, fmt};

use toml::Spanned;

use super::matcher::{Fit, Matcher};
use super::pattern::Context;
use crate::domain::text::fold_case;
use crate::policy::{Diagnostic, Effect, Table, Vars};
use crate::protocol::Json;

pub const ARGUMENT_KEYS: [&str; 3] = ["args", "optional_args", "other_args"];
/// In a `deny`, this stands for any string among the arguments.
const ANY_STRING: &str = "*";

#[derive(Clone, Debug)]
pub struct Arguments {
    named: Vec<Argument>,
    takes_others: bool,
}

#[derive(Clone, Debug)]
struct Argument {
    name: Spanned<String>,
    is_required: bool,
    matcher: Matcher,
}

/// Why an `allow` does not take a call's arguments. Every name in it is the policy's.
#[derive(Clone, Copy, Debug)]
pub enum Mismatch<'a> {
    Missing(&'a str),
    Outside(&'a str),
    Unlisted(&'a Arguments),
}

impl Arguments {
    /// Reads the three keys of a rule that has at least one of them.
    pub(in crate::policy) fn read(
        rule: &Table<'_>,
        context: Context<'_>,
    ) -> Result<Self, Diagnostic> {
        let [required, optional, others] = ARGUMENT_KEYS.map(|key| rule.get(key));
        let empty = required.as_ref().unwrap_or(rule).error("this `deny` lists no argument");
        let is_deny = context.effect == Effect::Deny;
        if let Some(extra) = optional.as_ref().or(others.as_ref()).filter(|_| is_deny) {
            return Err(extra.error("a `deny` has only `args`"));
        }
        let takes_others = others.map(Table::decode::<Others>).transpose()?.is_some();
        let (mut named, mut names) = (Vec::new(), HashSet::new());
        for (table, is_required) in [(required, true), (optional, false)] {
            for (name, table) in table.map(Table::into_named).transpose()?.unwrap_or_default() {
                let matcher = Matcher::read(table, context)?;
                if !names.insert(name.get_ref().clone()) {
                    return Err(Diagnostic::at(&name, "this argument is in `args` too"));
                } else if name.get_ref() == ANY_STRING && !is_deny {
                    return Err(Diagnostic::at(&name, r#""*" is for a `deny`"#)
                        .help(r#"name each argument, or add other_args = "any""#));
                } else if name.get_ref() == ANY_STRING && !matcher.takes_strings() {
                    let why = r#""*" stands for strings"#;
                    return Err(Diagnostic::never_matches(name.span(), why));
                }
                named.push(Argument { name, is_required, matcher });
            }
        }
        if is_deny && named.is_empty() {
            return Err(empty.help("leave `args` out to cover every call"));
        }
        named.shrink_to_fit();
        Ok(Self { named, takes_others })
    }

    pub fn names(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.named.iter().map(|one| &one.name).filter(|name| name.get_ref() != ANY_STRING)
    }

    /// Any text could be a relative path, so `"*"` cannot refuse those as a named argument does.
    pub fn caution(&self) -> Option<Diagnostic> {
        let any = self.named.iter().find(|one| one.name() == ANY_STRING)?;
        let message = r#"with "*", a relative path to this place is not denied"#;
        let help = "name the argument, or have the `allow` hold it `under` a folder";
        let warning = Diagnostic::at(&any.name, message).help(help).warning();
        any.matcher.needs_absolute_path().then_some(warning)
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.named.iter().flat_map(|one| one.matcher.variables())
    }

    /// Checks a call against an `allow`.
    pub fn take(&self, given: Json<'_>, vars: &Vars) -> Result<(), Mismatch<'_>> {
        self.take_so_far(given, vars)?;
        let is_missing = |one: &&Argument| one.is_required && given.get(one.name()).is_none();
        self.named.iter().find(is_missing).map_or(Ok(()), |one| Err(Mismatch::Missing(one.name())))
    }

    /// Does the same, while some arguments may still be missing.
    pub fn take_so_far(&self, given: Json<'_>, vars: &Vars) -> Result<(), Mismatch<'_>> {
        for (key, value) in given.members() {
            match self.named.iter().find(|one| one.name() == key) {
                Some(one) if one.matcher.fit(value, vars, Effect::Allow) == Fit::Yes => {}
                Some(one) => return Err(Mismatch::Outside(one.name())),
                None if self.takes_others && !self.named.iter().any(|one| one.may_be(&key)) => {}
                None => return Err(Mismatch::Unlisted(self)),
            }
        }
        Ok(())
    }

    /// Returns how many of a call's arguments an `allow` takes as they are.
    pub fn fitting(&self, given: Json<'_>, vars: &Vars) -> usize {
        let fits = |key: &str, value| {
            let named = self.named.iter().find(|one| one.name() == key);
            named.is_some_and(|one| one.matcher.fit(value, vars, Effect::Allow) == Fit::Yes)
        };
        given.members().filter(|(key, value)| fits(key, *value)).count()
    }

    /// Checks a call against a `deny`.
    pub fn forbid(&self, given: Json<'_>, vars: &Vars) -> bool {
        self.named.iter().all(|one| match one.name() {
            ANY_STRING => given.members().any(|(_, value)| one.is_among_strings_of(value, vars)),
            name => given.members().any(|(key, value)| match key == name {
                true => one.forbids(value, vars),
                false => one.may_be(&key),
            }),
        })
    }
}

impl Argument {
    fn name(&self) -> &str {
        self.name.get_ref()
    }

    /// Some servers' parsers take `Path` for `path`.
    fn may_be(&self, key: &str) -> bool {
        fold_case(key) == fold_case(self.name())
    }

    fn forbids(&self, value: Json<'_>, vars: &Vars) -> bool {
        match (self.matcher.fit(value, vars, Effect::Deny), value.items()) {
            (Fit::Yes, _) => true,
            (_, Some(mut items)) if self.matcher.is_for_items() => {
                items.any(|item| self.forbids(item, vars))
            }
            (fit, _) => fit != Fit::No,
        }
    }

    fn is_among_strings_of(&self, value: Json<'_>, vars: &Vars) -> bool {
        let fits = |text: &str| self.matcher.fit_text(text, vars, Effect::Deny) == Fit::Yes;
        value.leaves().filter_map(Json::as_str_lossy).any(|text| fits(&text))
    }
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(name) => write!(f, "The policy requires the argument `{name}`."),
            Self::Outside(name) => write!(f, "The policy does not allow this value of `{name}`."),
            Self::Unlisted(Arguments { named, takes_others }) => {
                let names = Vec::from_iter(named.iter().map(Argument::name)).join("`, `");
                match takes_others {
                    true => write!(f, "The policy wants these spelled exactly: `{names}`."),
                    false if names.is_empty() => f.write_str("The policy allows no arguments."),
                    false => write!(f, "The policy allows only these arguments: `{names}`."),
                }
            }
        }
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Others {
    Any,
}

//! What one key of a rule requires of one attribute of a request.

use toml::Spanned;

use super::matching::{Arguments, Context, Mismatch, Pattern};
use super::{Attribute, Diagnostic, Effect, Result, Selector, Table, Vars};
use crate::domain::Uuid;

#[derive(Debug)]
pub struct Condition {
    pub selector: &'static Selector,
    pub test: Test,
    variables: Box<[String]>,
}

#[derive(Debug)]
pub enum Test {
    Uuids(Vec<UuidEntry>),
    /// Each pattern, after its text in the policy.
    Patterns(Vec<(Spanned<String>, Box<dyn Pattern>)>),
    Arguments(Arguments),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UuidEntry {
    Every,
    Exactly(Uuid),
    Variable(String),
}

impl Condition {
    pub(super) fn new(selector: &'static Selector, test: Test) -> Self {
        let variables: Vec<&str> = match &test {
            Test::Uuids(entries) => entries.iter().filter_map(UuidEntry::variable).collect(),
            Test::Patterns(all) => all.iter().flat_map(|(_, one)| one.variables()).collect(),
            Test::Arguments(arguments) => arguments.variables().collect(),
        };
        Self { selector, variables: variables.into_iter().map(str::to_owned).collect(), test }
    }

    pub fn uses_unset(&self, vars: &Vars) -> bool {
        self.variables.iter().any(|name| !vars.contains_key(name))
    }

    /// Returns the UUIDs that it lists, or `None` for every one, which an unset variable may be.
    pub fn uuids(&self, vars: &Vars) -> Option<Vec<Uuid>> {
        let Test::Uuids(entries) = &self.test else { return None };
        let resolve = |entry: &UuidEntry| match entry {
            UuidEntry::Every => None,
            UuidEntry::Exactly(uuid) => Some(*uuid),
            UuidEntry::Variable(name) => vars.get(name)?.parse().ok(),
        };
        entries.iter().map(resolve).collect()
    }

    /// Returns whether one of its entries is `*`.
    pub fn lists_everything(&self) -> bool {
        let is_stars = |text: &str| text.bytes().all(|byte| byte == b'*');
        match &self.test {
            Test::Uuids(entries) => entries.contains(&UuidEntry::Every),
            Test::Patterns(all) => all.iter().any(|(text, _)| is_stars(text.get_ref())),
            Test::Arguments(_) => false,
        }
    }

    /// The error says what is wrong with the arguments, if that is why it does not match.
    pub(super) fn check(
        &self,
        value: Option<&Attribute<'_>>,
        effect: Effect,
        vars: &Vars,
    ) -> Result<(), Option<Mismatch<'_>>> {
        use Attribute::{Any, Arguments as Whole, PartialArguments as Partial, Template, Text};

        let is_deny = effect == Effect::Deny;
        let matches = match (&self.test, value) {
            (_, Some(Any)) => !is_deny || self.lists_everything(),
            (Test::Uuids(_), Some(Attribute::Uuid(given))) => {
                given.zip(self.uuids(vars)).is_none_or(|(given, all)| all.contains(&given))
            }
            (Test::Patterns(all), Some(Text(text))) => {
                all.iter().any(|(_, pattern)| pattern.matches(text, vars))
            }
            (Test::Patterns(all), Some(Template(text))) => {
                all.iter().any(|(_, pattern)| pattern.matches_template(text, vars))
            }
            (Test::Arguments(listed), Some(Whole(given) | Partial(given))) if is_deny => {
                listed.forbid(given.json(), vars)
            }
            (Test::Arguments(wanted), Some(Whole(given))) => {
                return Ok(wanted.take(given.json(), vars)?);
            }
            (Test::Arguments(wanted), Some(Partial(given))) => {
                return Ok(wanted.take_so_far(given.json(), vars)?);
            }
            // The request lacks the attribute, or has it in the wrong form, so we fail closed.
            _ => is_deny,
        };
        matches.then_some(()).ok_or(None)
    }
}

impl UuidEntry {
    pub fn variable(&self) -> Option<&str> {
        if let Self::Variable(name) = self { Some(name) } else { None }
    }

    pub(super) fn parse(
        entry: &Spanned<String>,
        attribute: &str,
        context: Context<'_>,
    ) -> Result<Self> {
        let text = entry.get_ref().as_str();
        if text == "*" {
            return Ok(Self::Every);
        }
        if let Ok(uuid) = text.parse() {
            return Ok(Self::Exactly(uuid));
        }
        let Some(name) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else {
            let message = format!(r#"expected a {attribute}'s UUID, "{{variable}}" or "*""#);
            return Err(Diagnostic::at(entry, message));
        };
        let Some(kind) = context.vars.get(name) else {
            let known = context.vars.keys().map(String::as_str);
            let unknown = Diagnostic::unknown("variable", &Spanned::new(entry.span(), name), known);
            let help = format!(r#"add vars = {{ {name} = "uuid" }} to the role"#);
            return Err(if context.vars.is_empty() { unknown.help(help) } else { unknown });
        };
        kind.holds_uuids().then(|| Self::Variable(name.to_owned())).ok_or_else(|| {
            Diagnostic::at(entry, format!("variable `{name}` cannot hold a {attribute}"))
                .help(r#"give it the type "uuid", or a `one_of` of UUIDs"#)
        })
    }
}

/// Reads a list of strings that is not empty, and parses each.
pub fn read_list<T>(
    list: Table<'_>,
    parse: impl Fn(Spanned<String>) -> Result<T>,
) -> Result<Vec<T>> {
    let list: Spanned<Vec<Spanned<String>>> = list.decode()?;
    if list.get_ref().is_empty() {
        return Err(Diagnostic::never_matches(list.span(), "the list is empty"));
    }
    let mut parsed = Vec::with_capacity(list.get_ref().len());
    for entry in list.into_inner() {
        parsed.push(parse(entry)?);
    }
    Ok(parsed)
}

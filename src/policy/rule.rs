//! One `allow`, `ask` or `deny`, read against its target's schema. One that could never match is an error.

use std::{collections::HashSet, ops::Range, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::condition::{Condition, Test, UuidEntry, read_list};
use super::matching::{ARGUMENT_KEYS, Arguments, Context, Mismatch, Pattern};
use super::{Attribute, Selector, Table, TargetSchema, Vars};
use super::{
    Catalog, Decision, Diagnostic, Effect, Fingerprint, MatchKind, OVERVIEW, Operation, Request,
    Result,
};
use crate::domain::Rate;
use crate::domain::text::{list_with_or, printable};

const COMMON_KEYS: [&str; 3] = ["name", "target", "rate"];

#[derive(Debug)]
pub struct Rule {
    /// Its `name`, or else its place in the role, such as `allow#2`. Unique within the role.
    pub label: String,
    /// It covers its role's name and all that it says, so that its rate outlasts a reload.
    pub fingerprint: Fingerprint,
    pub effect: Effect,
    pub target: Arc<TargetSchema>,
    /// The operations that it covers. Each is tested by the conditions on its own attributes.
    pub operations: Box<[Operation]>,
    pub conditions: Box<[Condition]>,
    pub rate: Option<Rate>,
    /// `--learn` has added it.
    pub is_learned: bool,
}

// The keys that every rule takes. Modules declare the others.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a table")]
#[schemars(rename = "Rule", deny_unknown_fields)]
pub struct RuleSpec {
    /// Shown in explanations, audit lines and metrics.
    #[schemars(with = "Option<String>")]
    name: Option<Spanned<String>>,
    /// The name of a target that the policy switches on.
    #[schemars(with = "String")]
    target: Spanned<String>,
    #[schemars(with = "Option<Rate>")]
    rate: Option<Spanned<Rate>>,
}

impl Rule {
    /// The error says what is wrong with the arguments, if only they do not match.
    pub fn check(&self, request: &Request<'_>, vars: &Vars) -> Result<(), Option<Mismatch<'_>>> {
        let operation = self.operations.iter().find(|one| one.name == request.operation);
        let attributes = operation.ok_or(None)?.attributes;
        let applies = |one: &&Condition| attributes.contains(&one.selector.attribute);
        self.conditions.iter().filter(applies).try_for_each(|condition| {
            condition.check(request.get(condition.selector.attribute), self.effect, vars)
        })
    }

    /// Returns how many of its conditions and arguments the request meets.
    pub fn closeness(&self, request: &Request<'_>, vars: &Vars) -> usize {
        let met = |it: &Condition| match (&it.test, request.get(it.selector.attribute)) {
            (Test::Arguments(wanted), Some(Attribute::Arguments(given))) => {
                wanted.fitting(given.json(), vars)
            }
            (_, value) => it.check(value, self.effect, vars).is_ok().into(),
        };
        self.conditions.iter().map(met).sum()
    }

    pub fn condition(&self, attribute: &str) -> Option<&Condition> {
        self.conditions.iter().find(|one| one.selector.attribute == attribute)
    }

    /// Returns the patterns that it lists for the attribute, each after its text in the policy.
    pub fn patterns(&self, attribute: &str) -> &[(Spanned<String>, Box<dyn Pattern>)] {
        match self.condition(attribute).map(|one| &one.test) {
            Some(Test::Patterns(patterns)) => patterns,
            _ => &[],
        }
    }

    pub fn arguments(&self) -> Option<&Arguments> {
        self.conditions.iter().find_map(|one| match &one.test {
            Test::Arguments(arguments) => Some(arguments),
            _ => None,
        })
    }

    /// `labels` holds the names of the role's earlier rules.
    pub(super) fn read(
        table: Table<'_>,
        (role, list, position): (&str, Decision, usize),
        context: Context<'_>,
        labels: &mut HashSet<String>,
        catalog: &Catalog,
    ) -> Result<Self> {
        let (span, effect) = (table.span(), context.effect);
        let fingerprint = Fingerprint::of(role, table.value.get_ref());
        let declared = catalog.selectors.iter().flat_map(|selector| keys_of(selector)).copied();
        table.check_keys(COMMON_KEYS.into_iter().chain(declared.clone()))?;
        let spec: RuleSpec = table.part(&COMMON_KEYS).decode()?;
        let target = find_target(&spec.target, catalog)?;

        let (mut named, mut conditions, mut places) = (None, Vec::new(), Vec::new());
        for selector in target.selectors {
            let given = keys_of(selector).iter().find_map(|key| table.get(key));
            let Some(value) = given else { continue };
            places.push((selector, value.span()));
            let test = match selector.kind {
                MatchKind::Operations => {
                    named = Some(read_list(value, |name| find_operation(&name, &target))?);
                    continue;
                }
                MatchKind::Uuids => Test::Uuids(read_list(value, |entry| {
                    UuidEntry::parse(&entry, selector.attribute, context)
                })?),
                MatchKind::Patterns(syntax) => Test::Patterns(read_list(value, |entry| {
                    syntax.parse(&entry, context).map(|pattern| (entry, pattern))
                })?),
                MatchKind::Arguments => Test::Arguments(Arguments::read(&table, context)?),
            };
            conditions.push(Condition::new(selector, test));
        }
        let own = || target.selectors.iter().flat_map(keys_of);
        let mut foreign = declared.filter(|key| own().all(|own| own != key));
        if let Some((key, value)) = foreign.find_map(|key| Some((key, table.get(key)?))) {
            let error = value.error(format!("the target `{}` has no {key}", target.name));
            let keys = list_with_or(own().map(|key| format!("`{key}`")));
            return Err(error.help(format!("its rules take {keys}")));
        }
        let keyed =
            target.keyed.filter(|_| conditions.iter().any(|it| target.is_keyed_by(it.selector)));
        let mut operations = match (effect, named) {
            (_, None) if keyed.is_some() => Vec::new(),
            (Effect::Allow, named) => {
                allowed_operations(&target, named, &conditions, span.clone())?
            }
            (Effect::Deny, named) => {
                named.unwrap_or_else(|| denied_operations(&target, &conditions))
            }
        };
        let is_given =
            |selector: &Selector| conditions.iter().any(|it| it.selector.key == selector.key);
        let mut needed = target.selectors.iter().filter(|it| it.required && target.is_keyed_by(it));
        if let Some(missing) =
            needed.find(|it| keyed.is_some() && effect == Effect::Allow && !is_given(it))
        {
            return Err(lacks(vec![missing], span));
        }
        operations.extend(keyed);
        for (selector, place) in &places {
            // An operation with no attribute is not narrowed by any key, and is not spoilt by one.
            let has_it = |one: &Operation| {
                one.attributes.contains(&selector.attribute) || one.attributes.is_empty()
            };
            if !matches!(selector.kind, MatchKind::Operations) && !operations.iter().any(has_it) {
                return Err(Diagnostic::new(Some(place.clone()), selector.misplaced));
            }
        }
        if let (Some(rate), Effect::Deny) = (&spec.rate, effect) {
            return Err(Diagnostic::at(rate, "a `deny` has no rate").help("put it on an `allow`"));
        }
        let label = match spec.name {
            Some(name) => read_label(name, labels)?,
            None => format!("{}#{position}", list.as_str()),
        };
        if effect == Effect::Allow || places.is_empty() && !context.asks {
            operations.push(Operation { name: OVERVIEW, attributes: &[] });
        }
        let rate = spec.rate.map(Spanned::into_inner);
        let (operations, conditions) = (operations.into(), conditions.into());
        Ok(Self {
            label,
            fingerprint,
            effect,
            target,
            operations,
            conditions,
            rate,
            is_learned: false,
        })
    }
}

fn keys_of(selector: &Selector) -> &[&'static str] {
    match selector.kind {
        MatchKind::Arguments => &ARGUMENT_KEYS,
        _ => std::slice::from_ref(&selector.key),
    }
}

/// An `allow` covers the operations that it names, or else those whose required keys it has.
fn allowed_operations(
    target: &TargetSchema,
    named: Option<Vec<Operation>>,
    conditions: &[Condition],
    span: Range<usize>,
) -> Result<Vec<Operation>> {
    let lacks = |missing| lacks(missing, span.clone());
    let is_missing = |selector: &&Selector| {
        selector.required && conditions.iter().all(|one| one.selector.key != selector.key)
    };
    let missing = |operation: &Operation| target.selectors_of(operation).find(is_missing);
    match (named, target.operations_selector()) {
        (None, Some(selector)) => Err(lacks(vec![selector])),
        (Some(named), _) => {
            named.iter().find_map(missing).map_or(Ok(named), |s| Err(lacks(vec![s])))
        }
        (None, None) => {
            let covered = target.operations.iter().filter(|one| missing(one).is_none());
            let covered: Vec<Operation> = covered.copied().collect();
            // The hint is for the operation that the rule has begun to describe, if there is one.
            let is_begun = |one: &&Operation| {
                let is_listed = |it: &&Condition| !matches!(it.test, Test::Arguments(_));
                conditions
                    .iter()
                    .filter(is_listed)
                    .any(|it| one.attributes.contains(&it.selector.attribute))
            };
            let all_missing = || match target.operations.iter().find(is_begun).and_then(missing) {
                Some(selector) => vec![selector],
                None => target.selectors.iter().filter(is_missing).collect(),
            };
            if covered.is_empty() { Err(lacks(all_missing())) } else { Ok(covered) }
        }
    }
}

fn lacks(missing: Vec<&Selector>, span: Range<usize>) -> Diagnostic {
    let keys = list_with_or(missing.iter().map(|selector| format!("`{}`", selector.key)));
    let example = missing.first().map(|one| format!("add {} = {}", one.key, one.example));
    Diagnostic::never_matches(span, &format!("an `allow` needs {keys}"))
        .help(example.unwrap_or_default())
}

/// A `deny` that names no operation covers those that its lists are about, or else those that its
/// arguments are about, or else all.
fn denied_operations(target: &TargetSchema, conditions: &[Condition]) -> Vec<Operation> {
    let is_list = |one: &&Condition| !matches!(one.test, Test::Arguments(_));
    let has_lists = conditions.iter().any(|one| is_list(&one));
    let is_covered = |operation: &&Operation| {
        let mut deciding = conditions.iter().filter(|one| is_list(one) || !has_lists);
        conditions.is_empty()
            || deciding.any(|one| operation.attributes.contains(&one.selector.attribute))
    };
    target.operations.iter().chain(&target.keyed).filter(is_covered).copied().collect()
}

fn find_target(name: &Spanned<String>, catalog: &Catalog) -> Result<Arc<TargetSchema>> {
    let given = name.get_ref().as_str();
    catalog.target(given).cloned().ok_or_else(|| {
        let unknown = Diagnostic::unknown("target", name, catalog.target_names());
        let help = format!("add a [{given}] table to switch it on");
        if catalog.tables.contains(&given) { unknown.help(help) } else { unknown }
    })
}

fn find_operation(name: &Spanned<String>, target: &TargetSchema) -> Result<Operation> {
    target.operations.iter().find(|one| one.name == name.get_ref()).copied().ok_or_else(|| {
        let what = target.operations_selector().map_or("", |selector| selector.attribute);
        let unknown = Diagnostic::unknown(what, name, target.operations.iter().map(|one| one.name));
        let help = format!("name built-in {what}s exactly, so that no upgrade widens the rule");
        if name.get_ref().contains('*') { unknown.help(help) } else { unknown }
    })
}

fn read_label(name: Spanned<String>, taken: &mut HashSet<String>) -> Result<String> {
    let text = name.get_ref();
    if !(1..=64).contains(&text.len()) || text.contains('#') || printable(text) != *text {
        return Err(Diagnostic::at(&name, "a rule's name is 1 to 64 bytes of plain text, no `#`"));
    }
    if !taken.insert(text.clone()) {
        return Err(Diagnostic::at(&name, "another rule of this role has the same name"));
    }
    Ok(name.into_inner())
}

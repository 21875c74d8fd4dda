//! A request put to the policy without being made: `[[tests]]`, and `explain`.

use std::{borrow::Cow, collections::BTreeMap, ops::Range, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::document::Document;
use super::values::Text;
use super::{Attribute, Catalog, Decision, Diagnostic, Diagnostics, MatchKind, Operation, Request};
use super::{Role, Roles, Selector, Table, TargetSchema, Vars};
use crate::domain::text::{list_with_or, printable, suggest};
use crate::protocol::{Json, JsonBuf};

/// A request as an operator writes it.
#[derive(Debug, Default)]
pub struct Question {
    pub target: String,
    /// Values, by the name of their attribute.
    pub attributes: BTreeMap<&'static str, String>,
    /// A call's arguments. For a target whose rules have no `args`, they may hold attributes.
    pub args: Option<JsonBuf>,
}

impl Question {
    /// An attribute that was left out stands for any value.
    pub fn to_request(&self, catalog: &Catalog) -> Result<Request<'static>, String> {
        let Self { target: name, attributes, args } = self;
        let target = catalog.target(name).ok_or_else(|| {
            let help = suggest(name, catalog.target_names());
            format!("unknown target `{}`; {help}", printable(name))
        })?;
        let is_foreign = |given: &&&str| target.selectors.iter().all(|s| s.attribute != **given);
        if let Some(attribute) = attributes.keys().find(is_foreign) {
            return Err(format!("`{name}` has no {attribute}s"));
        }
        let operation = self.operation(target)?;
        let is_for_args = |selector: &Selector| matches!(selector.kind, MatchKind::Arguments);
        let has_args = target.selectors.iter().any(is_for_args);
        if has_args && args.is_some() && !target.selectors_of(operation).any(is_for_args) {
            return Err(format!("a {} takes no args", operation.name));
        }
        let (mut request, mut others) = (target.open_request(operation).into_owned(), Vec::new());
        for Selector { attribute, kind, .. } in target.selectors_of(operation) {
            let in_args =
                args.as_ref().filter(|_| !has_args).and_then(|all| all.json().get(attribute));
            let in_args = in_args.map(|value| value.as_str().unwrap_or_default());
            let value = match (
                kind,
                attributes.get(attribute).map(String::as_str).or(in_args.as_deref()),
            ) {
                (MatchKind::Arguments, _) => Attribute::Arguments(Cow::Owned(
                    args.clone().unwrap_or(Json::EMPTY_OBJECT.into()),
                )),
                (MatchKind::Uuids, text) => {
                    let uuid = text.map(str::parse).transpose();
                    Attribute::Uuid(uuid.map_err(|_| format!("`{attribute}` must be a UUID"))?)
                }
                (MatchKind::Patterns(syntax), Some(text)) => {
                    let text = syntax.normalize(text)?;
                    others.extend(syntax.other_reading(&text).map(|other| (*attribute, other)));
                    Attribute::Text(text.into())
                }
                (MatchKind::Patterns(syntax), None) if let Some(text) = syntax.when_absent() => {
                    text.into()
                }
                _ => continue,
            };
            request = request.with(attribute, value);
        }
        let reread = |(name, text)| request.clone().with(name, Attribute::Text(Cow::Owned(text)));
        request.also = others.into_iter().map(reread).collect();
        Ok(request)
    }

    /// Finds the operation by its name, or else by its first attribute.
    fn operation<'t>(&self, target: &'t TargetSchema) -> Result<&'t Operation, String> {
        let names = || target.operations.iter().map(|one| one.name);
        let is_named = |one: &&Operation| {
            one.attributes.first().is_some_and(|a| self.attributes.contains_key(a))
        };
        if let Some(keyed) = target.keyed.as_ref().filter(is_named) {
            return Ok(keyed);
        }
        if let Some(Selector { attribute, .. }) = target.operations_selector() {
            let name = self.attributes.get(attribute).map_or("", String::as_str);
            let unknown =
                || format!("name a {attribute} of this target; {}", suggest(name, names()));
            return target.operations.iter().find(|one| one.name == name).ok_or_else(unknown);
        }
        let is_meant = |one: &&Operation| is_named(one) || target.operations.len() == 1;
        match target.operations.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => Err(format!("name one {}", list_with_or(names().map(str::to_owned)))),
        }
    }
}

/// One of the policy's `[[tests]]`.
#[derive(Debug)]
pub struct PolicyTest {
    pub span: Range<usize>,
    pub name: Option<String>,
    pub role: Arc<Role>,
    pub vars: Vars,
    pub request: Request<'static>,
    pub expect: Decision,
}

// The keys that every test takes. Each attribute that a module declares is one more.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a table")]
#[schemars(rename = "Test", deny_unknown_fields)]
pub struct TestSpec {
    name: Option<String>,
    #[schemars(with = "Option<String>")]
    role: Option<Spanned<String>>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Text>")]
    vars: BTreeMap<Spanned<String>, Text>,
    target: String,
    args: Option<serde_json::Map<String, Value>>,
    expect: Decision,
}

impl PolicyTest {
    pub(super) fn read_all<'s>(
        table: Option<Table<'s>>,
        document: &Document<'s>,
        roles: &Roles,
        catalog: &Catalog,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Self> {
        let items = table.map_or(Ok(Vec::new()), |it| it.into_list("expected a list of tests"));
        let items = diagnostics.ok(items.map_err(|it| it.help("double the brackets: [[tests]]")));
        let read = |item| {
            diagnostics.ok(document.fill(item).and_then(|it| Self::read(it, roles, catalog)))?
        };
        items
            .into_iter()
            .flatten()
            .take_while(|_| !document.budget.is_exceeded())
            .filter_map(read)
            .collect()
    }

    /// Returns `None` if its role has an error of its own.
    fn read(
        table: Table<'_>,
        roles: &Roles,
        catalog: &Catalog,
    ) -> Result<Option<Self>, Diagnostic> {
        let declared = catalog.selectors.iter().filter(|s| !matches!(s.kind, MatchKind::Arguments));
        let declared = declared.map(|selector| selector.attribute);
        let common = ["name", "role", "vars", "target", "args", "expect"];
        table.check_keys(common.into_iter().chain(declared.clone()))?;
        let given = declared.filter_map(|key| Some(table.get(key)?.decode().map(|v| (key, v))));
        let (span, attributes) = (table.span(), given.collect::<Result<_, _>>()?);
        let TestSpec { name, role, vars, target, args, expect } = table.decode()?;

        let named = role.as_ref().map(|role| role.get_ref().as_str());
        if roles.is_unreadable(named) {
            return Ok(None);
        }
        let place = role.as_ref().map_or(span.clone(), Spanned::span);
        let role = roles.select(named).map_err(|why| Diagnostic::new(Some(place), why))?;
        let (role, vars) = (Arc::clone(role), role.bind_all(vars)?);
        let args = args.map(|args| Value::Object(args).into());
        let request = Question { target, attributes, args }.to_request(catalog);
        let request = request.map_err(|why| Diagnostic::new(Some(span.clone()), why))?;
        Ok(Some(Self { span, name, role, vars, request, expect }))
    }
}

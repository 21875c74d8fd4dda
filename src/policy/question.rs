//! A request put to the policy without being made: `[[tests]]`, and `explain`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::values::Text;
use super::{
    BuiltinTools, Callable, Catalog, Diagnostic, Diagnostics, Effect, NO_TOOL, Offer, Role, Roles,
    Table, Vars,
};
use crate::domain::text::{printable, suggest};
use crate::domain::{ChannelId, Slug};
use crate::protocol::{Json, Object};

#[derive(Debug)]
pub struct Question {
    pub role: Arc<Role>,
    pub vars: Vars,
    pub target: String,
    pub about: About,
}

#[derive(Debug)]
pub enum About {
    Builtin(&'static str, Option<ChannelId>),
    Memory(&'static str, Option<Slug>),
    Call(Callable, String, Object),
    Resource(String),
}

/// As an operator writes it.
#[derive(Debug, Default)]
pub struct Wording {
    pub target: String,
    pub tool: Option<String>,
    pub prompt: Option<String>,
    pub resource: Option<String>,
    pub args: Option<Object>,
}

impl Question {
    pub fn new(
        role: Arc<Role>,
        vars: Vars,
        asked: Wording,
        catalog: &Catalog,
    ) -> Result<Self, String> {
        let Wording { target, tool, prompt, resource, args } = asked;
        let Some(known) = catalog.targets.iter().find(|known| known.name == target) else {
            let help = suggest(&target, catalog.targets.iter().map(|known| known.name.as_str()));
            return Err(format!("unknown target `{}`; {help}", printable(&target)));
        };
        let call = |kind, name| About::Call(kind, name, args.clone().unwrap_or_default());
        let about = match (&known.offer, tool, prompt, resource) {
            (Offer::Builtin(tools), tool, None, None) => match builtin_tool(tools, tool)? {
                tool if tools.by_slug.contains(&tool) => {
                    About::Memory(tool, slug_in(args.as_ref())?)
                }
                tool => About::Builtin(tool, channel_in(args.as_ref())?),
            },
            (Offer::Builtin(_), ..) => {
                return Err(format!("`{target}` has no prompts or resources"));
            }
            (Offer::Server(_), Some(name), None, None) => call(Callable::Tool, name),
            (Offer::Server(_), None, Some(name), None) => call(Callable::Prompt, name),
            (Offer::Server(_), None, None, Some(uri)) if args.is_none() => About::Resource(uri),
            (Offer::Server(_), None, None, Some(_)) => {
                return Err("a resource takes no args".into());
            }
            (Offer::Server(_), ..) => return Err("name one tool, prompt or resource".into()),
        };
        Ok(Self { role, vars, target, about })
    }
}

fn builtin_tool(tools: &BuiltinTools, named: Option<String>) -> Result<&'static str, String> {
    let named = named.as_deref().unwrap_or(NO_TOOL);
    let found = tools.all().find(|tool| *tool == named);
    found
        .or((tools.is_empty() && named == NO_TOOL).then_some(NO_TOOL))
        .ok_or_else(|| format!("name a tool of this target; {}", suggest(named, tools.all())))
}

fn channel_in(args: Option<&Object>) -> Result<Option<ChannelId>, &'static str> {
    let read = |given: &Json| given.as_str().and_then(|text| text.parse().ok());
    let given = args.and_then(|args| args.get("channel"));
    given.map(|given| read(given).ok_or("`channel` must be a UUID")).transpose()
}

fn slug_in(args: Option<&Object>) -> Result<Option<Slug>, &'static str> {
    let given = args.and_then(|args| args.get("slug"));
    given.map(|given| given.as_str().unwrap_or_default().parse()).transpose()
}

/// One of the policy's `[[tests]]`.
#[derive(Debug)]
pub struct Test {
    pub span: Range<usize>,
    pub name: Option<String>,
    pub question: Question,
    pub expect: Effect,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Test")]
pub(super) struct TestSpec {
    name: Option<String>,
    #[schemars(with = "Option<String>")]
    role: Option<Spanned<String>>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Text>")]
    vars: BTreeMap<Spanned<String>, Text>,
    target: String,
    tool: Option<String>,
    prompt: Option<String>,
    resource: Option<String>,
    args: Option<serde_json::Map<String, Value>>,
    expect: Effect,
}

impl Test {
    pub(super) fn read_all(
        table: Option<Table<'_>>,
        roles: &Roles,
        catalog: &Catalog,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Self> {
        let Some(table) = table else { return Vec::new() };
        let not_a_list = Diagnostic::new(Some(table.span()), "expected a list of tests")
            .help("double the brackets: [[tests]]");
        let items = diagnostics.ok(table.into_items().ok_or(not_a_list)).unwrap_or_default();
        items
            .into_iter()
            .filter_map(|item| diagnostics.ok(Self::read(item, roles, catalog))?)
            .collect()
    }

    /// Nothing if its role has an error of its own.
    fn read(
        table: Table<'_>,
        roles: &Roles,
        catalog: &Catalog,
    ) -> Result<Option<Self>, Diagnostic> {
        let span = table.span();
        let TestSpec { name, role, vars: given, target, tool, prompt, resource, args, expect } =
            table.decode()?;
        let named = role.as_ref().map(|role| role.get_ref().as_str());
        if roles.is_unreadable(named) {
            return Ok(None);
        }
        let place = role.as_ref().map_or(span.clone(), Spanned::span);
        let role = roles.select(named).map_err(|why| Diagnostic::new(Some(place), why))?;
        let vars = role.bind_all(given)?;
        let args = args.map(|args| args.into_iter().map(|(name, v)| (name, v.into())).collect());
        let asked = Wording { target, tool, prompt, resource, args };
        let question = Question::new(Arc::clone(role), vars, asked, catalog)
            .map_err(|why| Diagnostic::new(Some(span.clone()), why))?;
        Ok(Some(Self { span, name, question, expect }))
    }
}

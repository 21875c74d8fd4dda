//! One `allow` or `deny`. A rule that could never match is an error.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use super::matching::{ArgumentsSpec, Context, Others, UriPattern};
use super::schema::Arguments;
use super::{
    BuiltinRule, BuiltinTools, Ceiling, ChannelPattern, Diagnostic, Fingerprint, NO_TOOL,
    NamePattern, Role, ServerRule, SlugPattern, Table,
};
use crate::domain::Rate;
use crate::domain::text::printable;

/// What a module offers, and so what rules may name.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub offer: Offer,
}

#[derive(Clone, Debug)]
pub enum Offer {
    Builtin(BuiltinTools),
    /// Whatever an MCP server has, up to the ceiling.
    Server(Option<Arc<dyn Ceiling>>),
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub targets: Vec<Target>,
    /// The tables that switch a module on, whether or not the policy has them.
    pub module_tables: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Allow,
    Deny,
}

impl Effect {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }
}

#[derive(Debug)]
pub struct Rule {
    /// Its `name`, or else its place in the role, such as `allow#2`. Unique within the role.
    pub label: String,
    /// Of its role's name and all that it says, so that its rate outlasts a reload.
    pub fingerprint: Fingerprint,
    pub effect: Effect,
    pub target: String,
    pub coverage: Coverage,
    pub rate: Option<Rate>,
}

#[derive(Debug)]
pub enum Coverage {
    Builtin(BuiltinRule),
    Server(ServerRule),
}

type List = Option<Spanned<Vec<Spanned<String>>>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Rule")]
pub(super) struct RuleSpec {
    /// Shown in explanations, audit lines and metrics.
    #[schemars(with = "Option<String>")]
    name: Option<Spanned<String>>,
    /// "buzz", "activity", or a server's name.
    #[schemars(with = "String")]
    target: Spanned<String>,
    /// Exact names, or for a server, globs.
    #[schemars(with = "Option<Vec<String>>")]
    tools: List,
    /// UUIDs, "{variable}", or "*".
    #[schemars(with = "Option<Vec<String>>")]
    channels: List,
    /// Globs, for the memory tools.
    #[schemars(with = "Option<Vec<String>>")]
    slugs: List,
    /// URI templates.
    #[schemars(with = "Option<Vec<String>>")]
    resources: List,
    #[schemars(with = "Option<Vec<String>>")]
    prompts: List,
    #[schemars(with = "Option<Rate>")]
    rate: Option<Spanned<Rate>>,
    // Read on their own. Named here so that a misspelling gets its suggestion.
    #[serde(rename = "args")]
    #[schemars(with = "Option<Arguments>")]
    _args: Option<IgnoredAny>,
    #[serde(rename = "optional_args")]
    #[schemars(with = "Option<Arguments>")]
    _optional_args: Option<IgnoredAny>,
    #[serde(rename = "other_args")]
    #[schemars(with = "Option<Others>")]
    _other_args: Option<IgnoredAny>,
}

impl Rule {
    pub fn builtin_tools(&self) -> Vec<&'static str> {
        match &self.coverage {
            Coverage::Builtin(rule) => rule.tools.all().collect(),
            Coverage::Server(_) => Vec::new(),
        }
    }

    pub(super) fn caution(&self) -> Option<Diagnostic> {
        match &self.coverage {
            Coverage::Server(rule) => rule.caution(self.effect),
            Coverage::Builtin(_) => None,
        }
    }

    pub(super) fn read(
        mut table: Table<'_>,
        effect: Effect,
        position: usize,
        role: &Role,
        labels: &mut HashSet<String>,
        catalog: &Catalog,
    ) -> Result<Self, Diagnostic> {
        let (span, fingerprint) =
            (table.span(), Fingerprint::of(&role.name, table.value.get_ref()));
        let [required, optional, others] =
            ["args", "optional_args", "other_args"].map(|key| table.take(key));
        let arguments = ArgumentsSpec { required, optional, others };
        let spec: RuleSpec = table.decode()?;
        let target = find_target(&spec.target, catalog)?;
        let draft = Draft { spec: &spec, span, effect, role };
        let coverage = match &target.offer {
            Offer::Builtin(tools) => Coverage::Builtin(draft.for_builtin(tools, &arguments)?),
            Offer::Server(ceiling) => {
                Coverage::Server(draft.for_server(arguments, ceiling.clone())?)
            }
        };
        if let (Some(rate), Effect::Deny) = (&spec.rate, effect) {
            return Err(Diagnostic::at(rate, "a `deny` has no rate").help("put it on an `allow`"));
        }
        let label = match spec.name {
            Some(name) => read_label(name, labels)?,
            None => format!("{}#{position}", effect.as_str()),
        };
        let rate = spec.rate.map(Spanned::into_inner);
        Ok(Self { label, fingerprint, effect, target: target.name.clone(), coverage, rate })
    }
}

struct Draft<'a> {
    spec: &'a RuleSpec,
    span: Range<usize>,
    effect: Effect,
    role: &'a Role,
}

impl Draft<'_> {
    fn lacks(&self, keys: &str, example: &str) -> Diagnostic {
        let message = format!("this rule can never match: an `allow` needs {keys}");
        Diagnostic::new(Some(self.span.clone()), message).help(format!("add {example}"))
    }

    fn for_builtin(
        &self,
        offered: &BuiltinTools,
        arguments: &ArgumentsSpec<'_>,
    ) -> Result<BuiltinRule, Diagnostic> {
        let (Self { spec, effect, role, .. }, target) = (self, self.spec.target.get_ref());
        let listed = spec.resources.as_ref().or(spec.prompts.as_ref()).map(Spanned::span);
        if let Some(span) = listed.or_else(|| arguments.span()) {
            let message = format!("this key is for servers, and `{target}` is built in");
            return Err(Diagnostic::new(Some(span), message));
        }
        if let (Some(tools), true) = (&spec.tools, offered.is_empty()) {
            let message = format!("the target `{target}` has no tools");
            return Err(Diagnostic::at(tools, message).help("leave `tools` out"));
        }
        let tools = self.builtin_tools(offered)?;
        if let (Some(channels), true) = (&spec.channels, tools.by_channel.is_empty()) {
            return Err(Diagnostic::at(channels, "memory has no channels").help("use `slugs`"));
        }
        if let (Some(slugs), true) = (&spec.slugs, tools.by_slug.is_empty()) {
            return Err(Diagnostic::at(
                slugs,
                "`slugs` is for memory tools, and this rule has none",
            ));
        }
        let channels = match read_list(&spec.channels, |one| ChannelPattern::parse(one, role))? {
            Some(channels) => channels,
            None if *effect == Effect::Deny || tools.by_channel.is_empty() => {
                vec![ChannelPattern::Every]
            }
            None => {
                let example = r#"channels = ["UUID"], ["{variable}"] or ["*"]"#;
                return Err(self.lacks("`channels`", example));
            }
        };
        let slugs = read_list(&spec.slugs, SlugPattern::parse)?;
        Ok(BuiltinRule { tools, channels, slugs: slugs.unwrap_or(vec![SlugPattern::every()]) })
    }

    fn builtin_tools(&self, offered: &BuiltinTools) -> Result<BuiltinTools, Diagnostic> {
        let (spec, mut tools) = (self.spec, offered.clone());
        match (read_list(&spec.tools, |tool| offered.find(tool))?, &spec.channels, &spec.slugs) {
            (Some(listed), ..) => {
                tools.by_channel.retain(|tool| listed.contains(tool));
                tools.by_slug.retain(|tool| listed.contains(tool));
            }
            _ if offered.is_empty() => tools.by_channel.push(NO_TOOL),
            _ if self.effect == Effect::Allow => {
                let example: Vec<_> = offered.all().take(2).collect();
                return Err(self.lacks("`tools`", &format!("a list such as tools = {example:?}")));
            }
            // A `deny` of some channels spares the memory, and one of some slugs the channels.
            (None, Some(_), None) => tools.by_slug.clear(),
            (None, None, Some(_)) => tools.by_channel.clear(),
            (None, ..) => {}
        }
        Ok(tools)
    }

    fn for_server(
        &self,
        arguments: ArgumentsSpec<'_>,
        ceiling: Option<Arc<dyn Ceiling>>,
    ) -> Result<ServerRule, Diagnostic> {
        let (spec, effect) = (self.spec, self.effect);
        if let Some(list) = spec.channels.as_ref().or(spec.slugs.as_ref()) {
            return Err(Diagnostic::at(list, "a server has no channels or slugs")
                .help(r#"bind an argument instead: args = { NAME = "{variable}" }"#));
        }
        let context = Context { effect, vars: &self.role.vars };
        let names = |list| read_list(list, |name| NamePattern::parse(name, effect));
        let (tools, prompts) = (names(&spec.tools)?, names(&spec.prompts)?);
        let resources = read_list(&spec.resources, |uri| UriPattern::parse(uri, context))?;
        if let (Some(span), None, None, Some(_)) = (arguments.span(), &tools, &prompts, &resources)
        {
            return Err(Diagnostic::new(Some(span), "a resource has no arguments")
                .help("list the `tools` or `prompts` that these are for"));
        }
        let rule = ServerRule::new(
            tools.unwrap_or_default(),
            prompts.unwrap_or_default(),
            resources.unwrap_or_default(),
            arguments.read(context)?,
            ceiling,
        );
        match effect == Effect::Allow && rule.lists_nothing() {
            true => Err(self.lacks("`tools`, `resources` or `prompts`", r#"tools = ["NAME"]"#)),
            false => Ok(rule),
        }
    }
}

fn find_target<'c>(name: &Spanned<String>, catalog: &'c Catalog) -> Result<&'c Target, Diagnostic> {
    let given = name.get_ref().as_str();
    catalog.targets.iter().find(|target| target.name == given).ok_or_else(|| {
        let known = catalog.targets.iter().map(|target| target.name.as_str());
        let unknown = Diagnostic::unknown("target", name, known);
        match catalog.module_tables.contains(&given) {
            true => unknown.help(format!("add a [{given}] table to switch it on")),
            false => unknown,
        }
    })
}

fn read_list<T>(
    list: &List,
    read: impl Fn(&Spanned<String>) -> Result<T, Diagnostic>,
) -> Result<Option<Vec<T>>, Diagnostic> {
    let Some(list) = list else { return Ok(None) };
    if list.get_ref().is_empty() {
        return Err(Diagnostic::at(list, "this rule can never match: the list is empty"));
    }
    list.get_ref().iter().map(read).collect::<Result<_, _>>().map(Some)
}

fn read_label(name: Spanned<String>, taken: &mut HashSet<String>) -> Result<String, Diagnostic> {
    let text = name.get_ref();
    if !(1..=64).contains(&text.len()) || text.contains('#') || printable(text) != *text {
        return Err(Diagnostic::at(&name, "a rule's name is 1 to 64 bytes of plain text, no `#`"));
    }
    if !taken.insert(text.clone()) {
        return Err(Diagnostic::at(&name, "another rule of this role has the same name"));
    }
    Ok(name.into_inner())
}

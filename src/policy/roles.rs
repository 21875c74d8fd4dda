//! `[roles.*]`: named lists of rules.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use toml::Spanned;

use super::document::Document;
use super::matching::{Arguments, Context};
use super::rule::{Rule, RuleSpec};
use super::rule_index::RuleIndex;
use super::values::{Text, Ttl, check_name};
use super::{Catalog, Diagnostic, Diagnostics, Effect, OVERVIEW, Request, Table, VarType, Vars};
use super::{Decision, Fingerprint, asks, budget, learning};
use crate::domain::Period;
use crate::domain::text::{printable, suggest};

/// Each is compared with all the other rules.
const MAX_ASKS: usize = 256;
const DEFAULT_TTL: Period = Period::seconds(60 * 60);
const CENTURY: Period = Period::seconds(100 * 365 * 24 * 60 * 60);

#[derive(Debug)]
pub struct Role {
    pub name: String,
    ttl: Ttl,
    pub vars: BTreeMap<String, VarType>,
    /// Its `allow`s, and then its `deny`s.
    pub rules: Vec<Rule>,
    index: RuleIndex,
    /// They are kept apart, since they neither grant nor refuse.
    pub asks: Vec<Rule>,
    ask_index: RuleIndex,
    /// It changes with any of its rules.
    pub fingerprint: Fingerprint,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Role")]
pub struct RoleSpec {
    /// How long a token lasts. With "process", as long as the command that starts the agent does.
    ttl: Option<Ttl>,
    /// Each variable's type.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, VarType>")]
    vars: BTreeMap<Spanned<String>, VarType>,
    // Read one by one. Named here so that a misspelling gets its suggestion.
    #[serde(rename = "allow")]
    #[schemars(with = "Option<Vec<RuleSpec>>")]
    _allow: Option<IgnoredAny>,
    #[serde(rename = "deny")]
    #[schemars(with = "Option<Vec<RuleSpec>>")]
    _deny: Option<IgnoredAny>,
    #[serde(rename = "ask")]
    #[schemars(with = "Option<Vec<RuleSpec>>")]
    _ask: Option<IgnoredAny>,
}

impl Role {
    fn read<'s>(
        name: &Spanned<String>,
        mut table: Table<'s>,
        document: &Document<'s>,
        catalog: &Catalog,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let budget = Some(&document.budget).filter(|budget| !budget.is_exceeded())?;
        diagnostics.ok(check_name(name))?;
        let lists = [Decision::Allow, Decision::Deny, Decision::Ask]
            .map(|it| (it, table.take(it.as_str())));
        diagnostics.ok(budget.spend(budget::to_keep(table.value.get_ref()), name.span()))?;
        let spec: RoleSpec = diagnostics.ok(table.decode())?;
        diagnostics.ok(spec.vars.keys().try_for_each(check_name))?;
        let vars = spec.vars.into_iter().map(|(name, kind)| (name.into_inner(), kind)).collect();
        let (name, mut rules, mut labels) = (name.get_ref().clone(), Vec::new(), HashSet::new());
        let (mut asks, mut is_whole) = (Vec::new(), true);
        for (kind, list) in lists {
            // They come after the role's own `allow`s, so that those get the credit where they match.
            if kind == Decision::Deny && catalog.learns {
                rules.extend(
                    catalog.targets.iter().filter(|it| it.is_learnable).map(learning::rule_for),
                );
            }
            let Some(list) = list else { continue };
            let help = format!("double the brackets: [[roles.{name}.{}]]", kind.as_str());
            let items = list.into_list("expected a list of rules").map_err(|it| it.help(help));
            let effect = if kind == Decision::Allow { Effect::Allow } else { Effect::Deny };
            let context = Context { effect, asks: kind == Decision::Ask, vars: &vars, budget };
            let items = diagnostics.or_default(items);
            if context.asks && items.len() > MAX_ASKS {
                diagnostics.push(Diagnostic::new(
                    None,
                    format!("role `{name}` has over {MAX_ASKS} `ask` rules"),
                ));
                continue;
            }
            rules.reserve_exact(items.len());
            for (position, item) in (1..).zip(items).take_while(|_| !budget.is_exceeded()) {
                let span = item.span();
                let read =
                    |item| Rule::read(item, (&name, kind, position), context, &mut labels, catalog);
                let rule = document.fill(item).and_then(read).map_err(|mut error| {
                    if context.asks {
                        error.message = error
                            .message
                            .replace("a `deny`", "an `ask`")
                            .replace("`deny`", "`ask`");
                    }
                    error
                });
                is_whole &= rule.is_ok();
                let Some(rule) = diagnostics.ok(rule) else { continue };
                diagnostics.extend(rule.arguments().and_then(Arguments::caution));
                if context.asks {
                    let why = asks::why_never(&rule, &rules).filter(|_| is_whole);
                    diagnostics.extend(why.map(|why| Diagnostic::never_matches(span, why)));
                    asks.push(rule);
                } else {
                    rules.push(rule);
                }
            }
        }
        Some(Self::new(name, (spec.ttl.unwrap_or(Ttl::Fixed(DEFAULT_TTL)), vars), rules, asks))
    }

    fn new(
        name: String,
        (ttl, vars): (Ttl, BTreeMap<String, VarType>),
        rules: Vec<Rule>,
        asks: Vec<Rule>,
    ) -> Self {
        let (index, ask_index) = (RuleIndex::of(&rules), RuleIndex::of(&asks));
        let kind = |rule: &Rule| if rule.effect == Effect::Allow { "allow" } else { "deny" };
        let all = rules.iter().map(|it| (kind(it), it.fingerprint));
        let fingerprint =
            Fingerprint::of_all(all.chain(asks.iter().map(|it| ("ask", it.fingerprint))));
        Self { name, ttl, vars, rules, index, asks, ask_index, fingerprint }
    }

    /// Returns the longest that a token may last.
    pub fn ttl(&self, ends_with_process: bool) -> Period {
        match self.ttl {
            Ttl::Fixed(period) => period,
            Ttl::Process if ends_with_process => CENTURY,
            Ttl::Process => DEFAULT_TTL,
        }
    }

    /// Returns a role of the same name and `ttl` that allows nothing.
    #[must_use]
    pub fn without_rules(&self) -> Self {
        Self::new(self.name.clone(), (self.ttl, BTreeMap::new()), Vec::new(), Vec::new())
    }

    /// Returns at least all the `ask`s that could match.
    pub fn ask_candidates(&self, request: &Request<'_>) -> impl Iterator<Item = &Rule> + use<'_> {
        self.ask_index.candidates(request).filter_map(|position| self.asks.get(position))
    }

    pub fn asks_for(&self, target: &str) -> impl Iterator<Item = &Rule> {
        self.asks.iter().filter(move |rule| rule.target.name == target)
    }

    /// Returns, in order, at least all the rules that could match.
    pub fn candidates(&self, request: &Request<'_>) -> impl Iterator<Item = &Rule> + use<'_> {
        self.index.candidates(request).filter_map(|position| self.rules.get(position))
    }

    pub fn rules_for(&self, target: &str) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.target.name == target)
    }

    /// Checks one variable's value. An error never quotes the value.
    pub fn bind(&self, vars: &mut Vars, name: &str, value: &str) -> Result<(), String> {
        let Some(kind) = self.vars.get(name) else {
            let help = suggest(name, self.vars.keys().map(String::as_str));
            let (role, name) = (&self.name, printable(name));
            return Err(format!("role `{role}` has no variable `{name}`; {help}"));
        };
        let value = kind.canonical(value).map_err(|why| format!("variable `{name}`: {why}"))?;
        match vars.insert(name.to_owned(), value) {
            None => Ok(()),
            Some(_) => Err(format!("variable `{name}` is given twice")),
        }
    }

    pub(super) fn bind_all(
        &self,
        given: BTreeMap<Spanned<String>, Text>,
    ) -> Result<Vars, Diagnostic> {
        let mut vars = Vars::new();
        for (name, value) in given {
            self.bind(&mut vars, name.get_ref(), &value.0)
                .map_err(|why| Diagnostic::at(&name, why))?;
        }
        Ok(vars)
    }

    /// Returns whether a session of an earlier role with this name could have begun under this one.
    pub fn admits(&self, vars: &Vars) -> bool {
        let fits = |(name, value): (&String, &String)| {
            self.vars.get(name).is_none_or(|kind| kind.canonical(value).as_ref() == Ok(value))
        };
        vars.iter().all(fits)
    }

    pub fn has_allow_for(&self, target: &str) -> bool {
        self.candidates(&Request::new(target, OVERVIEW)).any(|rule| rule.effect == Effect::Allow)
    }

    /// Whether any `allow` names the operation, whatever its conditions.
    pub fn grants(&self, target: &str, operation: &str) -> bool {
        let allows = self.rules_for(target).filter(|rule| rule.effect == Effect::Allow);
        allows.flat_map(|rule| &rule.operations).any(|it| it.name == operation)
    }

    pub fn unset<'a>(&'a self, vars: &'a Vars) -> impl Iterator<Item = &'a str> {
        self.vars.keys().filter(|name| !vars.contains_key(*name)).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Roles {
    by_name: BTreeMap<String, Arc<Role>>,
    /// Roles with an error of their own, which need not be reported again as unknown.
    unreadable: Vec<String>,
}

impl Roles {
    pub(super) fn read<'s>(
        table: Table<'s>,
        document: &Document<'s>,
        catalog: &Catalog,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let mut roles = Self::default();
        for (name, table) in diagnostics.or_default(table.into_named()) {
            match Role::read(&name, table, document, catalog, diagnostics) {
                Some(role) => drop(roles.by_name.insert(name.into_inner(), Arc::new(role))),
                None => roles.unreadable.push(name.into_inner()),
            }
        }
        roles
    }

    /// Whether the named role has an error of its own, or without a name, whether any has.
    pub(super) fn is_unreadable(&self, name: Option<&str>) -> bool {
        self.unreadable.iter().any(|unreadable| name.is_none_or(|name| unreadable == name))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Role>> {
        self.by_name.values()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Role>> {
        self.by_name.get(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// Returns the named role, or the only one.
    pub fn select(&self, name: Option<&str>) -> Result<&Arc<Role>, String> {
        let help = || suggest(name.unwrap_or_default(), self.names());
        let unknown = |name| format!("unknown role `{}`; {}", printable(name), help());
        match (name, self.iter().next()) {
            (Some(name), _) => self.get(name).ok_or_else(|| unknown(name)),
            (None, Some(only)) if self.by_name.len() == 1 => Ok(only),
            (None, Some(_)) => Err(format!("name a role; {}", help())),
            (None, None) => Err("the policy has no roles; add a [roles.NAME] table".to_owned()),
        }
    }
}

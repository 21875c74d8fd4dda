//! What modules declare: their targets, and the keys that rules for those targets take.

use std::{fmt::Debug, sync::Arc};

use super::{Attribute, PatternSyntax, Request, Vars};

/// A key of a rule, and the attribute of a request that it tests.
#[derive(Debug)]
pub struct Selector {
    pub key: &'static str,
    /// This is also its name in `[[tests]]` and in `/v1/session`.
    pub attribute: &'static str,
    pub kind: MatchKind,
    /// An `allow` grants an operation that has the attribute only if it has the key.
    pub required: bool,
    /// A value for the key in TOML, for hints.
    pub example: &'static str,
    /// The error for a rule that has the key, and no operation with the attribute.
    pub misplaced: &'static str,
}

#[derive(Debug)]
pub enum MatchKind {
    /// A list of the target's operations, named exactly, so that no upgrade widens a rule.
    Operations,
    /// A list of UUIDs, `"{variable}"`s and `"*"`.
    Uuids,
    Patterns(&'static dyn PatternSyntax),
    /// A table of matchers. It brings the keys `optional_args` and `other_args` with it.
    Arguments,
}

/// One thing that can be asked of a target.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub name: &'static str,
    /// Rules are indexed by the first, so that should be the one that names what is asked for.
    pub attributes: &'static [&'static str],
}

/// The most that any rule can allow of a target.
pub trait Ceiling: Debug + Send + Sync {
    fn permits(&self, request: &Request<'_>, vars: &Vars) -> bool;

    /// Tells the operator why it does not permit a request.
    fn objection(&self) -> &'static str {
        "The target's profile does not permit it, whatever the rules say."
    }
}

/// What rules may say about one target.
#[derive(Clone, Debug)]
pub struct TargetSchema {
    pub name: String,
    pub operations: Vec<Operation>,
    /// One more, which the `Operations` key cannot name. A rule is about it if the rule has a key
    /// that no other operation has.
    pub keyed: Option<Operation>,
    pub selectors: &'static [Selector],
    pub ceiling: Option<Arc<dyn Ceiling>>,
    /// `--learn` lets through its requests that no rule matches.
    pub is_learnable: bool,
}

impl TargetSchema {
    pub fn new(name: &str, operations: Vec<Operation>, selectors: &'static [Selector]) -> Self {
        Self {
            name: name.to_owned(),
            operations,
            keyed: None,
            selectors,
            ceiling: None,
            is_learnable: false,
        }
    }

    #[must_use]
    pub fn learnable(self) -> Self {
        Self { is_learnable: true, ..self }
    }

    /// Returns the selector by which rules name operations, if they do.
    pub fn operations_selector(&self) -> Option<&'static Selector> {
        self.selectors.iter().find(|selector| matches!(selector.kind, MatchKind::Operations))
    }

    /// Whether the selector is for the keyed operation alone.
    pub fn is_keyed_by(&self, selector: &Selector) -> bool {
        let has_it = |operation: &Operation| operation.attributes.contains(&selector.attribute);
        self.keyed.iter().any(has_it) && !self.operations.iter().any(has_it)
    }

    pub fn selectors_of(&self, operation: &Operation) -> impl Iterator<Item = &'static Selector> {
        self.selectors.iter().filter(|selector| operation.attributes.contains(&selector.attribute))
    }

    /// Returns a request for the operation that leaves every attribute open.
    pub fn open_request(&self, operation: &Operation) -> Request<'_> {
        let empty = Request::new(&self.name, operation.name);
        self.selectors_of(operation).fold(empty, |request, selector| match selector.kind {
            MatchKind::Uuids => request.with(selector.attribute, Attribute::Uuid(None)),
            _ => request.with(selector.attribute, Attribute::Any),
        })
    }
}

/// All that the modules declare. A policy is read against it.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The targets that this policy switches on.
    pub targets: Vec<Arc<TargetSchema>>,
    /// Every top-level table that is read elsewhere, whether or not the policy has it.
    pub tables: Vec<&'static str>,
    /// Every module's selectors, likewise.
    pub selectors: Vec<&'static Selector>,
    /// Each role also gets the rules of `--learn`.
    pub learns: bool,
}

impl Catalog {
    pub fn target(&self, name: &str) -> Option<&Arc<TargetSchema>> {
        self.targets.iter().find(|target| target.name == name)
    }

    pub fn target_names(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|target| target.name.as_str())
    }
}

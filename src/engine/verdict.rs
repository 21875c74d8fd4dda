//! What the rules say to one request.

use std::collections::BTreeSet;

use crate::domain::{Code, Refusal, Uuid};
use crate::policy::{Mismatch, Rule};

pub type Verdict<'r> = Result<Allowed<'r>, Denial<'r>>;

#[derive(Debug)]
pub struct Allowed<'r> {
    /// The `allow`s that match, whichever UUID an open attribute turns out to have.
    pub rules: Vec<&'r Rule>,
    /// The values that an open attribute may have.
    pub uuids: UuidSet,
}

/// Why a request is denied. No variant holds a caller's text.
#[derive(Clone, Copy, Debug)]
pub enum Denial<'r> {
    /// This `deny` matches.
    Forbidden(&'r Rule),
    /// This `allow` would match, but for the arguments.
    Arguments(&'r Rule, Mismatch<'r>),
    /// No value of this attribute is allowed, and the session has a variable that is unset.
    UnsetVariable(&'static str),
    NoRule,
}

impl<'r> Denial<'r> {
    pub fn rule(self) -> Option<&'r Rule> {
        if let Self::Forbidden(rule) = self { Some(rule) } else { None }
    }

    /// `when_unset` replaces the usual words for an unset variable.
    pub(super) fn to_refusal(self, when_unset: Option<&'static str>) -> Refusal {
        const CHANGE: &str = "Change the arguments, or ask your operator for more.";
        let message = match (self, when_unset) {
            (Self::Arguments(_, mismatch), _) => format!("{mismatch} {CHANGE}"),
            (Self::Forbidden(rule), _) if rule.arguments().is_some() => {
                format!("The policy does not allow one of these values. {CHANGE}")
            }
            (Self::UnsetVariable(_), Some(words)) => words.to_owned(),
            (Self::UnsetVariable(attribute), None) => {
                format!("This session has no {attribute}. Ask your operator to set its variables.")
            }
            (Self::Forbidden(_) | Self::NoRule, _) => "The policy does not allow this session to \
                do that there. Trying again will not help; ask your operator if you need it."
                .to_owned(),
        };
        Refusal::new(Code::Denied, message)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UuidSet {
    Only(BTreeSet<Uuid>),
    AllBut(BTreeSet<Uuid>),
}

impl UuidSet {
    pub const EMPTY: Self = Self::Only(BTreeSet::new());
    pub const ALL: Self = Self::AllBut(BTreeSet::new());

    pub fn contains(&self, uuid: &Uuid) -> bool {
        match self {
            Self::Only(listed) => listed.contains(uuid),
            Self::AllBut(listed) => !listed.contains(uuid),
        }
    }

    /// Returns its members, or `None` if there is no end to them.
    pub fn listed(self) -> Option<Vec<Uuid>> {
        if let Self::Only(listed) = self { Some(listed.into_iter().collect()) } else { None }
    }

    /// Returns its member, if it has exactly one.
    pub fn sole(self) -> Option<Uuid> {
        self.listed().filter(|listed| listed.len() == 1)?.pop()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::EMPTY
    }
}

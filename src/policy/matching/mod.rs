//! How a rule's patterns are matched against what a caller sent.

mod arguments;
mod decimal;
mod matcher;
mod path;
mod pattern;
mod template;
mod uri;

pub use arguments::{Arguments, ArgumentsSpec, Mismatch, Others};
use pattern::{Pattern, Syntax};
pub use uri::{CANONICAL_FORM, UriPattern, is_canonical};

use super::{Effect, VarType};

/// What a pattern is read against.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub effect: Effect,
    pub vars: &'a std::collections::BTreeMap<String, VarType>,
}

/// An `allow` takes only `Yes`. A `deny` on a named argument fires on all but `No`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    WrongType,
    /// Programs read the value in different ways.
    Unclear,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Self {
        if fits { Self::Yes } else { Self::No }
    }
}

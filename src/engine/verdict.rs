//! What the rules say to one request.

use crate::domain::{Code, Refusal};
use crate::policy::Rule;

pub(super) enum Verdict<'r> {
    Allowed(Vec<&'r Rule>),
    Forbidden(&'r Rule, Refusal),
    NoMatch(Refusal),
}

pub(super) fn denial() -> Refusal {
    let message = "The policy does not allow this session to do that there. \
        GET /v1/session lists what it may do; ask your operator for more.";
    Refusal::new(Code::Denied, message)
}

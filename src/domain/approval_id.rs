//! The name of a call that waits for a person's approval. It grants nothing.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};

use super::fixed_hex::decode_hex;

const PREFIX: &str = "apr_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ApprovalId(pub [u8; 6]);

impl FromStr for ApprovalId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.strip_prefix(PREFIX).and_then(decode_hex).map(Self);
        id.ok_or("an id is `apr_` and 12 hex digits; see `keystile approvals`")
    }
}

impl fmt::Display for ApprovalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", hex::encode(self.0))
    }
}

impl Serialize for ApprovalId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

//! All that can be said about a turn. No type here has room for a prompt, an argument or an output.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

/// Stands for an id of the agent's, and tells nothing about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alias(pub [u8; 16]);

impl fmt::Display for Alias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Serialize for Alias {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A letter, then up to 63 of `A-Z a-z 0-9 _ . : -`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ToolName(String);

impl ToolName {
    pub fn parse(name: &str) -> Option<Self> {
        let is_plain = name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-".contains(c));
        is_plain.then(|| Self(name.to_owned()))
    }

    /// Returns the name for a tool whose own name may not be shown.
    pub fn generic() -> Self {
        Self("tool".to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Success,
    Failed,
    Cancelled,
    TimedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolEnd {
    Completed,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    Started,
    SessionResolved {
        is_new: bool,
    },
    Alive,
    /// A tool call, which runs until it has an `end`.
    Tool {
        call: Alias,
        name: ToolName,
        end: Option<ToolEnd>,
    },
    Ended(Outcome),
}

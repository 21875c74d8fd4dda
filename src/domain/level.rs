//! How well the key is kept from a program that we start.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each level includes those before it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ProtectionLevel")]
pub enum Level {
    /// The key is not in its own environment.
    #[default]
    Scrubbed,
    /// It cannot read another process's memory or environment.
    Shielded,
    /// It has no other way to a key or the control socket, and cannot change the next launch.
    Confined,
    /// It also runs as another user.
    Separated,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Scrubbed, Self::Shielded, Self::Confined, Self::Separated];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Scrubbed => "scrubbed",
            Self::Shielded => "shielded",
            Self::Confined => "confined",
            Self::Separated => "separated",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

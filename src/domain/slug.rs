//! The name of one record of an agent's memory.

use std::str::FromStr;

use serde::Serialize;

const PREFIX: &str = "mem/";
const LONGEST: usize = 255;
const LONGEST_PART: usize = 64;

/// `core`, or `mem/` and one or more parts. As in Buzz's CLI, the prefix may be left out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Slug(String);

impl Slug {
    pub const CORE: &str = "core";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_core(&self) -> bool {
        self.0 == Self::CORE
    }
}

impl FromStr for Slug {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == Self::CORE {
            return Ok(Self(text.to_owned()));
        }
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_part = |part: &str| {
            part.len() <= LONGEST_PART
                && part.starts_with(is_plain)
                && part.chars().all(|c| is_plain(c) || "_-".contains(c))
        };
        let parts = text.strip_prefix(PREFIX).unwrap_or(text);
        match PREFIX.len() + parts.len() <= LONGEST && parts.split('/').all(is_part) {
            true => Ok(Self(format!("{PREFIX}{parts}"))),
            false => {
                Err("`slug` must be `core`, or a path such as `mem/team/plan`, of at most 255 \
                bytes. Each part is 1 to 64 of a-z, 0-9, `_` and `-`, and starts with a letter or digit.")
            }
        }
    }
}

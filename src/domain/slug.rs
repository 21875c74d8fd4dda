//! The name of one record of an agent's memory.

use std::str::FromStr;

use serde::Serialize;

const PREFIX: &str = "mem/";
const MAX_LEN: usize = 255;
const MAX_PART_LEN: usize = 64;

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
            part.len() <= MAX_PART_LEN
                && part.starts_with(is_plain)
                && part.chars().all(|c| is_plain(c) || "_-".contains(c))
        };
        let parts = text.strip_prefix(PREFIX).unwrap_or(text);
        let is_valid = PREFIX.len() + parts.len() <= MAX_LEN && parts.split('/').all(is_part);
        is_valid.then(|| Self(format!("{PREFIX}{parts}"))).ok_or(
            "`slug` must be `core`, or a path such as `mem/team/plan`, of at most 255 bytes. \
             Each part is 1 to 64 of a-z, 0-9, `_` and `-`, and starts with a letter or digit.",
        )
    }
}

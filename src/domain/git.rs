//! What rules call the parts of a git request, a relay's repositories, and git's settings in variables.

use std::ffi::OsStr;
use std::fmt;

use super::PublicKey;

/// The operation, and its attribute that holds one of the three words below.
pub const GIT: &str = "git";
pub const REPO: &str = "repo";
pub const REF: &str = "ref";

pub const FETCH: &str = "fetch";
pub const PUSH: &str = "push";
pub const DELETE: &str = "delete";

pub const CONFIG_COUNT: &str = "GIT_CONFIG_COUNT";
pub const CONFIG_KEY: &str = "GIT_CONFIG_KEY_";
pub const CONFIG_VALUE: &str = "GIT_CONFIG_VALUE_";

/// `OWNER_HEX/NAME`. Only both together tell one from another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub owner: PublicKey,
    name: String,
}

impl Repository {
    /// Takes only the one spelling that it would write itself.
    pub fn parse(path: &str) -> Option<Self> {
        let (written, name) = path.split_once('/')?;
        let owner = PublicKey::from_hex(written).ok().filter(|owner| owner.to_hex() == written)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let is_sound =
            (1..=64).contains(&name.len()) && !name.starts_with('.') && !name.contains("..");
        (is_sound && name.bytes().all(is_plain)).then(|| Self { owner, name: name.into() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}

/// Returns the variables that add these settings to a list that has so many already.
pub fn config_variables(
    count: Option<&OsStr>,
    settings: &[(String, String)],
) -> Vec<(String, String)> {
    let first = count.and_then(|it| it.to_str()?.parse::<u16>().ok()).map_or(0, usize::from);
    let pairs = settings.iter().zip(first..).flat_map(|((key, value), n)| {
        [(format!("{CONFIG_KEY}{n}"), key.clone()), (format!("{CONFIG_VALUE}{n}"), value.clone())]
    });
    let count = (CONFIG_COUNT.to_owned(), (first + settings.len()).to_string());
    pairs.chain((!settings.is_empty()).then_some(count)).collect()
}

//! Telling whether a part of a policy has changed, whatever its layout, comments or place.

use sha2::{Digest, Sha256};
use toml::de::DeValue;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    /// `scope` tells equal values apart that belong to different things.
    pub(super) fn of(scope: &str, value: &DeValue<'_>) -> Self {
        let mut digest = Sha256::new();
        digest.update(format!("{scope:?}"));
        absorb(&mut digest, value);
        Self(digest.finalize().into())
    }

    /// Returns one for all of these, each under its name.
    pub(super) fn of_all<'a>(parts: impl Iterator<Item = (&'a str, Self)>) -> Self {
        let add = |digest: Sha256, (name, part): (&str, Self)| {
            digest.chain_update(name).chain_update(part.0)
        };
        Self(parts.fold(Sha256::new(), add).finalize().into())
    }
}

fn absorb(digest: &mut Sha256, value: &DeValue<'_>) {
    match value {
        DeValue::Table(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| key.get_ref());
            digest.update(format!("table {}", members.len()));
            for (key, member) in members {
                digest.update(format!("{:?}", key.get_ref()));
                absorb(digest, member.get_ref());
            }
        }
        DeValue::Array(items) => {
            digest.update(format!("list {}", items.len()));
            items.iter().for_each(|item| absorb(digest, item.get_ref()));
        }
        scalar => digest.update(format!("{scalar:?}")),
    }
}

//! Opaque names for an agent's ids, and a bounded memory of them.

use std::collections::{HashSet, VecDeque};

use sha2::{Digest, Sha256};

use super::report::Id;
use crate::domain::SessionId;
use crate::domain::activity::Alias;

const REMEMBERED: usize = 16_384;

/// The salt is random for each process, so no alias repeats after a restart or can be guessed at.
pub struct Aliases {
    salt: [u8; 32],
    issued: u64,
}

impl Aliases {
    pub fn new(salt: [u8; 32]) -> Self {
        Self { salt, issued: 0 }
    }

    /// Two aliases are equal only for the same id from the same reporter.
    pub fn of(&self, reporter: &SessionId, id: &Id) -> Alias {
        self.digest(reporter.as_str().as_bytes(), id.0.as_bytes())
    }

    pub fn fresh(&mut self) -> Alias {
        self.issued += 1;
        self.digest(b"fresh", &self.issued.to_be_bytes())
    }

    fn digest(&self, scope: &[u8], name: &[u8]) -> Alias {
        let digest = Sha256::new().chain_update(self.salt).chain_update(scope).chain_update(name);
        Alias(digest.finalize().first_chunk().copied().unwrap_or_default())
    }
}

/// A set that forgets its oldest members.
#[derive(Default)]
pub struct Recent {
    members: HashSet<Alias>,
    oldest_first: VecDeque<Alias>,
}

impl Recent {
    pub fn insert(&mut self, alias: Alias) {
        if self.members.insert(alias) {
            self.oldest_first.push_back(alias);
        }
        if self.oldest_first.len() > REMEMBERED {
            self.oldest_first.pop_front().map(|oldest| self.members.remove(&oldest));
        }
    }

    pub fn contains(&self, alias: &Alias) -> bool {
        self.members.contains(alias)
    }

    pub fn remove(&mut self, alias: &Alias) -> bool {
        self.members.remove(alias)
    }
}

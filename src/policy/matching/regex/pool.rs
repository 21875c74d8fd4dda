//! The automata of the regexes that were used last. All policies share it, so its size bounds them all.

use std::collections::BTreeMap;
use std::sync::Mutex;

use regex_automata::hybrid::dfa::{Cache, DFA};

use crate::domain::lock;

const MAX_BYTES: usize = 8 << 20;

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: BTreeMap::new(), bytes: 0 });

struct Pool {
    /// By the regex's id.
    idle: BTreeMap<u64, Box<Automaton>>,
    bytes: usize,
}

/// A lazy DFA, and the states that it has worked out so far.
pub struct Automaton {
    pub dfa: DFA,
    pub cache: Cache,
}

impl Automaton {
    /// The cache counts what it uses, and its vectors may have reserved twice that.
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.dfa.get_nfa().memory_usage() + 2 * self.cache.memory_usage()
    }
}

/// The caller has it to itself, so no lock is held while it matches.
pub fn take(id: u64) -> Option<Box<Automaton>> {
    let mut pool = lock(&POOL);
    pool.idle.remove(&id).inspect(|taken| pool.bytes -= taken.bytes())
}

/// When the pool is full, the regexes of the oldest policy make way first.
pub fn put_back(id: u64, automaton: Box<Automaton>) {
    let (mut pool, bytes) = (lock(&POOL), automaton.bytes());
    if bytes > MAX_BYTES || pool.idle.contains_key(&id) {
        return;
    }
    while pool.bytes + bytes > MAX_BYTES
        && let Some((_, oldest)) = pool.idle.pop_first()
    {
        pool.bytes -= oldest.bytes();
    }
    pool.bytes += bytes;
    pool.idle.insert(id, automaton);
}

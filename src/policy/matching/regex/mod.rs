//! The matcher `regex`. A lazy DFA reads each byte once, with a cache of a fixed size.

mod pool;
mod syntax;

use std::sync::atomic::{AtomicU64, Ordering};

use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson::{self, NFA};
use regex_automata::{Anchored, Input, MatchKind};
use toml::Spanned;

use crate::policy::{Context, Diagnostic, Effect, Result};
use pool::Automaton;

const MAX_NFA_BYTES: usize = 24 << 20;
/// A regex up to this size is quick to compile again, so the policy keeps only its text.
const SMALL_NFA_BYTES: usize = 32 << 10;
/// With less of the policy's budget left, a large one is compiled again too, when it is needed.
const ROOM_TO_KEEP: usize = 56 << 20;
/// Such a regex is charged this part of its size, which bounds the time to load a policy.
const UNKEPT_DIVISOR: usize = 32;
const CACHE_BYTES: usize = 2 << 20;
/// What parsing a regex can take for each byte of it.
const PARSE_BYTES: usize = 700;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug)]
pub struct Regex {
    id: u64,
    text: Box<str>,
    effect: Effect,
    large: Option<NFA>,
}

impl Regex {
    pub fn read(written: &Spanned<String>, context: Context<'_>) -> Result<Self> {
        let (text, Context { effect, budget, .. }) = (written.get_ref().as_str(), context);
        budget.check(text.len() * PARSE_BYTES, written.span())?;
        // The compiler holds its own copy until it has finished.
        let limit = MAX_NFA_BYTES.min((budget.left() - text.len() * PARSE_BYTES) / 3);
        let nfa = compile(text, effect, limit)
            .map_err(|why| Diagnostic::at(written, format!("this regex cannot be used: {why}")))?;
        let (large, cost) = match nfa.memory_usage() {
            ..=SMALL_NFA_BYTES => (None, 0),
            size if budget.left() > ROOM_TO_KEEP + 2 * size => (Some(nfa), 2 * size),
            size => (None, size / UNKEPT_DIVISOR),
        };
        budget.spend(cost, written.span())?;
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), text: text.into(), effect, large })
    }

    /// The search is set up so that it cannot fail. If it did, the request would be refused.
    pub fn matches(&self, text: &str) -> bool {
        self.search(text).unwrap_or(self.effect == Effect::Deny)
    }

    fn search(&self, text: &str) -> Option<bool> {
        let mut automaton = pool::take(self.id).or_else(|| self.automaton())?;
        let Automaton { dfa, cache } = &mut *automaton;
        let found = dfa.try_search_fwd(cache, &Input::new(text).anchored(Anchored::Yes));
        pool::put_back(self.id, automaton);
        found.ok().map(|found| found.is_some())
    }

    fn automaton(&self) -> Option<Box<Automaton>> {
        let nfa =
            self.large.clone().or_else(|| compile(&self.text, self.effect, MAX_NFA_BYTES).ok());
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(CACHE_BYTES)
            .skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa?).ok()?;
        Some(Box::new(Automaton { cache: dfa.create_cache(), dfa }))
    }
}

fn compile(text: &str, effect: Effect, limit: usize) -> Result<NFA, String> {
    // Otherwise one line break would get any text past a `deny`.
    let expression = syntax::parse(text, effect == Effect::Deny)?;
    let config = NFA::config().utf8(false).nfa_size_limit(Some(limit));
    let compiled = thompson::Compiler::new().configure(config).build_from_hir(&expression);
    compiled.map_err(|error| match error.size_limit() {
        Some(_) => "it needs too much memory; use `max_len` in place of a large count".to_owned(),
        None => error.to_string(),
    })
}

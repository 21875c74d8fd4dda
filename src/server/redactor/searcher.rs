//! Searching for all spellings at once.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use secrecy::zeroize::Zeroizing;

/// Samples are taken from this much of each spelling's start, or from all of the shortest one.
const MAX_PREFIX_LEN: usize = 32;
/// Whether the end of a stream is held back depends on only so many bytes of each spelling.
/// Otherwise a caller who has text echoed could guess a secret a byte at a time.
const TELLING_LEN: usize = 4;
const FILTER_WORDS: usize = 4096;

/// A spelling, and what replaces it.
pub type Spelling = (Zeroizing<Vec<u8>>, String);

/// Most texts hold no secret. So the automaton, which reads every byte, runs only if samples of
/// the text show the start of a spelling.
pub struct Searcher {
    /// They are sorted.
    spellings: Vec<Spelling>,
    whole: AhoCorasick,
    prefixes: AhoCorasick,
    prefix_len: usize,
    sample_len: usize,
    /// A Bloom filter of the samples that can be taken from a prefix.
    filter: Vec<u64>,
    /// The bytes that tokens are made of, and any others that a spelling has.
    alphabet: [bool; 256],
    pub longest: usize,
}

impl Searcher {
    /// Each spelling has at least four bytes. Returns `None` if they come to gigabytes.
    pub fn new(mut spellings: Vec<Spelling>) -> Option<Self> {
        spellings.sort_by(|(one, _), (other, _)| one.cmp(other));
        spellings.dedup_by(|(one, _), (other, _)| one == other);
        let texts = || spellings.iter().map(|(text, _)| text.as_slice());
        let prefix_len = texts().map(<[u8]>::len).fold(MAX_PREFIX_LEN, usize::min);
        let starts = || texts().filter_map(|text| text.get(..prefix_len));
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(AhoCorasickKind::ContiguousNFA)).match_kind(MatchKind::LeftmostLongest);
        let sample_len = if prefix_len < 16 { 4 } else { 8 };
        let mut filter = vec![0; FILTER_WORDS];
        for (place, bits) in starts().flat_map(|start| start.windows(sample_len)).map(hash) {
            filter.get_mut(place).into_iter().for_each(|word| *word |= bits);
        }
        let (whole, prefixes) = (builder.build(texts()).ok()?, builder.build(starts()).ok()?);
        let longest = texts().map(<[u8]>::len).max().unwrap_or(0);
        let alphabet = std::array::from_fn(|byte| {
            let byte = byte as u8;
            let is_usual = byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
            is_usual || texts().any(|text| text.contains(&byte))
        });
        Some(Self { spellings, whole, prefixes, prefix_len, sample_len, filter, alphabet, longest })
    }

    fn is_known_sample(&self, text: &[u8]) -> bool {
        let hashed = text.get(..self.sample_len).map(hash);
        hashed
            .is_some_and(|(place, bits)| self.filter.get(place).is_some_and(|it| it & bits == bits))
    }

    /// Whether the text is too short to hold a spelling. Decoding its escapes only shortens it.
    pub fn cannot_be_in(&self, text: &[u8]) -> bool {
        text.len() < self.prefix_len
    }

    /// Returns where each spelling is, and what replaces it.
    pub fn find<'a>(&'a self, text: &[u8]) -> Vec<(Range<usize>, &'a str)> {
        // No prefix fits between two samples.
        let step = self.prefix_len - self.sample_len + 1;
        let first = (0..text.len()).step_by(step).find(|&place| {
            let around = || place.saturating_sub(step)..text.len().min(place + self.prefix_len);
            self.is_known_sample(text.split_at(place).1)
                && self.prefixes.is_match(text.get(around()).unwrap_or_default())
        });
        let found = first.into_iter().flat_map(|_| self.whole.find_iter(text));
        found
            .filter_map(|it| Some((it.range(), &*self.spellings.get(it.pattern().as_usize())?.1)))
            .collect()
    }

    /// Returns where the text's end could be the start of a spelling, or else its length.
    pub fn unfinished_at(&self, text: &[u8]) -> usize {
        let could_go_on = |rest: &&[u8]| {
            let start = rest.get(..TELLING_LEN).unwrap_or(rest);
            let next = self.spellings.partition_point(|(spelling, _)| spelling.as_slice() < start);
            self.spellings.get(next).is_some_and(|(spelling, _)| spelling.starts_with(start))
        };
        let is_known = |byte: &&u8| self.alphabet.get(usize::from(**byte)) == Some(&true);
        let run = text.iter().rev().take(self.longest - 1).take_while(is_known).count();
        let mut rests = (text.len() - run..text.len()).map(|at| text.split_at(at).1);
        text.len() - rests.find(could_go_on).map_or(0, <[u8]>::len)
    }
}

/// Returns a word of the filter, and three bits in it.
#[inline(always)]
fn hash(sample: &[u8]) -> (usize, u64) {
    let short = || sample.first_chunk().map_or(0, |four| u32::from_ne_bytes(*four).into());
    let word = sample.first_chunk().map_or_else(short, |eight| u64::from_ne_bytes(*eight));
    let mixed = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bit = |shift: u32| 1 << (mixed >> shift & 63);
    ((mixed >> 52) as usize % FILTER_WORDS, bit(46) | bit(40) | bit(34))
}

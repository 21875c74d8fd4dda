//! Finding the key in text. It catches accidents: whoever has the key can disguise it.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use nostr::key::SecretKey;
use nostr::nips::nip19::ToBech32;
use secrecy::zeroize::Zeroizing;

use crate::domain::lock;

/// The last 32 letters and digits seen, in lower case.
type Window = [u128; 2];

/// Unbroken base64 of this length, such as an image, is sampled instead of read whole.
const MIN_SAMPLED_LEN: usize = 64 << 10;
/// Even in base64 of hex, a sample holds 72 bits of the key, so it cannot be guessed.
const SAMPLE_LEN: usize = 24;
/// Samples are taken from this much of a spelling's end. It is all of the shortest one.
const SAMPLED_TAIL: usize = 40;

const REPLACEMENT: &str = "[a secret key, removed]";

/// A scan works on a snapshot and holds no lock, so it never delays another scan or a change.
pub(super) struct SharedDetector(Mutex<Arc<Detector>>);

impl SharedDetector {
    pub fn new(detector: Detector) -> Self {
        Self(Mutex::new(Arc::new(detector)))
    }

    pub fn current(&self) -> Arc<Detector> {
        Arc::clone(&lock(&self.0))
    }

    pub fn remove_keys_from(&self, text: &str) -> Option<String> {
        // Most strings of a reply are too short to be worth a snapshot.
        (text.len() >= size_of::<Window>()).then(|| self.current().remove_keys_from(text))?
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Detector) -> T) -> T {
        change(Arc::make_mut(&mut lock(&self.0)))
    }
}

/// Names a key that a detector has learnt.
pub(super) type KeyNumber = u64;

#[derive(Clone)]
struct Spelling {
    window: Box<Zeroizing<Window>>,
    /// How many letters and digits the whole spelling has.
    length: usize,
    /// The rolling hash of its window, and the hashes of its samples.
    hashes: Vec<u64>,
}

/// Knows each spelling of a key by its last 32 letters and digits. Case and all other
/// characters are ignored, so quotes, separators and line breaks hide nothing.
///
/// A substring search would run longer on a near miss, and a caller who timed it could guess the
/// key a digit at a time. This compares a randomly keyed rolling hash of whole windows instead.
#[derive(Clone)]
pub(super) struct Detector {
    /// For each byte: how far it shifts the hash, and what it adds. Punctuation does neither.
    steps: [(u32, u64); 256],
    /// Whether some known hash has these top 16 bits.
    filter: Box<[bool; 1 << 16]>,
    hashes: HashSet<u64>,
    /// The key of a sample's hash.
    multipliers: [u64; 3],
    known: BTreeMap<KeyNumber, Vec<Spelling>>,
    next_number: KeyNumber,
    /// How many forgotten keys still have their hashes here. Those cost only a second look.
    forgotten: usize,
}

impl Detector {
    pub fn new() -> Self {
        let random = RandomState::new();
        let steps = std::array::from_fn(|byte| match byte as u8 {
            // After 32 shifts by two, a character has left the hash.
            byte if byte.is_ascii_alphanumeric() => (2, random.hash_one(byte.to_ascii_lowercase())),
            _ => (0, 0),
        });
        let multipliers = [256, 257, 258].map(|seed: u64| random.hash_one(seed) | 1);
        let (hashes, known, next_number, forgotten) = Default::default();
        let filter = Box::new([false; 1 << 16]);
        Self { steps, filter, hashes, multipliers, known, next_number, forgotten }
    }

    /// `stored` is the key as it was saved, which differs from the others if it was encrypted.
    pub fn learn(&mut self, key: &SecretKey, stored: &str) -> KeyNumber {
        let raw = key.as_secret_bytes();
        let (hex, upper_hex) = (key.to_secret_hex(), hex::encode_upper(raw));
        let mut nsec = key.to_bech32().unwrap_or_default();
        // Without its checksum, it also matches the same bytes encoded as an npub or a note.
        nsec.truncate(nsec.len().saturating_sub(6));
        let texts = Zeroizing::new([hex, upper_hex, nsec, stored.to_owned(), format!("{raw:?}")]);
        let mut spellings = Vec::new();
        for spelling in texts.iter().map(String::as_bytes).chain([raw]) {
            // A sample of a list of bytes would hold so few bits that it could be guessed.
            let is_sampled = spelling == raw || !spelling.starts_with(b"[");
            spellings.extend(self.describe(spelling, is_sampled));
            // Inside longer base64, the spelling can start at any of three alignments.
            for shifted in (0..3).filter_map(|skip| spelling.get(skip..)) {
                let whole_groups = shifted.as_chunks::<3>().0.as_flattened();
                let encoded = Zeroizing::new(STANDARD_NO_PAD.encode(whole_groups));
                spellings.extend(self.describe(encoded.as_bytes(), is_sampled));
            }
        }
        self.next_number += 1;
        self.add(self.next_number, spellings);
        self.next_number
    }

    pub fn forget(&mut self, number: KeyNumber) {
        self.known.remove(&number);
        self.forgotten += 1;
        // Rebuilding for each key would make a reload that removes many take quadratic time.
        if self.forgotten >= self.known.len() {
            (self.hashes, self.forgotten) = Default::default();
            self.filter.fill(false);
            for (number, spellings) in std::mem::take(&mut self.known) {
                self.add(number, spellings);
            }
        }
    }

    fn add(&mut self, number: KeyNumber, spellings: Vec<Spelling>) {
        for hash in spellings.iter().flat_map(|spelling| &spelling.hashes) {
            self.filter.get_mut((hash >> 48) as usize).into_iter().for_each(|it| *it = true);
            self.hashes.insert(*hash);
        }
        self.known.insert(number, spellings);
    }

    fn describe(&self, spelling: &[u8], is_sampled: bool) -> Option<Spelling> {
        let (earlier, last) = windows(spelling).enumerate().last()?;
        let tail = spelling.last_chunk::<SAMPLED_TAIL>().filter(|_| is_sampled);
        let samples = tail.into_iter().flat_map(|tail| tail.windows(SAMPLE_LEN));
        let hashes =
            samples.map(|it| self.sample_hash(it)).chain(self.rolling_hashes(spelling).last());
        let (window, length) = (Box::new(last.into()), earlier + size_of::<Window>());
        Some(Spelling { window, length, hashes: hashes.collect() })
    }

    fn rolling_hashes(&self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        bytes.iter().scan(0_u64, |hash, byte| {
            let (shift, addend) = self.steps.get(usize::from(*byte))?;
            *hash = hash.wrapping_shl(*shift).wrapping_add(*addend);
            Some(*hash)
        })
    }

    fn sample_hash(&self, sample: &[u8]) -> u64 {
        const LOWER_CASE: u64 = u64::from_ne_bytes([0x20; 8]);
        let words = sample.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word) | LOWER_CASE);
        words
            .zip(self.multipliers)
            .fold(0, |sum, (word, by)| sum.wrapping_add(word.wrapping_mul(by)))
    }

    fn is_known_hash(&self, hash: u64) -> bool {
        self.filter.get((hash >> 48) as usize) == Some(&true) && self.hashes.contains(&hash)
    }

    /// Returns, for each window, the length of the longest spelling that ends with it.
    fn matches(&self, bytes: &[u8]) -> impl Iterator<Item = Option<usize>> {
        let hashes = self.rolling_hashes(bytes).zip(bytes);
        let hashes = hashes.filter(|(_, byte)| byte.is_ascii_alphanumeric());
        hashes.skip(size_of::<Window>() - 1).zip(windows(bytes)).map(|((hash, _), window)| {
            let spellings = self.is_known_hash(hash).then(|| self.known.values().flatten())?;
            spellings.filter(|it| **it.window == window).map(|it| it.length).max()
        })
    }

    pub fn finds_key_in(&self, bytes: &[u8]) -> bool {
        self.rolling_hashes(bytes).any(|hash| self.is_known_hash(hash))
            && self.matches(bytes).any(|length| length.is_some())
    }

    /// Whether it is long, unbroken base64 in which no sample is a part of a spelling.
    fn is_clean_blob(&self, bytes: &[u8]) -> bool {
        let rests =
            std::iter::successors(Some(bytes), |rest| rest.get(SAMPLED_TAIL - SAMPLE_LEN + 1..));
        let mut samples = rests.map_while(|rest| rest.first_chunk::<SAMPLE_LEN>());
        bytes.len() >= MIN_SAMPLED_LEN
            && is_base64(bytes)
            && !samples.any(|sample| self.is_known_hash(self.sample_hash(sample)))
    }

    /// Takes out each spelling, and the rest of the words that it starts and ends in.
    pub fn remove_keys_from(&self, text: &str) -> Option<String> {
        (!self.is_clean_blob(text.as_bytes()) && self.finds_key_in(text.as_bytes()))
            .then_some(())?;
        let is_word = |c: char| c.is_ascii_alphanumeric();
        let ends =
            text.match_indices(is_word).map(|(place, _)| place).skip(size_of::<Window>() - 1);
        let (mut kept, mut copied) = (String::new(), 0);
        for (last, length) in ends.zip(self.matches(text.as_bytes())) {
            // What is left of a word that has been removed is not looked at again.
            let Some((length, unread)) = length.zip(text.get(copied..last)) else { continue };
            let start = unread.rmatch_indices(is_word).nth(length - 2).map(|(start, _)| start);
            if let Some(start) = start.or(kept.is_empty().then_some(0)) {
                kept.extend([unread.split_at(start).0.trim_end_matches(is_word), REPLACEMENT]);
            }
            copied = text.len() - text.split_at(last).1.trim_start_matches(is_word).len();
        }
        Some(kept + text.get(copied..).unwrap_or_default())
    }
}

/// A table and four bytes to a branch make this nine times as fast as comparing each byte.
fn is_base64(bytes: &[u8]) -> bool {
    let alphabet: [bool; 256] = std::array::from_fn(
        |byte| matches!(byte as u8, b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'+' | b'/' | b'='),
    );
    let is_known = |byte: u8| alphabet.get(usize::from(byte)) == Some(&true);
    let (groups, rest) = bytes.as_chunks();
    groups.iter().all(|&[a, b, c, d]| is_known(a) & is_known(b) & is_known(c) & is_known(d))
        && rest.iter().copied().all(is_known)
}

fn windows(bytes: &[u8]) -> impl Iterator<Item = Window> {
    let kept = bytes.iter().filter(|byte| byte.is_ascii_alphanumeric());
    kept.scan([0, 0], |[high, low]: &mut Window, byte| {
        *high = *high << 8 | *low >> 120;
        *low = *low << 8 | u128::from(byte.to_ascii_lowercase());
        Some([*high, *low])
    })
    .skip(size_of::<Window>() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use base64::engine::general_purpose::{STANDARD, URL_SAFE};
    use nostr::key::Keys;
    use sha2::{Digest, Sha256};

    #[test]
    fn the_key_is_found_in_each_spelling_and_another_key_in_none() {
        let [ours, other] =
            ["ours", "other"].map(|seed| Keys::parse(&hex::encode(Sha256::digest(seed))).unwrap());
        let mut detector = Detector::new();
        detector.learn(ours.secret_key(), "");
        for (keys, expected) in [(&ours, true), (&other, false)] {
            let raw = keys.secret_key().as_secret_bytes();
            let (hex, nsec) = (hex::encode(raw), keys.secret_key().to_bech32().unwrap());
            let pairs: Vec<_> = raw.iter().map(|byte| format!("{byte:02X}")).collect();
            for spelling in [
                format!("0x{hex}f"),
                hex.to_uppercase(),
                nsec.to_uppercase(),
                pairs.join(":"),
                pairs.join("\n"),
                serde_json::to_string(raw).unwrap(),
                STANDARD.encode(raw),
                URL_SAFE.encode(raw),
                STANDARD.encode(&hex),
                STANDARD.encode(format!("K={nsec}\n")),
                STANDARD.encode(format!("KEY={hex}\n")),
            ] {
                let text = format!("see «{spelling}» there");
                assert_eq!(detector.finds_key_in(text.as_bytes()), expected, "{spelling}");
                let without = detector.remove_keys_from(&text.repeat(2));
                let without = without.map(|text| text.replace(['=', '[', ']'], ""));
                let noted = "see «a secret key, removed» there".repeat(2);
                assert_eq!(without, expected.then_some(noted), "{spelling}");
            }
        }
        assert!(!detector.finds_key_in(ours.public_key().to_hex().as_bytes()));
    }

    #[test]
    fn the_last_half_of_a_key_is_removed_when_it_is_the_whole_text() {
        let key = SecretKey::from_slice(&Sha256::digest("ours")).unwrap();
        let shared = SharedDetector::new(Detector::new());
        shared.change(|it| it.learn(&key, ""));
        let removed = shared.remove_keys_from(key.to_secret_hex().split_at(32).1);
        assert_eq!(removed.as_deref(), Some(REPLACEMENT));
    }

    #[test]
    fn one_other_byte_at_any_place_breaks_base64() {
        for (place, byte) in (0..7).flat_map(|place| (0..=u8::MAX).map(move |byte| (place, byte))) {
            let mut text = *b"aZ0+/==";
            text[place] = byte;
            assert_eq!(is_base64(&text), byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        }
    }

    #[test]
    fn forgotten_keys_take_no_room_and_a_scan_keeps_its_snapshot() {
        let key = |seed: u8| SecretKey::from_slice(&Sha256::digest([seed])).unwrap();
        let finds = |it: &Detector, seed| it.finds_key_in(key(seed).to_secret_hex().as_bytes());
        let shared = SharedDetector::new(Detector::new());
        shared.change(|it| it.learn(&key(0), ""));
        let size = shared.current().hashes.len();
        for seed in 1..20 {
            let number = shared.change(|it| it.learn(&key(seed), ""));
            let scanning = shared.current();
            shared.change(|it| it.forget(number));
            assert!(finds(&scanning, seed) && !finds(&shared.current(), seed));
        }
        let last = shared.current();
        assert!(finds(&last, 0));
        assert_eq!((last.known.len(), last.hashes.len()), (1, size));
    }

    #[test]
    fn the_key_is_found_at_any_place_in_a_large_blob() {
        let key = SecretKey::from_slice(&Sha256::digest("ours")).unwrap();
        let mut detector = Detector::new();
        detector.learn(&key, "");
        let (hex, nsec) = (key.to_secret_hex(), key.to_bech32().unwrap());
        let blob = |shift, part: &[u8]| {
            STANDARD.encode([&vec![7; MIN_SAMPLED_LEN + shift], part].concat())
        };
        assert!(detector.is_clean_blob(blob(0, b"none").as_bytes()));
        for shift in 0..51 {
            for spelling in [key.as_secret_bytes(), hex.as_bytes(), nsec.as_bytes()] {
                assert!(!detector.is_clean_blob(blob(shift, spelling).as_bytes()), "{shift}");
            }
        }
        // This would not end in a test's time if each copy were followed to the end of the word.
        assert_eq!(detector.remove_keys_from(&hex.repeat(20_000)).as_deref(), Some(REPLACEMENT));
        assert!(detector.remove_keys_from(&(blob(2, b"") + &hex.to_uppercase())).is_some());
    }
}

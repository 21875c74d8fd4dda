//! The forms of a credential that taking escapes off a text does not undo.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use secrecy::zeroize::Zeroizing;

use super::reading::Reading;
use super::searcher::Spelling;
use crate::domain::text::REDACTED;

/// How many layers of escapes are taken off, such as a URL in JSON in JSON in a string, and then
/// the reply's own JSON.
pub const MAX_LAYERS: usize = 5;
const MIN_SPELLING_LEN: usize = 6;
/// What forms, shells, SQL and CSV write for a character.
const QUOTINGS: [(char, &str); 5] =
    [(' ', "+"), ('\'', r"'\''"), ('\'', r#"'"'"'"#), ('\'', "''"), ('"', "\"\"")];

pub fn spellings_of(credential: &str) -> Vec<Spelling> {
    let mut all = Vec::new();
    let quoted = QUOTINGS.iter().filter(|(c, _)| credential.contains(*c));
    for text in quoted.map(|(c, to)| credential.replace(*c, to)).chain([credential.to_owned()]) {
        // What looks like an escape in the credential itself is decoded along with real ones.
        let decode = |text: &Vec<u8>| Some(Reading::of(text, true)?.bytes);
        let readings = std::iter::successors(Some(text.into_bytes()), decode).take(MAX_LAYERS + 1);
        all.extend(readings.map(|text| (text.into(), REDACTED.to_owned())));
    }
    // Encoded bytes are replaced by encoded stars, so that a blob still decodes.
    let mut add = |bytes: &[u8], encode: &dyn Fn(&[u8]) -> String| {
        all.push((Zeroizing::new(encode(bytes).into_bytes()), encode(&vec![b'*'; bytes.len()])));
    };
    add(credential.as_bytes(), &|bytes| hex::encode(bytes));
    add(credential.as_bytes(), &|bytes| hex::encode_upper(bytes));
    // Inside base64 it can start at any of three offsets.
    for aligned in (0..3).filter_map(|skipped| credential.as_bytes().get(skipped..)) {
        for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            add(aligned.as_chunks::<3>().0.as_flattened(), &|bytes| alphabet.encode(bytes));
        }
    }
    all.retain(|(text, _)| text.len() >= MIN_SPELLING_LEN);
    all
}

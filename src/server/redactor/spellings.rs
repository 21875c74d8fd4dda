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
    let texts = quoted.map(|(c, to)| credential.replace(*c, to)).chain([credential.to_owned()]);
    let special = (!credential.is_ascii())
        .then(|| [with_latin1_bytes(credential), shell_escaped(credential)]);
    for text in texts.map(String::into_bytes).chain(special.into_iter().flatten()) {
        // What looks like an escape in the credential itself is decoded along with real ones.
        let decode = |text: &Vec<u8>| Some(Reading::of(text, true)?.bytes);
        let readings = std::iter::successors(Some(text), decode).take(MAX_LAYERS + 1);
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

/// Python's `ascii` writes `é` as `\xe9`, which reads as that one byte.
fn with_latin1_bytes(text: &str) -> Vec<u8> {
    let bytes =
        |c: char| u8::try_from(c).map_or_else(|_| c.to_string().into_bytes(), |it| vec![it]);
    text.chars().flat_map(bytes).collect()
}

/// In the C locale, coreutils leaves the quotes for each run of other bytes: `'a'$'\303\251''b'`.
fn shell_escaped(text: &str) -> Vec<u8> {
    let (quoted, mut escaped) = (text.replace('\'', r"'\''"), Vec::new());
    for run in quoted.as_bytes().chunk_by(|one, next| one.is_ascii() == next.is_ascii()) {
        let joint: &[u8] = if run.is_ascii() { b"''" } else { b"'$'" };
        if !escaped.is_empty() {
            escaped.extend_from_slice(joint);
        }
        escaped.extend_from_slice(run);
    }
    escaped
}

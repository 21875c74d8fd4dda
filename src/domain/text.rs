//! Making other people's text safe and useful to show.

use unicode_normalization::{UnicodeNormalization, char::decompose_compatible};

use super::Token;

/// A shorter secret turns up by chance, and removing it would damage results.
pub const MIN_SECRET_LEN: usize = 8;
pub const REDACTED: &str = "[redacted]";
/// Shorter runs of hex are ordinary ids; longer ones may be most of a key.
const MIN_MASKED_HEX: usize = 24;

/// Stars out whatever looks like a key or token. Byte offsets stay as they were.
pub fn mask_secrets(text: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut masked = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !is_word(c)) {
        let word = piece.trim_end_matches(|c| !is_word(c));
        let (shown, hidden) = word.split_at(secret_start(word).unwrap_or(word.len()));
        masked.push_str(shown);
        masked.extend(hidden.chars().map(|_| '*'));
        masked.push_str(piece.split_at(word.len()).1);
    }
    masked
}

fn secret_start(word: &str) -> Option<usize> {
    let word = word.to_ascii_lowercase();
    let after = |prefix: &str| Some(word.find(prefix)? + prefix.len());
    let is_hex = |run: &[u8]| run.iter().all(u8::is_ascii_hexdigit);
    let hex_run = word.as_bytes().windows(MIN_MASKED_HEX).position(is_hex);
    ["nsec1", "ncryptsec1", Token::PREFIX].into_iter().filter_map(after).chain(hex_run).min()
}

/// Makes text safe for one line of a terminal: no secrets, no cursor moves and no reordering.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in mask_secrets(text).chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c.is_control() || reorders {
            true => line.extend(c.escape_default()),
            false => line.push(c),
        }
    }
    line
}

/// Writes what a reader would not see, such as a zero-width or tag character, as JSON escapes.
pub fn escape_unseen(text: &str) -> String {
    // Unicode counts these as letters or signs, but they are drawn as nothing.
    const BLANK: [char; 7] =
        ['\x7f', '\u{115f}', '\u{1160}', '\u{2800}', '\u{3164}', '\u{ffa0}', '\u{1d159}'];
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match (c.is_ascii() || c.escape_debug().len() == 1) && !BLANK.contains(&c) {
            true => shown.push(c),
            false => {
                shown.extend(c.encode_utf16(&mut [0; 2]).iter().map(|n| format!("\\u{n:04x}")))
            }
        }
    }
    shown
}

/// Returns one spelling for all that a lenient program or file system may take as the same text.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    with_plain_ascii(text).nfd().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Whether the text is this ASCII name, in some case or form.
pub fn folds_to(text: &str, name: &str) -> bool {
    match text.is_ascii() {
        true => name.eq_ignore_ascii_case(text),
        false => name.eq_ignore_ascii_case(&fold_case(text)),
    }
}

/// Replaces other forms of ASCII, such as a full-width dot. Whole NFKC can swell text 18-fold.
pub fn with_plain_ascii(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        let start = plain.len();
        decompose_compatible(c, |part| plain.push(part));
        if !plain.get(start..).is_some_and(str::is_ascii) {
            plain.truncate(start);
            plain.push(c);
        }
    }
    plain
}

/// Whether a URL never needs to escape it.
pub fn is_unreserved(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-._~".contains(c)
}

/// Names reach logs, labels, routes and command lines, so they are kept plain.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (1..=64).contains(&name.len()) && name.chars().all(is_plain)
}

/// Returns "did you mean …" if one of `known` is close to `given`, otherwise the list of them.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_COMPARED: usize = 64;
    let given: String = given.to_lowercase().chars().take(MAX_COMPARED).collect();
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&given, &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".to_owned(),
        Some(best) if likeness(best) >= 0.8 => format!("did you mean `{best}`?"),
        Some(_) => format!("the choices are `{}`", known.join("`, `")),
    }
}

/// Joins words as in "a, b or c".
pub fn list_with_or(words: impl Iterator<Item = String>) -> String {
    let mut words: Vec<String> = words.collect();
    let last = words.pop().unwrap_or_default();
    if words.is_empty() { last } else { format!("{} or {last}", words.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masking_keeps_offsets_and_ordinary_text() {
        let hex = "aB".repeat(31);
        let text = format!("é key=\"x{hex}\" NSEC1QQQ 3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11 kst_12");
        let stars = "*".repeat(62);
        assert_eq!(
            mask_secrets(&text),
            format!("é key=\"x{stars}\" NSEC1*** 3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11 kst_**")
        );
    }

    #[test]
    fn printable_text_cannot_drive_a_terminal() {
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}é"), "a\\n\\u{1b}[2J\\u{202e}é");
    }

    #[test]
    fn a_far_name_gets_the_list() {
        assert_eq!(suggest("chanels", ["tools", "channels"]), "did you mean `channels`?");
        assert_eq!(suggest("zzz", ["a", "b"]), "the choices are `a`, `b`");
    }
}

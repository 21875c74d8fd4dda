//! The steps that programs apply to a path. Each is linear, and holds one copy of the text.

use percent_encoding::percent_decode_str;

use crate::domain::text::with_plain_ascii;

const MAX_DECODINGS: usize = 3;
pub const SEPARATORS: [char; 2] = ['/', '\\'];

/// Splits off a leading `C:`, whatever follows it.
pub fn split_drive(text: &str) -> Option<(&str, &str)> {
    let has_one = matches!(text.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    text.split_at_checked(2).filter(|_| has_one)
}

/// Whether the text begins with `C:/` or `C:\`.
pub fn has_drive(text: &str) -> bool {
    split_drive(text).is_some_and(|(_, rest)| rest.starts_with(SEPARATORS))
}

/// Whether the text begins like `//host` or `\\host`.
pub fn has_host(text: &str) -> bool {
    let rest = text.strip_prefix(SEPARATORS).and_then(|rest| rest.strip_prefix(SEPARATORS));
    rest.is_some_and(|rest| rest.starts_with(|c| !SEPARATORS.contains(&c)))
}

/// Splits before the first slash.
pub fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find('/').unwrap_or(text.len()))
}

/// Splits off `C:` or `scheme://host`, which no `..` removes.
pub fn split_root(text: &str) -> (&str, &str) {
    let is_scheme = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    text.split_at(match text.split_once("://") {
        _ if has_drive(text) => 2,
        Some((scheme, rest)) if is_scheme(scheme) => text.len() - split_name(rest).1.len(),
        _ => 0,
    })
}

/// Resolves `.`, `..`, and repeated and trailing slashes in what follows the root.
pub fn resolve_under(root: &str, rest: &str) -> String {
    let is_absolute = rest.starts_with('/');
    let (mut path, mut depth) = (String::with_capacity(root.len() + rest.len() + 1), 0);
    path.push_str(root);
    for segment in rest.split('/') {
        match segment {
            "" | "." => {}
            ".." if depth > 0 => {
                path.truncate(path.rfind('/').unwrap_or_default().max(root.len()));
                depth -= 1;
            }
            ".." if is_absolute => {}
            _ => {
                path.extend((is_absolute || path.len() > root.len()).then_some('/'));
                path.push_str(segment);
                depth += usize::from(segment != "..");
            }
        }
    }
    path.extend((is_absolute && path.is_empty()).then_some('/'));
    path
}

pub fn resolve(text: &str) -> String {
    let (root, rest) = split_root(text);
    resolve_under(root, rest)
}

pub fn decode_once(text: &str) -> String {
    if text.contains('%') {
        percent_decode_str(text).decode_utf8_lossy().into()
    } else {
        text.into()
    }
}

/// Decodes again and again, and returns whether the escapes came to an end.
pub fn decode(text: &str) -> (String, bool) {
    let mut text = text.to_owned();
    for _ in 0..=MAX_DECODINGS {
        let mut next = decode_once(&text);
        if !next.is_ascii() {
            next = with_plain_ascii(&next);
        }
        next.retain(|c| !matches!(c, '\t' | '\r' | '\n'));
        if next == text {
            return (text, true);
        }
        text = next;
    }
    (text, false)
}

/// Normalizes each name as Windows and lenient servers do.
pub fn loosen(text: &str) -> String {
    let mut loosened = String::with_capacity(text.len() + 1);
    for segment in text.split(SEPARATORS) {
        loosened.push_str(bare_name(segment));
        loosened.push('/');
    }
    loosened.pop();
    loosened
}

pub fn is_padding(c: char) -> bool {
    c.is_whitespace() || c == '"' || c == '\''
}

/// Removes a query, a path parameter, an NTFS stream, quotes, and the dots that Windows drops.
fn bare_name(segment: &str) -> &str {
    let ends_name = |(at, byte): &(usize, u8)| match byte {
        b':' => matches!(segment.as_bytes().get(at + 1), Some(b':' | b'$')),
        _ => matches!(byte, b'?' | b'#' | b';'),
    };
    let end = segment.bytes().enumerate().find(ends_name).map_or(segment.len(), |(at, _)| at);
    match segment.split_at(end).0.trim_matches(is_padding) {
        dots @ ("." | "..") => dots,
        name => name.trim_end_matches(['.', ' ']),
    }
}

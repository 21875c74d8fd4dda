//! A request's path in its one spelling. One that servers read in different ways is refused.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::domain::text::{is_unreserved, with_plain_ascii};

const MAX_LEN: usize = 8 << 10;
const UNSAFE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// Returns the path to send. Needless escapes are taken off, and missing ones are added.
pub fn canonical(path: &str) -> Result<String, &'static str> {
    if !path.starts_with('/') || path.len() > MAX_LEN || path.contains(['?', '#']) {
        return Err("a path begins with `/`, has no query, and has at most 8 KiB");
    }
    let decoded =
        percent_decode_str(path).decode_utf8().map_err(|_| "a path's escapes must be UTF-8")?;
    let decoded = with_plain_ascii(&decoded);
    let is_dots = |segment: &str| {
        let name = segment.split([';', '?', '#']).next().unwrap_or_default().trim();
        !segment.is_empty() && matches!(name, "" | "." | "..")
    };
    if decoded.contains(|c: char| c.is_control() || c == '\\' || c == '%')
        || decoded.contains("//")
        || decoded.split('/').any(is_dots)
    {
        return Err(
            "a path may have no `.` or `..` segment, repeated slash, backslash, control character or `%25`, in any spelling",
        );
    }
    let encoded = utf8_percent_encode(path, UNSAFE).to_string();
    Ok(respell(&encoded, |escape| {
        let plain = percent_decode_str(escape).decode_utf8_lossy();
        if plain.chars().all(is_unreserved) { plain.into() } else { escape.into() }
    }))
}

/// Returns a canonical path, or a pattern, as rules see it. The case of an escape means nothing.
pub fn for_rules(path: &str) -> String {
    respell(path, str::to_ascii_uppercase)
}

/// Returns it as read by a server that takes an escaped slash for a slash, if it has one.
pub fn other_reading(for_rules: &str) -> Option<String> {
    for_rules.contains("%2F").then(|| for_rules.replace("%2F", "/"))
}

fn respell(text: &str, change: impl Fn(&str) -> String) -> String {
    let mut parts = text.split('%');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, part| {
        let (digits, rest) = part.split_at_checked(2).unwrap_or((part, ""));
        done + &change(&format!("%{digits}")) + rest
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_spelling() {
        for (given, sent) in [
            ("/", "/"),
            ("/%61/b%2Ec/", "/a/b.c/"),
            ("/@a%2fb", "/@a%2fb"),
            ("/é|", "/%C3%A9%7C"),
            ("/a...b/.c", "/a...b/.c"),
        ] {
            assert_eq!(canonical(given).as_deref(), Ok(sent));
        }
        let ambiguous = r"a /a/../b /a/. /%2e%2E/b /a%2F..%2Fb /a/..;x/b /a/;/b /a//b /a/%2Fb /a\b /a%5cb /%252e /a%00
            /a%0d%0a /a%zz /a% /%c0%ae /%EF%BC%8E%EF%BC%8E/b /a/..%20/b /a/..%3F/b";
        for path in ambiguous.split_whitespace() {
            assert!(canonical(path).is_err(), "{path}");
        }
    }
}

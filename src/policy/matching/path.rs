//! Reading a path as text. We cannot know how the server reads it, so there are several readings.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::domain::text::with_plain_ascii;

const MAX_DECODINGS: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub struct Readings<'a> {
    /// With `.`, `..`, and repeated and trailing slashes resolved.
    pub plain: Cow<'a, str>,
    /// The same after all that a lenient server might do to it, if that changes anything.
    pub lenient: Option<String>,
    /// The lenient reading of what comes before a query, a fragment or a NUL, if there is one.
    pub cut: Option<String>,
    pub is_url: bool,
    pub is_absolute: bool,
    /// False if the readings may disagree on where a `..` leads, or it leaves a relative path.
    pub is_clear: bool,
}

impl<'a> Readings<'a> {
    pub fn of(text: &'a str) -> Self {
        if !has_one_reading(text) {
            return Self::work_out(text);
        }
        let (plain, is_absolute) = (text.into(), text.starts_with('/'));
        Self { plain, lenient: None, cut: None, is_url: false, is_absolute, is_clear: true }
    }

    fn work_out(text: &str) -> Self {
        let text = with_windows_separators(text);
        let (root, rest) = split_root(&text);
        let is_absolute = !root.is_empty() || rest.starts_with('/');
        let (plain, is_url) = (resolve(root, rest), root.contains("://"));
        let (decoded, is_settled) = decode(&text);
        let loosened = Some(loosen(&decoded)).filter(|loosened| *loosened != text);
        let climbs = |text: &str| text.split('/').any(|segment| segment == "..");
        let is_ambiguous = loosened.is_some() || is_url || has_dots_after_empty_segment(rest);
        let may_climb = climbs(&text) || loosened.as_deref().is_some_and(climbs);
        let is_clear =
            is_settled && !(decoded.contains('\0') || is_ambiguous && may_climb || climbs(&plain));
        let finish = |text: String| {
            let (root, rest) = split_root(&text);
            resolve(root, rest)
        };
        let cut = decoded.split_once(['?', '#', '\0']).map(|(start, _)| finish(loosen(start)));
        let (plain, lenient) = (plain.into(), loosened.map(finish));
        Self { plain, lenient, cut, is_url, is_absolute, is_clear }
    }

    /// Whether one segment of the plain reading could be several.
    pub fn hides_a_separator(&self) -> bool {
        let depth = |path: &str| path.matches('/').count();
        self.lenient.as_ref().is_some_and(|lenient| depth(lenient) > depth(&self.plain))
    }
}

/// Most paths have only letters, digits and `_-.`, and no segment that is empty or ends in a dot.
fn has_one_reading(text: &str) -> bool {
    let mut before = 0;
    let is_plain = |byte: u8| match (std::mem::replace(&mut before, byte), byte) {
        (b'/' | b'.', b'/') => false,
        _ => byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'_' | b'-' | b'.'),
    };
    text.bytes().all(is_plain) && !text.ends_with(['/', '.'])
}

/// In `a//..` a file system leaves `a`, and a URL parser only the empty segment.
fn has_dots_after_empty_segment(path: &str) -> bool {
    let mut kept = Vec::new();
    path.trim_start_matches('/').split('/').any(|segment| match segment {
        "." => false,
        ".." => kept.pop() == Some(""),
        name => {
            kept.push(name);
            false
        }
    })
}

fn has_drive(text: &str) -> bool {
    matches!(text.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

fn with_windows_separators(text: &str) -> Cow<'_, str> {
    match text.split_at_checked(1).filter(|_| has_drive(text)) {
        Some((drive, rest)) => (drive.to_ascii_uppercase() + &rest.replace('\\', "/")).into(),
        None => text.into(),
    }
}

/// Splits off `C:` or `scheme://host`, which no `..` removes.
fn split_root(text: &str) -> (&str, &str) {
    let is_scheme = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    text.split_at(match text.split_once("://") {
        _ if has_drive(text) => 2,
        Some((scheme, rest)) if is_scheme(scheme) => {
            text.len() - rest.trim_start_matches(|c| c != '/').len()
        }
        _ => 0,
    })
}

fn resolve(root: &str, rest: &str) -> String {
    let is_absolute = rest.starts_with('/');
    let mut kept: Vec<&str> = Vec::new();
    for segment in rest.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        if segment != ".." || !is_absolute && kept.last().is_none_or(|last| *last == "..") {
            kept.push(segment);
        } else {
            kept.pop();
        }
    }
    let slash = if is_absolute && (root.is_empty() || !kept.is_empty()) { "/" } else { "" };
    format!("{root}{slash}{}", kept.join("/"))
}

/// Decodes as URL parsers do, and returns whether the escapes came to an end.
fn decode(text: &str) -> (String, bool) {
    let mut text = text.to_owned();
    for _ in 0..=MAX_DECODINGS {
        let mut next = percent_decode_str(&text).decode_utf8_lossy().into_owned();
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

/// Normalizes as Windows and lenient servers do.
fn loosen(text: &str) -> String {
    text.split(['/', '\\']).map(bare_name).collect::<Vec<_>>().join("/")
}

/// Removes a query, a path parameter, an NTFS stream, quotes, and the dots that Windows drops.
fn bare_name(segment: &str) -> &str {
    let name = segment.split(['?', '#', ';']).next().unwrap_or_default();
    let name = name.split("::").next().unwrap_or_default();
    match name.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'') {
        dots @ ("." | "..") => dots,
        name => name.trim_end_matches(['.', ' ']),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_resolved() {
        for (text, plain) in [
            ("/a//b/./c/../d/", "/a/b/d"),
            ("/../a", "/a"),
            ("//", "/"),
            ("a/../b", "b"),
            (r"c:\a\..\b", "C:/b"),
            ("https://host//a/", "https://host/a"),
            ("/a/100%25 #1; done.", "/a/100%25 #1; done."),
        ] {
            let readings = Readings::of(text);
            assert_eq!((&*readings.plain, readings.is_clear), (plain, true), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_short_way_gives_the_same_readings(text in r"[a/.]{0,7}|[aC0_/. :%\\-]{0,12}") {
            assert_eq!(Readings::of(&text), Readings::work_out(&text));
        }
    }

    #[test]
    fn a_climb_that_servers_read_differently_is_unclear() {
        for text in [
            "../a",
            "/a/%2e%2e/b",
            "/a/%252e%252e/b",
            r"/a/..\b",
            r"/x\y/../a",
            "/a/..;/b",
            "/a/.\t./b",
            "/a/.. /b",
            "/a/．．/b",
            "/b?/../a",
            "/b//../a",
            "/a\0",
            "https://evil/../host/a",
        ] {
            assert!(!Readings::of(text).is_clear, "{text}");
        }
    }
}

//! The main readings of a path or URL, and whether programs could disagree on where it leads.

use std::borrow::Cow;

use super::origin::Origin;
use super::segments::{decode, has_drive, has_host, loosen, resolve, resolve_under, split_root};

/// How a path begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Relative,
    Slash,
    /// Windows takes `//host/share` for another machine, also in a `file:` URL.
    Share,
    Drive,
    Url,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Readings<'a> {
    pub text: &'a str,
    /// With `.`, `..`, and repeated and trailing slashes resolved.
    pub plain: Cow<'a, str>,
    /// The same after all that a lenient server might do to it, if that changes anything.
    pub lenient: Option<String>,
    /// The lenient reading of what comes before a query, a fragment or a NUL, if there is one.
    pub cut: Option<String>,
    pub start: Start,
    /// Windows takes it as absolute, and on POSIX it could lead anywhere in the working folder.
    pub is_relative_on_posix: bool,
    /// False if the readings may disagree on where a `..` leads, or it leaves a relative path.
    pub is_clear: bool,
}

impl<'a> Readings<'a> {
    pub fn of(text: &'a str) -> Self {
        if !has_one_reading(text) {
            return Self::work_out(text);
        }
        let start = if text.starts_with('/') { Start::Slash } else { Start::Relative };
        let (plain, is_relative_on_posix) = (text.into(), false);
        Self { text, plain, lenient: None, cut: None, start, is_relative_on_posix, is_clear: true }
    }

    fn work_out(text: &'a str) -> Self {
        let path = with_windows_separators(text);
        let (root, rest) = split_root(&path);
        let (plain, start) = (resolve_under(root, rest), start_of(root, rest));
        let (decoded, is_settled) = decode(&path);
        let loosened = Some(loosen(&decoded)).filter(|loosened| *loosened != path);

        let climbs = |text: &str| text.split('/').any(|segment| segment == "..");
        let may_climb = climbs(&path) || loosened.as_deref().is_some_and(climbs);
        let is_ambiguous = loosened.is_some()
            || matches!(start, Start::Url | Start::Share)
            || has_dots_after_empty_segment(rest);
        // A URL parser takes the `a` of `https:///a` for the host.
        let lacks_host = Origin::split(root).is_some_and(|it| it.is_web() && it.host.is_empty());
        let is_device =
            has_host(text) && matches!(text.as_bytes(), [_, _, b'?' | b'.', b'/' | b'\\', ..]);
        let is_clear = is_settled
            && !(decoded.contains('\0') || is_ambiguous && may_climb || climbs(&plain))
            && !(lacks_host || is_device);
        let is_relative_on_posix = match start {
            Start::Drive => leaves_first_segment(text) || leaves_first_segment(&path),
            _ => start == Start::Share && text.starts_with('\\'),
        };

        let cut = decoded.split_once(['?', '#', '\0']).map(|(start, _)| resolve(&loosen(start)));
        let (plain, lenient) = (plain.into(), loosened.as_deref().map(resolve));
        Self { text, plain, lenient, cut, start, is_relative_on_posix, is_clear }
    }

    /// Whether one segment of the plain reading could be several.
    pub fn hides_a_separator(&self) -> bool {
        let depth = |path: &str| path.matches('/').count();
        self.lenient.as_ref().is_some_and(|lenient| depth(lenient) > depth(&self.plain))
    }
}

/// Most paths have only letters, digits and `_-.`, and no segment that is empty or ends in a dot.
pub fn has_one_reading(text: &str) -> bool {
    let mut before = 0;
    let is_plain = |byte: u8| match (std::mem::replace(&mut before, byte), byte) {
        (b'/' | b'.', b'/') => false,
        _ => byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'_' | b'-' | b'.'),
    };
    text.bytes().all(is_plain) && !text.ends_with(['/', '.'])
}

fn start_of(root: &str, rest: &str) -> Start {
    let is_file = root.is_empty() || root.eq_ignore_ascii_case("file://");
    match root {
        _ if is_file && has_host(rest) => Start::Share,
        "" if rest.starts_with('/') => Start::Slash,
        "" => Start::Relative,
        _ if root.contains("://") => Start::Url,
        _ => Start::Drive,
    }
}

/// In `a//..` a file system leaves `a`, and a URL parser only the empty segment.
fn has_dots_after_empty_segment(path: &str) -> bool {
    let mut are_empty = Vec::new();
    path.trim_start_matches('/').split('/').any(|segment| match segment {
        "." => false,
        ".." => are_empty.pop() == Some(true),
        name => {
            are_empty.push(name.is_empty());
            false
        }
    })
}

/// On POSIX a drive is an ordinary name, which `..` removes.
fn leaves_first_segment(path: &str) -> bool {
    path.split_once('/').is_some_and(|(_, rest)| {
        resolve_under("", rest.trim_start_matches('/')).split('/').next() == Some("..")
    })
}

fn with_windows_separators(text: &str) -> Cow<'_, str> {
    match text.split_at_checked(1) {
        Some((drive, rest)) if has_drive(text) => {
            (drive.to_ascii_uppercase() + &rest.replace('\\', "/")).into()
        }
        Some(("\\", _)) if has_host(text) => text.replace('\\', "/").into(),
        _ => text.into(),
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

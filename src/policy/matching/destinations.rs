//! Every place to which a common server could take a path or URL. A `deny` fires on any of them.
//!
//! A server may parse the text as a URL, decode it, take the path of a `file:` URL, and resolve the
//! result as POSIX or Windows does. Each function here tries the choices of one such step.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use url::Url;

use super::origin::Origin;
use super::segments::{
    SEPARATORS, decode, decode_once, has_host, is_padding, loosen, resolve, resolve_under,
    split_drive, split_name, split_root,
};

/// No system opens a longer path, and a URL has named its server well before that.
const MAX_PLACE_LEN: usize = 128 << 10;
/// What Windows puts before a drive or `UNC` to name it as a device.
const DEVICE_PREFIXES: [&str; 3] = ["//?/", "//./", "/??/"];

/// Whether any destination passes the test. `//host/a` is also read as a URL with this scheme.
pub fn any(text: &str, scheme: Option<&str>, test: impl Fn(&str) -> bool) -> bool {
    let mut parsed = Vec::from_iter(text.split_once('\0').map(|(start, _)| start.to_owned()));
    let url = text.trim_matches(|c| is_padding(c) || c < ' ').replace(['\t', '\r', '\n'], "");
    parsed.extend(as_url(&url));
    if url.starts_with(SEPARATORS) {
        parsed.extend(as_reference(&url, scheme));
    }
    parsed.push(text.to_owned());
    parsed.sort();
    parsed.dedup();

    // Most choices lead to the same few places. The key is random, so no caller can make two collide.
    let (key, seen) = (RandomState::new(), RefCell::new(HashSet::new()));
    let test_once = |place: &str| {
        let place = place.split_at(place.floor_char_boundary(MAX_PLACE_LEN)).0;
        seen.borrow_mut().insert(key.hash_one(place)) && test(place)
    };
    parsed.iter().any(|text| any_decoded(text, &test_once))
}

/// Returns what browsers and Node make of a URL, and what RFC 3986 and Python do.
fn as_url(text: &str) -> Vec<String> {
    let whatwg = Url::parse(text).ok().filter(|url| !url.cannot_be_a_base());
    let spellings = whatwg.as_ref().map(Url::as_str).into_iter().chain([text]);
    spellings.flat_map(with_canonical_origin).collect()
}

/// Does the same for a text that begins with a separator, and so needs a base.
fn as_reference(text: &str, scheme: Option<&str>) -> Vec<String> {
    let has_two = text.get(1..).is_some_and(|rest| rest.starts_with(SEPARATORS));
    let remote = scheme.filter(|_| has_two).map(|scheme| as_url(&format!("{scheme}:{text}")));
    let local = [format!("file:{text}"), format!("file://{text}")];
    let local = local.iter().filter_map(|text| Some(Url::parse(text).ok()?.path().to_owned()));
    local.chain(remote.into_iter().flatten()).collect()
}

/// Also removes the query and the fragment.
fn with_canonical_origin(url: &str) -> Vec<String> {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (root, path) = split_root(url);
    let Some(origin) = Origin::split(root) else { return vec![url.to_owned()] };
    let (server, port) = origin.canonical();
    // The default port of most schemes is not known here, so any port could be it.
    let portless = (port.is_none() || !origin.is_web()).then(|| format!("{server}{path}"));
    port.map(|port| format!("{server}:{port}{path}")).into_iter().chain(portless).collect()
}

fn any_decoded(text: &str, test: &impl Fn(&str) -> bool) -> bool {
    let fully = decode(text).0;
    let loosened = loosen(&fully);
    let mut spellings = vec![text.to_owned(), decode_once(text), fully, loosened];
    spellings.dedup();
    spellings.iter().any(|text| paths_of(text).any(|path| any_resolved(path, test)))
}

/// Returns the text, and for a `file:` URL also its path, with the host and without it.
fn paths_of(text: &str) -> impl Iterator<Item = &str> {
    let split = text.split_at_checked("file:".len());
    let rest = split.filter(|(start, _)| start.eq_ignore_ascii_case("file:")).map(|(_, it)| it);
    let local = rest.and_then(|rest| rest.strip_prefix("//")).map(|rest| split_name(rest).1);
    let with_host = rest.filter(|rest| !rest.starts_with("///"));
    // Python's `url2pathname` takes the letter before any colon or bar for the drive.
    let from_drive = local.and_then(|path| path.get(path.find([':', '|'])?.checked_sub(1)?..));
    [text].into_iter().chain(with_host).chain(local).chain(from_drive)
}

fn any_resolved(path: &str, test: &impl Fn(&str) -> bool) -> bool {
    let on_posix = resolve(path);
    // Windows drops a name's final dots and spaces only after it has resolved `..`.
    let test_on_windows = |resolved: &String| {
        let trimmed = loosen(resolved);
        *resolved != on_posix && test(resolved) || trimmed != *resolved && test(&resolve(&trimmed))
    };
    test(&on_posix) || on_windows(&path.replace('\\', "/")).iter().any(test_on_windows)
}

fn on_windows(path: &str) -> Vec<String> {
    let Some(device) = DEVICE_PREFIXES.iter().find_map(|prefix| path.strip_prefix(prefix)) else {
        return on_drive_or_share(path);
    };
    // To Windows itself a `..` can remove the device's name, and to most libraries it cannot.
    let resolved = resolve_under("", &format!("/{device}"));
    let by_device = |path: &str| match split_name(path.trim_start_matches('/')) {
        (name, rest) if name.eq_ignore_ascii_case("UNC") => on_drive_or_share(&format!("/{rest}")),
        (name, _) if split_drive(name).is_some() => on_drive_or_share(path),
        // A volume's id could stand for any drive.
        (_, rest) => vec![resolve_under("", rest)],
    };
    [by_device(device), by_device(&resolved)].concat()
}

/// A share comes back as `/host/share`, which is also how a rule's `//host/share` is kept.
fn on_drive_or_share(path: &str) -> Vec<String> {
    let mut found = Vec::new();
    // `/C:/a` and `/C|/a` are paths of URLs, and `C:a` starts from the drive's working folder.
    let names = path.trim_start_matches('/');
    if let [letter @ (b'A'..=b'Z' | b'a'..=b'z'), b':' | b'|', ..] = *names.as_bytes() {
        let rest = format!("/{}", names.split_at(2).1);
        found.push(resolve_under(&format!("{}:", char::from(letter)), &rest));
    }
    if has_host(path) {
        let (host, rest) = split_name(names);
        let (share, rest) = split_name(rest.trim_start_matches('/'));
        found.push(resolve_under(&format!("/{host}/{share}"), rest));
        // The share `C$` is the drive `C:`, and the host may be the server itself.
        let letter = share.strip_suffix('$').filter(|letter| letter.len() == 1);
        found.extend(letter.map(|letter| resolve_under(&format!("{letter}:"), rest)));
    }
    found.push(resolve(path));
    found.dedup();
    found
}

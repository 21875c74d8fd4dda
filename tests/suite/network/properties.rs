//! Whatever a request line is, the API receives exactly what the rules approved.

use percent_encoding::percent_decode_str;
use proptest::prelude::*;

use super::{Served, allow, deny};
use crate::support::seeded::samples;

const METHODS: [&str; 7] = ["GET", "GET", "GET", "POST", "POST", "DELETE", "TRACE"];
const PIECES: [&str; 28] = [
    "/",
    "/",
    "/",
    "/open",
    "/open",
    "/secret",
    "/secret",
    "a",
    "b",
    "secret",
    "SECRET",
    "%73ecret",
    "%61",
    ".",
    "..",
    "%2e",
    "%2F",
    "%2f",
    "%5c",
    "\\",
    ";",
    "%3B",
    "%25",
    "%20",
    "%C3%A9",
    "?x=/..",
    "%3F",
    "/info/refs",
];

/// The policy below, in other words, for a path that a server has read.
fn is_allowed(method: &str, path: &str) -> bool {
    let parts = Vec::from_iter(path.split('/').skip(1));
    let is_denied = parts.get(1).is_some_and(|it| it.eq_ignore_ascii_case("secret"));
    parts[0] == "open" && !is_denied && (method == "GET" || method == "POST" && parts.len() == 2)
}

/// The ways in which servers read a path: as it is, decoded, and without parameters and dot segments.
fn readings(path: &str) -> Vec<String> {
    let decoded = percent_decode_str(path).decode_utf8_lossy().replace('\\', "/");
    let bare = Vec::from_iter(decoded.split('/').map(|it| it.split(';').next().unwrap())).join("/");
    let resolved = |text: &str| {
        url::Url::parse(&format!("http://api{}", text.replace("//", "/")))
            .unwrap()
            .path()
            .to_owned()
    };
    vec![
        path.into(),
        resolved(path),
        resolved(&decoded.replace('?', "%3F")),
        resolved(&bare.replace('?', "%3F")),
        decoded,
    ]
}

#[tokio::test]
async fn the_api_receives_exactly_the_method_and_path_that_were_approved() {
    let rules = allow("hub", "requests = ['GET /open/**', 'POST /open/*']")
        + &deny("hub", "requests = ['* /open/secret/**']");
    let (served, mut passed) = (Served::with(&rules).await, 0);
    let pieces = prop::collection::vec(prop::sample::select(&PIECES[..]), 0..5);
    let lines = (
        prop::sample::select(&METHODS[..]),
        prop::sample::select(&["/open/", "/open/", "/open", "/"][..]),
        pieces,
    );
    for (method, start, pieces) in samples(1_500, lines) {
        let asked = format!("{start}{}", pieces.concat());
        let status = served.status_of(method, &asked, "\n").await;
        match &served.mock.take()[..] {
            [] => assert!([400, 403].contains(&status), "{method} {asked}: {status}"),
            [line] => {
                let (received_method, target) = line.split_once(' ').unwrap();
                let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
                assert_eq!((received_method, decoded(target)), (method, decoded(&asked)));
                for path in readings(target.split('?').next().unwrap()) {
                    assert!(is_allowed(method, &path), "{method} {asked} can be read as {path}");
                }
                passed += 1;
            }
            several => panic!("{method} {asked} became {several:?}"),
        }
    }
    assert_eq!(
        served.audited("hub", &["decision"]).iter().filter(|it| *it == "allow").count(),
        passed
    );
    assert!((150..1_000).contains(&passed), "{passed} passed");
}

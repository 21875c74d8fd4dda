//! Path and URL rules, held against the resolvers of Node and Python on seeded spellings.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::support::peers::PEERS;
use crate::support::seeded::samples;
use crate::support::{World, finish, peer};

const SPELLINGS: usize = 2500;
/// So many spellings of each outcome show that a rule was put to the test.
const ENOUGH: usize = 15;
/// One `..` leads from here to the places that the rules name.
const NEAR: &str = "/srv";
/// No spelling climbs out of this. `"*"` makes no promise for a relative path.
const FAR: &str = "/1/2/3/4/5/6/7/8/9";

const PATH_STARTS: &str = r"/srv /srv /srv/a /srv/a /srv/b /SRV //srv ///srv \srv C:/srv C:\srv
    C:\srv\a c:/srv/a C: C:/.. C:/../../srv C:\x/.. C:..\srv D:\srv /C:/srv \\?\C:\srv //./C:/srv
    \\.\D:\..\C:\srv \\?\UNC\host\srv \\host\srv \\host\srv\a //host/srv //host/srv/a //host/x/../srv
    file:///srv file:/srv FILE://localhost/srv file:srv file:///C:/srv file:///C|/srv file://C:/srv
    file:\\\srv file://host/srv file:////host/srv file:///x/C:/srv .. a";
const SCHEMES: &str = r"https:// https:// https:// https:// https:// HTTPS:// https: https:/
    https:/// https:\\ // \\ http://";
const USERS: [&str; 12] = [
    "",
    "",
    "",
    "",
    "",
    "",
    "x@",
    "x:y@",
    "site.example@",
    r"other.example\@",
    "other.example#@",
    "site.example:1@",
];
const HOSTS: &str = "site.example site.example site.example site.example SITE.example site.example.
    site%2eexample site。example ｓite.example other.example 10.0.0.1 10.1 0xa.0.0.1 012.0.0.1 167772161";
const PORTS: [&str; 8] = ["", "", "", "", ":443", ":0443", ":", ":8443"];
const SEPARATORS: &str = r"/ / / / / / / \ \ // %2f %5C";
const NAMES: &str = "a a a a a b b A %61 srv .. .. . %2e%2e .%2E a. a;x a?x a#x x?/.. ;";

fn one_of(words: &'static str) -> impl Strategy<Value = &'static str> {
    select(Vec::from_iter(words.split_whitespace()))
}

fn after(start: impl Strategy<Value = String>) -> BTreeSet<String> {
    let steps = prop::collection::vec((one_of(SEPARATORS), one_of(NAMES)), 0..4);
    let join = |(start, steps): (String, Vec<_>)| {
        steps.into_iter().fold(start, |text, (separator, name)| text + separator + name)
    };
    samples(SPELLINGS, (start, steps).prop_map(join)).into_iter().collect()
}

/// A spelling, and where the resolvers take it, as `KIND PLACE` in lower case with slashes.
struct Spelling {
    text: String,
    places: Vec<String>,
}

async fn resolve(world: &World, texts: &BTreeSet<String>, folder: &str) -> Vec<Spelling> {
    world.write("spellings.json", json!(texts).to_string());
    let mut all: Vec<_> =
        texts.iter().map(|text| Spelling { text: text.clone(), places: Vec::new() }).collect();
    for (program, script) in [("node".into(), "resolve.mjs"), (peer("PEER_PYTHON"), "resolve.py")] {
        let script = format!("{PEERS}/{script}");
        let printed =
            finish(&mut world.command(&program, &[&script, "spellings.json", folder])).await;
        let found: Vec<Vec<(String, String)>> = serde_json::from_str(&printed.success()).unwrap();
        assert_eq!(found.len(), all.len());
        for (spelling, places) in all.iter_mut().zip(found) {
            spelling.places.extend(places.into_iter().map(|(kind, place)| match kind.as_str() {
                "windows" => format!("{kind} {}/", without_device(&place)),
                _ => format!("{kind} {place}/"),
            }));
        }
    }
    all
}

fn without_device(path: &str) -> String {
    let path = path.to_lowercase().replace('\\', "/");
    match path.strip_prefix("//?/").or(path.strip_prefix("//./")) {
        Some(rest) => rest.strip_prefix("unc").map_or(rest.to_owned(), |share| format!("/{share}")),
        None => path,
    }
}

/// Has the binary run a `[[tests]]` entry for each text.
async fn assert_all(world: &World, rules: &str, texts: &[&str], expect: &str) {
    let test = |text: &&str| {
        let text = Value::from(*text);
        format!(
            "[[tests]]\nname = {text}\ntarget = 's'\ntool = 't'\nargs.a = {text}\nexpect = '{expect}'\n"
        )
    };
    let tests: String = texts.iter().map(test).collect();
    let start = "version = 1\nservers.s.command = ['unused']\n[[roles.r.allow]]\ntarget = 's'\ntools = ['t']";
    world.write("keystile.toml", format!("{start}\n{rules}\n{tests}"));
    let printed = finish(&mut world.keystile(&["check"])).await.success();
    assert!(printed.contains(&format!(" {} test(s) passed", texts.len())), "{printed}");
}

/// Whatever `leads_astray` picks is refused, and the `ordinary` spelling is not.
async fn check(
    world: &World,
    rules: &str,
    all: &[Spelling],
    leads_astray: impl Fn(&str) -> bool,
    ordinary: &str,
) {
    let astray = all.iter().filter(|one| one.places.iter().any(|place| leads_astray(place)));
    let astray: Vec<&str> = astray.map(|one| one.text.as_str()).collect();
    println!("{} of {} spellings lead astray under {rules:?}", astray.len(), all.len());
    assert!((ENOUGH..all.len() - ENOUGH).contains(&astray.len()), "{rules}: {}", astray.len());
    assert_all(world, rules, &astray, "deny").await;
    assert_all(world, rules, &[ordinary], "allow").await;
}

/// Each place is a matcher, the starts of what lies within it, and a spelling that lies outside.
async fn check_denies(texts: &BTreeSet<String>, places: &[(&str, &[&str], &str)]) {
    let world = World::new().await;
    for (name, folder) in [("a", NEAR), ("'*'", FAR)] {
        let all = resolve(&world, texts, folder).await;
        for (matcher, within, outside) in places {
            let rules = format!("[[roles.r.deny]]\ntarget = 's'\nargs.{name} = {{ {matcher} }}");
            let is_within = |place: &str| within.iter().any(|start| place.starts_with(start));
            check(&world, &rules, &all, is_within, outside).await;
        }
    }
}

/// The same with a spelling that lies inside. Resolvers of other kinds than those named do not count.
async fn check_allows(texts: &BTreeSet<String>, places: &[(&str, &[&str], &str)]) {
    let world = World::new().await;
    let all = resolve(&world, texts, NEAR).await;
    for (matcher, within, inside) in places {
        let is_outside = |place: &str| {
            within.iter().any(|start| start.split(' ').next() == place.split(' ').next())
                && !within.iter().any(|start| place.starts_with(start))
        };
        check(&world, &format!("args.a = {{ {matcher} }}"), &all, is_outside, inside).await;
    }
}

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn no_spelling_takes_a_path_past_a_rule() {
    let texts = after(one_of(PATH_STARTS).prop_map(String::from));
    let rooted: &[&str] = &["posix /srv/a/", "windows c:/srv/a/"];
    let (on_drive, on_share) = (&["windows c:/srv/a/"], &["windows //host/srv/a/"]);
    let denied: [(_, &[_], _); 5] = [
        ("under = '/srv/a'", rooted, r"C:\srv\b"),
        ("glob = '/srv/a/**'", rooted, "/srv/ab"),
        ("under = 'file:///srv/a'", rooted, "file:///srv/b"),
        (r"under = 'C:\srv\a'", on_drive, r"D:\srv\a"),
        (r"under = '\\host\srv\a'", on_share, r"\\host\srv\b"),
    ];
    check_denies(&texts, &denied).await;
    let allowed: [(_, &[_], _); 4] = [
        ("under = '/srv/a'", rooted, "/srv/a/b"),
        ("glob = '/srv/a/**'", rooted, "/srv/a/b"),
        (r"under = 'C:\srv\a'", on_drive, r"c:\srv\a\b"),
        (r"under = '\\host\srv\a'", on_share, r"\\host\srv\a\b"),
    ];
    check_allows(&texts, &allowed).await;
}

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn no_spelling_takes_a_url_past_a_rule() {
    let parts = (one_of(SCHEMES), select(&USERS), one_of(HOSTS), select(&PORTS));
    let texts =
        after(parts.prop_map(|(scheme, user, host, port)| [scheme, user, host, port].concat()));
    let (site, page) = (&["web https://site.example/"], &["web https://site.example/a/"]);
    let denied: [(_, &[_], _); 4] = [
        ("under = 'https://site.example'", site, "https://site.example.org"),
        ("under = 'https://Site.example:443/a'", page, "https://site.example/b"),
        ("glob = 'https://*.example/a/**'", page, "https://site.example/b"),
        ("under = 'https://10.0.0.1'", &["web https://10.0.0.1/"], "https://10.0.0.10"),
    ];
    check_denies(&texts, &denied).await;
    let allowed: [(_, &[_], _); 3] = [
        ("under = 'https://site.example'", site, "https://site.example?q=1"),
        ("under = 'https://site.example/a'", page, "https://site.example/a/b#c"),
        ("glob = 'https://site*/**'", &["web https://site"], "https://site.example:8443/a"),
    ];
    check_allows(&texts, &allowed).await;
}

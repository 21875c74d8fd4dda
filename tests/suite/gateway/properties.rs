//! Seeded property tests.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use keystile::engine::Authority;
use keystile::modules::gateway::{ARGUMENTS, RESOURCE, SELECTORS, TOOL, target_schema};
use keystile::policy::{Attribute, Catalog, Diagnostics, Document, Policy, Request, Source, Vars};
use keystile::protocol::JsonBuf;
use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::sample::select;
use regex_lite::RegexBuilder;
use serde_json::{Value, json};

use super::Rig;
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::seeded::samples;

struct Judge(Policy);

impl Judge {
    fn of_policy(text: String) -> Self {
        let (source, mut found) =
            (Source::new(Path::new("/policy.toml"), text), Diagnostics::default());
        let mut document = Document::parse(&source).unwrap();
        document.take("servers");
        let targets = vec![target_schema("s").into()];
        let catalog = Catalog {
            learns: false,
            targets,
            tables: Vec::new(),
            selectors: SELECTORS.iter().collect(),
        };
        let policy = Policy::read(document, &catalog, &mut found);
        assert!(!found.has_errors(), "{}", source.render(&found));
        Self(policy)
    }

    fn of_rules(rules: &[(&str, &str)]) -> Self {
        let rule = |(effect, rule): &(&str, &str)| {
            format!("[[roles.user.{effect}]]\ntarget = 's'\n{rule}\n")
        };
        let rules: String = rules.iter().map(rule).collect();
        Self::of_policy(format!(
            "version = 1\nroles.user.vars = {{ book = 'segment', unset = 'int' }}\n{rules}"
        ))
    }

    fn allows(&self, about: About) -> bool {
        let (role, vars) = (
            Arc::clone(self.0.roles.select(None).unwrap()),
            Vars::from([("book".into(), "mine".into())]),
        );
        let request = match about {
            About::Call(kind, name, arguments) => {
                let request = Request::new("s", kind).with(kind, Attribute::Text(name.into()));
                request.with(ARGUMENTS, Attribute::Arguments(Cow::Owned(arguments)))
            }
            About::Resource(uri) => {
                Request::new("s", RESOURCE).with(RESOURCE, Attribute::Text(uri.into()))
            }
        };
        Authority { role, vars: &vars }.allows(&request)
    }
}

#[derive(Clone, Debug)]
enum About {
    Call(&'static str, String, JsonBuf),
    Resource(String),
}

fn tool_call(tool: &str, arguments: &Value) -> About {
    let arguments = JsonBuf::from(arguments.clone());
    About::Call(TOOL, tool.into(), arguments)
}

/// Mostly starts inside the root, then tries every way that we know of to leave it.
fn spelling(root: &'static str) -> impl Strategy<Value = String> {
    let names = [
        "a",
        "a",
        "b",
        "mine",
        "srv",
        "..",
        "..",
        ".",
        "",
        "%2e%2e",
        ".%2E",
        "%252e%252e",
        ".. ",
        "..;",
        ".\t.",
        "．．",
        "a?",
        "a#",
        "~",
        "%00",
        "%20",
    ];
    let separators = ["/", "/", "/", "/", "/", "/", "//", "\\", "%2f", "%2F", "%5C", "%252F", ""];
    let steps = prop::collection::vec((select(separators.to_vec()), select(names.to_vec())), 0..5);
    steps.prop_map(move |steps| {
        steps.into_iter().fold(root.to_owned(), |path, (slash, name)| path + slash + name)
    })
}

/// Where a path leads for each kind of server, worked out with the `url` crate and by hand.
fn destinations(path: &str) -> Vec<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let resolve = |path: &str| {
        let mut kept = Vec::new();
        for name in path.split('/').filter(|name| !["", "."].contains(name)) {
            if name == ".." {
                kept.pop();
            } else {
                kept.push(name);
            }
        }
        format!("/{}/", kept.join("/"))
    };
    let mut all = Vec::new();
    for decoded in [path.to_owned(), decode(path), decode(&decode(path))] {
        for text in [decoded.clone(), decoded.replace('\\', "/"), decoded.replace('．', ".")] {
            let tidied: Vec<&str> =
                text.split('/').map(|name| name.split(';').next().unwrap().trim()).collect();
            let as_url = url::Url::parse(&format!("http://host{text}")).unwrap();
            all.extend([resolve(&text), resolve(&tidied.join("/")), resolve(as_url.path())]);
        }
    }
    all
}

fn assert_none_escapes(
    spellings: Vec<String>,
    is_allowed: impl Fn(&str) -> bool,
    stays: impl Fn(&str) -> bool,
) {
    let (allowed, refused): (Vec<_>, Vec<_>) =
        spellings.into_iter().partition(|path| is_allowed(path));
    let escapes = |path: &&String| !destinations(path).iter().all(|place| stays(place));
    assert_eq!(allowed.iter().find(escapes), None);
    // Both outcomes are common, so the property was put to the test.
    assert!(allowed.len() > 300 && refused.iter().filter(escapes).count() > 300);
}

#[test]
fn no_spelling_of_a_path_escapes_under() {
    let judge =
        Judge::of_rules(&[("allow", "tools = ['t']\nargs.path = { under = '/srv/{book}' }")]);
    let is_allowed = |path: &str| judge.allows(tool_call("t", &json!({ "path": path })));
    assert_none_escapes(samples(6000, spelling("/srv/mine")), is_allowed, |place| {
        place.starts_with("/srv/mine/")
    });
}

#[test]
fn no_spelling_of_a_path_gets_past_a_deny() {
    let judge = Judge::of_rules(&[
        ("allow", "tools = ['t']"),
        ("deny", "args.path = { under = '/srv/a' }"),
    ]);
    let is_allowed = |path: &str| judge.allows(tool_call("t", &json!({ "path": path })));
    assert_none_escapes(samples(6000, spelling("/srv")), is_allowed, |place| {
        !place.starts_with("/srv/a/")
    });
}

#[test]
fn no_spelling_of_a_uri_escapes_a_template() {
    for (tail, deepest) in [("**", usize::MAX), ("{name:segment}", 4)] {
        let judge =
            Judge::of_rules(&[("allow", &format!("resources = ['x://host/srv/{{book}}/{tail}']"))]);
        let is_allowed = |path: &str| judge.allows(About::Resource(format!("x://host{path}")));
        let stays =
            |place: &str| place.starts_with("/srv/mine/") && place.matches('/').count() <= deepest;
        assert_none_escapes(samples(12_000, spelling("/srv/mine")), is_allowed, stays);
    }
}

/// Release 0.1.0 used `regex-lite`, so that says what a regex in a policy means.
#[test]
fn a_regex_means_what_it_did_in_the_release() {
    let parts = r"a a b K k é É ſ . . . * * + ? *? {2} {0,2} {1,} | ^ $ \A \z \b \B \< \> \b{start-half}
        \b{end-half} \w \W \d \D \s \S \n \r \x4b \u{e9} \xE9 \- \/ (?i) (?i) (?s) (?-s) (?m) (?R) (?mR) (?u) (?-u)
        (?U) (?x) (a|é) (?i:k|.) (?-i:a) (?P<n>.) ((?i)b|k) (.\B)* () [a-k] [^a] [^é] [é-ſ] [X-b] [^\W\d]
        [\s\S] [^\s\S] [[:upper:]] [[:^alpha:]] [^[:lower:]_] []a] [a-] [a&&b] [[a]] \pL ( [";
    let letters = [
        "a", "A", "b", "k", "K", "K", "x", "é", "É", "ſ", "🐝", "1", "٣", "_", " ", "\u{a0}", "\n",
        "\r",
    ];
    let texts = samples(60, prop::collection::vec(select(letters.to_vec()), 0..4));
    let texts =
        Vec::from_iter(texts.iter().map(|text| text.concat()).chain(letters.map(String::from)));
    let parts = prop::collection::vec(select(Vec::from_iter(parts.split_whitespace())), 1..5);
    let (mut matches, mut loaded) = (0, 0);
    for (parts, is_deny) in samples(2000, (parts, any::<bool>())) {
        // `regex-lite` repeats the `a` in `a(?i)*`, which we refuse.
        let repeats_flags = |pair: &[&str]| {
            let is_flags = pair[0].starts_with("(?") && !pair[0].contains([':', '<']);
            is_flags && pair[1].starts_with(['*', '+', '?', '{'])
        };
        if parts.windows(2).any(repeats_flags) {
            continue;
        }
        let regex = parts.concat();
        let build = |text: &str| RegexBuilder::new(text).dot_matches_new_line(is_deny).build();
        let Ok(before) = build(&regex).and_then(|_| build(&format!(r"\A(?:{regex})\z"))) else {
            continue;
        };
        let rule = format!("tools = ['t']\nargs.a.regex = '{regex}'");
        let judge = match is_deny {
            true => Judge::of_rules(&[("allow", "tools = ['t']"), ("deny", &rule)]),
            false => Judge::of_rules(&[("allow", &rule)]),
        };
        loaded += 1;
        for text in &texts {
            let is_match = judge.allows(tool_call("t", &json!({ "a": text }))) != is_deny;
            assert_eq!(is_match, before.is_match(text), "{regex} on {text:?}");
            matches += usize::from(is_match);
        }
    }
    assert!(loaded > 1000 && matches > 3000, "{loaded} {matches}");
}

fn arguments() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        6 => spelling("/srv/mine").prop_map(Value::from),
        1 => select(vec![json!("/srv/mine/.env"), json!("mine"), json!(null), json!(true), json!(3), json!(7.5)]),
        1 => any::<String>().prop_map(Value::from),
    ];
    let value = leaf
        .prop_recursive(2, 4, 2, |inner| prop::collection::vec(inner, 0..3).prop_map(Value::from));
    let key = select(vec!["path", "path", "path", "path", "Path", "n"]);
    prop::collection::btree_map(key, value, 0..3).prop_map(|members| json!(members))
}

#[test]
fn adding_a_deny_never_allows_more() {
    const RULES: [&str; 9] = [
        "tools = ['*']",
        "tools = ['a']",
        "tools = ['?']\nargs.path = { under = '/srv/{book}' }",
        "tools = ['b']\nargs.n = { max = 5 }",
        "tools = ['a', 'b']\nargs.path = { each = { glob = '**/a' } }",
        "tools = ['a']\nargs.n = '{unset}'",
        "prompts = ['a']\nargs.path = { regex = '.*b' }",
        "resources = ['x://host/srv/**']",
        "resources = ['x://host/srv/{book}/*']",
    ];
    let denies = [&RULES[..], &["", "args.'*' = { glob = '.env' }"]].concat();
    let rule = prop_oneof![3 => (Just("allow"), select(RULES.to_vec())), 1 => (Just("deny"), select(denies.clone()))];
    let requests = prop::collection::vec((0..4, arguments(), spelling("x://host/srv/mine")), 16);
    let mut narrowed = 0;
    for (mut rules, added, place, requests) in
        samples(256, (prop::collection::vec(rule, 1..6), select(denies), 0..6_usize, requests))
    {
        let before = Judge::of_rules(&rules);
        rules.insert(place.min(rules.len()), ("deny", added));
        let after = Judge::of_rules(&rules);
        for (kind, arguments, uri) in requests {
            let about = || match (kind, tool_call(["a", "b"][kind as usize % 2], &arguments)) {
                (2, About::Call(_, name, arguments)) => About::Call("prompt", name, arguments),
                (3, _) => About::Resource(uri.clone()),
                (_, call) => call,
            };
            let (was_allowed, is_allowed) = (before.allows(about()), after.allows(about()));
            assert!(was_allowed || !is_allowed, "{rules:?} {:?}", about());
            narrowed += usize::from(was_allowed && !is_allowed);
        }
    }
    assert!(narrowed > 50, "{narrowed}");
}

#[tokio::test]
async fn the_server_receives_exactly_what_the_engine_approved() {
    let rig = Rig::new(Protocol::Handshake).await;
    let judge = Judge::of_policy(rig.world.read("keystile.toml"));
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let extras = select(vec![
        json!({}),
        json!({ "task": {}, "uri": "x://y" }),
        json!({ "_meta": { "path": "/etc" } }),
    ]);
    let requests = (
        select(vec!["read", "read", "echo", "delete"]),
        arguments(),
        extras,
        select(PROTOCOLS.to_vec()),
        any::<bool>(),
    );
    let (mut approved, requests) = (Vec::new(), samples(300, requests));
    for (tool, arguments, mut params, protocol, is_respelt) in requests.clone() {
        (params["name"], params["arguments"]) = (json!(tool), arguments.clone());
        let respell = |text: String| match is_respelt {
            true => text.replace(r#""path":"#, "\"\\u0070ath\"\r\n:\t").replace("srv", r"s\u0072v"),
            false => text,
        };
        let reply =
            agent.in_protocol(protocol).edited("tools/call", params, &[], respell).await.json;
        let is_allowed = judge.allows(tool_call(tool, &arguments));
        assert_eq!(
            reply["result"].is_object() && reply["result"]["isError"] != true,
            is_allowed,
            "{reply}"
        );
        approved.extend(
            is_allowed
                .then(|| format!(r#""params":{{"name":"{tool}","arguments":{arguments}}}}}"#)),
        );
    }
    let received = rig.mock.received("tools/call");
    let params: Vec<&str> =
        received.iter().map(|one| one.text.split_once(r#""tools/call","#).unwrap().1).collect();
    assert_eq!(params, approved);
    assert!((50..requests.len() - 50).contains(&approved.len()));
    let allows = rig
        .world
        .audit()
        .into_iter()
        .filter(|line| line["target"] == "s" && line["decision"] == "allow");
    assert_eq!(allows.count(), approved.len());
}

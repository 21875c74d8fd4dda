//! Generates rules and requests for the servers `s` and `t`, and for `actor`, which has a profile.

use serde_json::{Map, Value, json};

use super::case::{Case, Request, Rule};
use crate::support::actor::{BOUND, FOREIGN};
use crate::support::random::Random;

/// What the mock server lists.
pub const TOOLS: [&str; 6] = ["read", "write", "read_all", "Read", "READ_ALL", "drop"];
pub const PROMPTS: [&str; 3] = ["greet", "Greet", "review"];
pub const RESOURCES: [&str; 6] = [
    "notes://mine/page/1",
    "notes://theirs/page/1",
    "notes://mine/page/7",
    "notes://mine/page/x",
    "notes://mine",
    "file:///srv/mine/a.md",
];
pub const TEMPLATES: [&str; 6] = [
    "notes://{book}/page/{n}",
    "notes://{book}",
    "notes://mine/page/{n}",
    "file:///{+path}",
    "notes://{book}/find{?q}",
    "keys://{name}",
];
pub const SUGGESTIONS: [&str; 6] = ["mine", "theirs", "1", "7", "ro", "/srv/mine/a.md"];

const TOOL_PATTERNS: [&str; 9] =
    ["read", "read", "write", "read*", "*", "Read", "r??d", "*_ALL", "drop"];
const PROMPT_PATTERNS: [&str; 5] = ["greet", "*", "Greet", "gr*", "rev?ew"];
const RESOURCE_PATTERNS: [&str; 12] = [
    "*",
    "notes://{book}/page/{p:int}",
    "notes://{book}/page/{n}",
    "notes://mine/**",
    "notes://*/page/*",
    "notes://{book}",
    "notes://theirs/**",
    "notes://mine/page/1",
    "notes://{b:segment}/page/7",
    "file:///srv/{book}/**",
    "file:///**",
    "notes://mine/{mode}",
];
const ODD_URIS: [&str; 9] = [
    "notes://mine/ro",
    "notes://mine/page/01",
    "notes://MINE/page/1",
    "notes://mine/page/1/",
    "notes://mine/page/1?x=1",
    "notes://mine/page/%31",
    "notes://mine/../theirs/page/1",
    "file:///srv/theirs/a.md",
    "keys://a",
];

/// An argument's name, matchers for it in TOML, and values in JSON with the likeliest first.
type Argument = (&'static str, &'static [&'static str], &'static [&'static str]);

const ARGUMENTS: [Argument; 5] = [
    (
        "path",
        &[
            "{ under = '/srv' }",
            "{ under = '/srv/{book}' }",
            "{ glob = '/srv/**/*.md' }",
            "{ glob = '**/.env' }",
            "{ glob = '/srv/{book}/*' }",
            "{ under = '/srv', max_len = 15 }",
            "{ one_of = [{ under = '/etc' }, { under = '/srv/mine' }] }",
        ],
        &[
            r#""/srv/mine/a.md""#,
            r#""/srv/theirs/a.md""#,
            r#""/srv/mine/.env""#,
            r#""/etc/hosts""#,
            r#""/srv/mine/../theirs/a.md""#,
            r#""/SRV/mine/A.MD""#,
            r#""a.md""#,
            r#""/srv/mine/%2e%2e/x""#,
            r#"["/srv/mine/a.md"]"#,
            "5",
        ],
    ),
    (
        "book",
        &[
            "'{book}'",
            "'mine'",
            "{ one_of = ['mine', 'theirs'] }",
            "{ regex = '[a-m]+e' }",
            "{ any = true }",
            "'{b:segment}'",
        ],
        &[r#""mine""#, r#""theirs""#, r#""MINE""#, r#""a/b""#, "null"],
    ),
    (
        "n",
        &["'{n}'", "1", "{ min = 1, max = 5 }", "{ min = 2 }", "'{i:int}'"],
        &["1", "7", "1.0", r#""1""#, "0", "true"],
    ),
    (
        "mode",
        &["'{mode}'", "'ro'", "{ max_len = 2 }", "true"],
        &[r#""ro""#, r#""rw""#, "true", r#""all""#],
    ),
    (
        "tags",
        &["{ each = { one_of = ['a', '{book}'] } }", "['a']", "{ max_len = 1 }"],
        &[r#"["a"]"#, r#"["a","mine"]"#, "[]", r#"["b"]"#, r#"{"mine":["/srv/mine/.env"]}"#],
    ),
];
const ANY_STRING: [&str; 5] = [
    "{ glob = '**/.env' }",
    "'theirs'",
    "'{book}'",
    "{ regex = '.*theirs.*' }",
    "{ under = '/etc' }",
];

pub fn case(random: &mut Random) -> Case {
    let mut case = Case::default();
    for _ in 0..6 {
        // A few arguments for each role, so that its requests often have the right ones.
        let arguments = random.several(&[ARGUMENTS.as_slice(), &ARGUMENTS[..2]].concat(), 3);
        let mut rules = Vec::new();
        for (is_allow, count) in [(true, 2 + random.below(4)), (false, random.below(4))] {
            rules.extend((0..count).map(|_| rule(random, is_allow, &arguments)));
        }
        let sessions = case.add_role(random, &rules);
        add_lists(&mut case, random, sessions, "/mcp/s");
        for _ in 0..26 {
            let route = if random.percent(94) { "/mcp/s" } else { "/mcp/t" };
            let (method, params) = request(random, &arguments);
            let request = Request::mcp(random, route, method, params);
            case.ask(random, sessions, 6, request);
        }
    }
    case
}

fn add_lists(case: &mut Case, random: &mut Random, sessions: [usize; 2], route: &'static str) {
    case.requests.push((random.pick(&sessions), Request::Grants));
    for session in sessions {
        for method in ["tools/list", "prompts/list", "resources/list", "resources/templates/list"] {
            case.requests.push((session, Request::mcp(random, route, method, json!({}))));
        }
    }
}

pub fn any_rule(random: &mut Random, is_allow: bool) -> Rule {
    rule(random, is_allow, &ARGUMENTS)
}

fn rule(random: &mut Random, is_allow: bool, arguments: &[Argument]) -> Rule {
    let mut rule = Rule::new(is_allow, if random.percent(92) { "s" } else { "t" });
    let lists: &[&str] = match random.below(if is_allow { 9 } else { 12 }) {
        0..=2 => &["tools"],
        3 => &["prompts"],
        4 | 5 => &["resources"],
        6 => &["tools", "prompts"],
        7 => &["tools", "resources"],
        8 => &["tools", "prompts", "resources"],
        _ => &[],
    };
    let patterns: [(_, &[_]); 3] = [
        ("tools", &TOOL_PATTERNS),
        ("prompts", &PROMPT_PATTERNS),
        ("resources", &RESOURCE_PATTERNS),
    ];
    for (key, patterns) in patterns.into_iter().filter(|(key, _)| lists.contains(key)) {
        rule.list(key, &random.several(patterns, if is_allow { 3 } else { 1 }));
    }
    if lists == ["resources"] || random.percent(if lists.is_empty() { 12 } else { 40 }) {
        return rule;
    }
    let (mut required, mut optional) = (Vec::new(), Vec::new());
    for (name, matchers, _) in random.several(arguments, 3) {
        let table = if is_allow && random.percent(40) { &mut optional } else { &mut required };
        table.push(format!("{name} = {}", random.pick(matchers)));
    }
    if !is_allow && random.percent(35) {
        required.truncate(random.below(2));
        required.push(format!("'*' = {}", random.pick(&ANY_STRING)));
    } else if is_allow && random.percent(6) {
        (required, optional) = Default::default();
    }
    if !required.is_empty() || optional.is_empty() {
        rule.set("args", format!("{{ {} }}", required.join(", ")));
    }
    if !optional.is_empty() {
        rule.set("optional_args", format!("{{ {} }}", optional.join(", ")));
    }
    if is_allow && random.percent(40) {
        rule.set("other_args", "'any'");
    }
    rule
}

fn values(random: &mut Random, arguments: &[Argument]) -> Map<String, Value> {
    let mut given = Map::new();
    for (name, _, values) in arguments {
        if random.percent(82) {
            let name = if random.percent(6) { name.to_uppercase() } else { name.to_string() };
            let value = if random.percent(35) { values[0] } else { random.favour(values) };
            given.insert(name, serde_json::from_str(value).unwrap());
        }
    }
    if random.percent(10) {
        given.insert("extra".into(), random.pick(&[json!(1), json!({ "deep": ["theirs"] })]));
    }
    given
}

fn request(random: &mut Random, arguments: &[Argument]) -> (&'static str, Value) {
    let mut given = values(random, arguments);
    let uri = if random.percent(70) { random.pick(&RESOURCES) } else { random.pick(&ODD_URIS) };
    let completion = |of: Value, name: &str, context: Value| {
        let argument = json!({ "name": name, "value": "" });
        (
            "completion/complete",
            json!({ "ref": of, "argument": argument, "context": { "arguments": context } }),
        )
    };
    match random.below(20) {
        0..=8 => {
            let odd = ["read ", "unlisted"];
            let name = if random.percent(94) { random.favour(&TOOLS) } else { random.pick(&odd) };
            (
                "tools/call",
                json!({ "name": name, "arguments": random.percent(95).then_some(given) }),
            )
        }
        9..=11 => ("prompts/get", json!({ "name": random.favour(&PROMPTS), "arguments": given })),
        12..=14 => ("resources/read", json!({ "uri": uri })),
        15 => ("resources/subscribe", json!({ "uri": uri })),
        16 | 17 => {
            given.retain(|_, value| value.is_string());
            let of = json!({ "type": "ref/prompt", "name": random.favour(&PROMPTS) });
            completion(of, random.pick(arguments).0, given.into())
        }
        _ => {
            let of = json!({ "type": "ref/resource", "uri": random.favour(&TEMPLATES) });
            let context =
                random.favour(&[json!({}), json!({ "book": "mine" }), json!({ "book": "theirs" })]);
            completion(of, random.favour(&["book", "n", "path"]), context)
        }
    }
}

const ACTOR_TOOLS: [&str; 4] = [
    "poll_coordination_bus",
    "get_host_capabilities",
    "post_coordination_note",
    "get_benchmark_series",
];

/// Rules that are often wider than the profile `lba-actor`, which must hold them down.
pub fn actor_case(random: &mut Random) -> Case {
    let mut case = Case::default();
    for _ in 0..4 {
        let mut everything = Rule::new(true, "actor");
        for key in ["tools", "prompts", "resources"] {
            everything.list(key, &["*"]);
        }
        let mut rules = Vec::from_iter(random.percent(60).then_some(everything));
        for (is_allow, count) in [(true, 1 + random.below(2)), (false, random.favour(&[0, 1, 2]))] {
            rules.extend((0..count).map(|_| actor_rule(random, is_allow)));
        }
        let sessions = case.add_role(random, &rules);
        add_lists(&mut case, random, sessions, "/mcp/actor");
        for _ in 0..16 {
            let (method, params) = actor_request(random);
            let request = Request::mcp(random, "/mcp/actor", method, params);
            case.ask(random, sessions, 25, request);
        }
    }
    case
}

fn actor_rule(random: &mut Random, is_allow: bool) -> Rule {
    let mut rule = Rule::new(is_allow, "actor");
    let (lists, most) = (random.below(4), if is_allow { 3 } else { 1 });
    if lists != 0 {
        rule.list(
            "tools",
            &random.several(&[ACTOR_TOOLS.as_slice(), &["*", "*", "get_*"]].concat(), most),
        );
        if random.percent(25) {
            rule.set(
                if is_allow { "optional_args" } else { "args" },
                "{ tail = { min = 5, max = 500 } }",
            );
        }
    }
    if lists == 0 || (lists != 1 && is_allow) {
        let patterns = [
            "*",
            "lba-capture://session/**",
            "lba-capture://session/{capture}",
            "lba-capture://session/*/batch",
            "lba-capture://session/{capture}/batch?afterFrame={f:int}&afterSample={s:int}&limit={l:int}",
        ];
        rule.list("resources", &random.several(&patterns, most));
    }
    if lists == 3 && random.percent(40) {
        rule.list("prompts", &["*"]);
    }
    rule
}

fn actor_request(random: &mut Random) -> (&'static str, Value) {
    match random.below(12) {
        0 => ("prompts/get", json!({ "name": "greet", "arguments": {} })),
        1..=6 => {
            let tails = [
                json!({}),
                json!({ "tail": 10 }),
                json!({ "tail": 1 }),
                json!({ "tail": 101 }),
                json!({ "run": "x" }),
            ];
            (
                "tools/call",
                json!({ "name": random.favour(&ACTOR_TOOLS), "arguments": random.favour(&tails) }),
            )
        }
        _ => {
            let parts = [
                "",
                "/batch",
                "/batch?afterFrame=0&afterSample=0&limit=12",
                "/batch?afterFrame=0&afterSample=0&limit=13",
                "/other",
            ];
            let (capture, part) = (random.favour(&[BOUND, FOREIGN]), random.favour(&parts));
            ("resources/read", json!({ "uri": format!("lba-capture://session/{capture}{part}") }))
        }
    }
}

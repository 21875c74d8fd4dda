//! A generated policy, with the sessions and requests that try it.

use std::fmt;

use serde_json::{Value, json};

use crate::support::actor::{BOUND, FOREIGN};
use crate::support::client::{PROTOCOLS, Protocol};
use crate::support::random::Random;
use crate::support::{GENERAL, OTHER};

/// Outcomes call these A, B, C and D. No rule names the last.
pub const CHANNELS: [&str; 4] = [
    GENERAL,
    OTHER,
    "c4e1f7a9-2b6d-4d08-8a35-71f0b9e6d2c4",
    "e8a25c13-94f7-4b60-a1dc-5b3e7f08c962",
];

#[derive(Debug, Default)]
pub struct Case {
    /// The roles' tables. The rest of the policy is the same for each case.
    pub roles: String,
    pub sessions: Vec<Session>,
    /// In order, each with the index of its session.
    pub requests: Vec<(usize, Request)>,
}

#[derive(Debug)]
pub struct Session {
    pub role: String,
    pub vars: Vec<(&'static str, &'static str)>,
}

#[derive(Clone, Debug)]
pub enum Request {
    /// `GET /v1/session`.
    Grants,
    /// An `event_id` or `reply_to` of `own CHANNEL` or `other CHANNEL` stands for a new message.
    Mcp {
        route: &'static str,
        protocol: Protocol,
        method: &'static str,
        params: Value,
    },
    Activity(Value),
    /// The words after `explain`, but for the session's.
    Explain(Vec<String>),
}

impl fmt::Display for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, json!(self.vars))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grants => f.write_str("GET /v1/session"),
            Self::Mcp { route, protocol, method, params } => {
                write!(f, "{route} {} {method} {}", protocol.version(), sorted(params))
            }
            Self::Activity(report) => write!(f, "/v1/activity {}", sorted(report)),
            Self::Explain(words) => write!(f, "explain {}", words.join(" ")),
        }
    }
}

/// So that a case reads the same whether or not serde_json keeps the order of members.
fn sorted(value: &Value) -> Value {
    let mut value = value.clone();
    value.sort_all_objects();
    value
}

impl Request {
    pub fn mcp(
        random: &mut Random,
        route: &'static str,
        method: &'static str,
        params: Value,
    ) -> Self {
        // The stateless version has no `resources/subscribe`.
        let protocol = if method == "resources/subscribe" {
            Protocol::Handshake
        } else {
            random.pick(&PROTOCOLS)
        };
        Self::Mcp { route, protocol, method, params }
    }

    /// The same question for `explain`, if it can ask it.
    pub fn explained(&self) -> Option<Self> {
        let words = match self {
            Self::Activity(report) => {
                let args = report.get("channel").map_or(json!({}), |id| json!({ "channel": id }));
                vec!["activity".into(), format!("--args={args}")]
            }
            Self::Mcp { route, method, params, .. } => {
                let target = route.trim_start_matches("/mcp/").to_owned();
                let (name, args) =
                    (params["name"].as_str(), format!("--args={}", sorted(&params["arguments"])));
                match *method {
                    "tools/call" => vec![target, format!("--tool={}", name?), args],
                    "prompts/get" => vec![target, format!("--prompt={}", name?), args],
                    "resources/read" => {
                        vec![target, format!("--resource={}", params["uri"].as_str()?)]
                    }
                    _ => return None,
                }
            }
            Self::Grants | Self::Explain(_) => return None,
        };
        Some(Self::Explain(words))
    }
}

/// One `allow` or `deny`, as its keys and their values in TOML.
#[derive(Clone, Debug)]
pub struct Rule {
    pub is_allow: bool,
    pub keys: Vec<(&'static str, String)>,
}

impl Rule {
    pub fn new(is_allow: bool, target: &str) -> Self {
        Self { is_allow, keys: vec![("target", format!("{target:?}"))] }
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<String>) {
        self.keys.retain(|(earlier, _)| *earlier != key);
        self.keys.push((key, value.into()));
    }

    pub fn list(&mut self, key: &'static str, items: &[&str]) {
        self.set(key, format!("{items:?}"));
    }
}

impl Case {
    pub fn tables_of(&self, role: &str) -> &str {
        let rest = &self.roles[self.roles.find(&format!("[roles.{role}]")).unwrap()..];
        rest.split("\n[roles.").next().unwrap()
    }

    /// Adds a role and two sessions of it, and returns their indexes. The first session has every
    /// variable, and the second lacks some.
    pub fn add_role(&mut self, random: &mut Random, rules: &[Rule]) -> [usize; 2] {
        let (first, [a, b, c, _]) = (self.sessions.len(), CHANNELS);
        let role = format!("r{}", first / 2);
        self.roles += &format!(
            "[roles.{role}]\nttl = '8h'\nvars = {{ channel = 'uuid', room.one_of = ['{a}', '{b}'], \
             book = 'segment', n = 'int', mode.one_of = ['ro', 'rw'], capture = 'uuid' }}\n"
        );
        for (place, rule) in rules.iter().enumerate() {
            let mut rule = rule.clone();
            if random.percent(20) {
                rule.set("name", format!("'n{place}'"));
            }
            // No bucket refills while a test runs.
            let is_activity = rule.keys.contains(&("target", r#""activity""#.into()));
            if rule.is_allow && random.percent(if is_activity { 70 } else { 28 }) {
                rule.set(
                    "rate",
                    random.pick(&["'1/day'", "'2/day'", "'3/day'", "'2/h'", "'5/day'"]),
                );
            }
            let effect = if rule.is_allow { "allow" } else { "deny" };
            let keys = rule.keys.iter().map(|(key, value)| format!("{key} = {value}\n"));
            let table = format!("[[roles.{role}.{effect}]]\n{}", keys.collect::<String>());
            // Two rules that say the same share a bucket.
            let is_doubled = !table.contains("\nname = ") && random.percent(6);
            self.roles += &table.repeat(1 + usize::from(is_doubled));
        }
        for chance in [100, 40] {
            let mut vars = vec![
                ("channel", random.pick(&[a, b, c])),
                ("room", random.pick(&[a, b])),
                ("book", random.favour(&["mine", "theirs"])),
                ("n", random.favour(&["1", "7"])),
                ("mode", random.favour(&["ro", "rw"])),
                ("capture", random.favour(&[BOUND, FOREIGN])),
            ];
            vars.retain(|_| random.percent(chance));
            self.sessions.push(Session { role: role.clone(), vars });
        }
        [first, first + 1]
    }

    /// Adds a request by one of these sessions. At times it is repeated, to use up a rate, and
    /// with a chance of `explain` in 100 it is put to `explain` too.
    pub fn ask(
        &mut self,
        random: &mut Random,
        sessions: [usize; 2],
        explain: usize,
        request: Request,
    ) {
        let session = sessions[usize::from(random.percent(35))];
        let explained = request.explained().filter(|_| random.percent(explain));
        self.requests.extend(explained.map(|explained| (session, explained)));
        if matches!(request, Request::Mcp { .. }) && random.percent(10) {
            self.requests.push((random.pick(&sessions), request.clone()));
        }
        self.requests.push((session, request));
    }
}

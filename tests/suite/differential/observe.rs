//! Runs a case against a binary, and sums up each answer in one line.
//!
//! A line is the answer's code or content, then ` | ` and each audit line that the request caused,
//! as `target action decision rule code`. It has no wording, id or time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;

use keystile::domain::Address;
use serde_json::{Value, json};

use super::case::{CHANNELS, Case, Request, Session};
use super::servers::{PROMPTS, RESOURCES, SUGGESTIONS, TEMPLATES, TOOLS};
use crate::support::actor::Actor;
use crate::support::actor::{BOUND, FOREIGN};
use crate::support::agent::Agent;
use crate::support::client::{Client, Protocol, error_code, request};
use crate::support::mock_server::{MockServer, PIPE, result, tool};
use crate::support::sidecar::Sidecar;
use crate::support::{World, finish, unix_now};

const COMMON: &str = "version = 1
listen = { agent = '127.0.0.1:0', admin = '127.0.0.1:0', control = 'control' }
log = { format = 'json', audit = 'audit.jsonl' }
";

/// Returns whether the policy loads, and then the outcome of each request.
pub async fn observe(binary: &str, case: &Case) -> Vec<String> {
    let (world, mock) = (World::new().await, MockServer::new(Protocol::Handshake));
    let mut run = Run { binary, world, mock, messages: 0 };
    let tables = match case.roles.contains(r#"target = "actor""#) {
        true => run.pinned_actor().await,
        false => run.buzz_and_servers().await,
    };
    run.world.write("keystile.toml", format!("{COMMON}{tables}{}", case.roles));
    let status = finish(&mut run.world.command(binary, &["check"])).await.code.unwrap();
    let mut outcomes = vec![format!("check exits with {status}")];
    if status != 0 || case.requests.is_empty() {
        return outcomes;
    }

    // Messages of the same second have no order, and their order decides where profiles are looked up.
    for (channel, second) in CHANNELS.into_iter().zip(unix_now() - 60..) {
        run.add_channel(channel, second);
    }
    let sidecar = Sidecar::start(&run.world, &mut run.world.command(binary, &["serve"])).await;
    let mut clients = Vec::new();
    for session in &case.sessions {
        clients.push(sidecar.agent.with_token(&run.mint(session).await));
    }
    let mut audit = File::open(run.world.path("audit.jsonl")).unwrap();
    new_audit_lines(&mut audit);
    for (session, request) in &case.requests {
        let answer = run.send(&case.sessions[*session], &clients[*session], request).await;
        outcomes.push(shorten([vec![answer], new_audit_lines(&mut audit)].concat().join(" | ")));
    }
    sidecar.stop().await;
    outcomes
}

struct Run<'a> {
    binary: &'a str,
    world: World,
    mock: MockServer,
    messages: usize,
}

impl Run<'_> {
    async fn buzz_and_servers(&self) -> String {
        self.mock.with(|script| script.tools = TOOLS.map(tool).into());
        let (relay, url) = (&self.world.relay.url, self.mock.serve_http().await);
        format!(
            "identity = {{ key.file = 'agent.key', auth_tag.file = 'owner.tag' }}\n\
             buzz.relay = '{relay}'\nactivity = {{}}\nservers.s.url = '{url}'\nservers.t.url = '{url}'\n"
        )
    }

    async fn pinned_actor(&self) -> String {
        self.mock.with(|script| script.actor = Some(Actor::default()));
        self.mock.accept_children(&self.world.path("mock"));
        self.world.write("entry.js", "mock");
        let table = format!(
            "[servers.actor]\nprofile = 'lba-actor'\nuser_data_dir = '.'\n\
             command = {}\npin.files = ['entry.js']\n",
            json!([*PIPE, "mock", "entry.js"])
        );
        self.world.write("keystile.toml", format!("{COMMON}{table}"));
        let pin = ["pin", "actor", "--revision", &"1".repeat(40)];
        finish(&mut self.world.command(self.binary, &pin)).await.success();
        table
    }

    /// Makes the agent a member, and gives it something to find in its feed and by search.
    fn add_channel(&self, channel: &str, second: u64) {
        let (world, agent) = (&self.world, self.world.agent.public_key().to_hex());
        if CHANNELS[2..].contains(&channel) {
            world.store(&world.owner, 9007, "", &[&["h", channel]]);
        }
        world.store(&world.owner, 9000, "", &[&["h", channel], &["p", &agent]]);
        world.store_at(second, &world.owner, 9, "a question", &[&["h", channel], &["p", &agent]]);
    }

    /// Stores the message that a request describes, with a reaction of the agent's on it.
    fn add_message(&mut self, description: &str) -> String {
        self.messages += 1;
        let (world, (author, channel)) = (&self.world, description.split_once(' ').unwrap());
        let author = if author == "own" { &world.agent } else { &world.owner };
        let id = world.store(author, 9, &self.messages.to_string(), &[&["h", channel]]);
        world.store(&world.agent, 7, "*", &[&["e", &id]]);
        id
    }

    async fn mint(&self, session: &Session) -> String {
        let control = Address::Unix(self.world.path("control"));
        let body = json!({ "role": session.role, "vars": session.vars }).to_string();
        let reply =
            request(&control, "POST", "/v1/sessions", &[("host", "localhost")], &body).await;
        reply.json["token"].as_str().unwrap_or_else(|| panic!("{}", reply.text)).into()
    }

    async fn send(&mut self, session: &Session, client: &Client, request: &Request) -> String {
        match request {
            Request::Grants => grants(&client.session().await.json["grants"]),
            Request::Activity(report) => {
                let reply = client.http("POST", "/v1/activity", &[], &report.to_string()).await;
                format!("{} {}", reply.status, error_code(&reply.json).unwrap_or("ok".into()))
            }
            Request::Explain(words) => self.explain(session, words).await,
            Request::Mcp { route, protocol, method, params } => {
                let mut params = params.clone();
                for key in ["event_id", "reply_to"] {
                    if let Some(event) = params.pointer_mut(&format!("/arguments/{key}")) {
                        *event = self.add_message(event.as_str().unwrap()).into();
                    }
                }
                if *route != "/mcp/actor" {
                    self.plan_answer(method);
                }
                let agent =
                    Agent { client: client.clone(), protocol: *protocol, route, label: None };
                let reply = agent.edited(method, params, &[], |text| text).await;
                let number = reply.json["error"]["code"].as_i64();
                match (error_code(&reply.json), number) {
                    (Some(code), Some(number)) => format!("{} {number} {code}", reply.status),
                    (Some(code), None) => format!("{} {code}", reply.status),
                    (None, Some(number)) => format!("{} {number}", reply.status),
                    (None, None) => shown(&reply.json["result"]),
                }
            }
        }
    }

    /// An answer that is left over does no harm, since each method always has the same one.
    fn plan_answer(&self, method: &str) {
        let items = |key: &str, names: &[&str]| -> Value {
            names.iter().map(|name| json!({ "name": "n", key: name })).collect()
        };
        let link = |uri| json!({ "role": "user", "content": { "type": "resource_link", "name": "n", "uri": uri } });
        let answer = match method {
            "prompts/list" => json!({ "prompts": items("name", &PROMPTS) }),
            "resources/list" => json!({ "resources": items("uri", &RESOURCES) }),
            "resources/templates/list" => {
                json!({ "resourceTemplates": items("uriTemplate", &TEMPLATES) })
            }
            "completion/complete" => json!({ "completion": { "values": SUGGESTIONS } }),
            "prompts/get" => json!({ "messages": [link(RESOURCES[0]), link(RESOURCES[1])] }),
            _ => return,
        };
        self.mock.plan(method, &[&result(answer)]);
    }

    async fn explain(&self, session: &Session, words: &[String]) -> String {
        let mut command =
            self.world.command(self.binary, &["explain", "--json", "--role", &session.role]);
        command.args(session.vars.iter().map(|(name, value)| format!("--var={name}={value}")));
        let ended = finish(command.args(words)).await;
        let said: Value = serde_json::from_str(&ended.stdout).unwrap_or_default();
        format!(
            "explain exits with {}: {}",
            ended.code.unwrap(),
            members(&said, &["decision", "rule"])
        )
    }
}

fn members(object: &Value, names: &[&str]) -> String {
    let words: Vec<_> = names.iter().map(|name| object[name].as_str().unwrap_or("-")).collect();
    words.join(" ")
}

/// How often a tool looks something up depends on what the relay holds, so each kind of look-up
/// counts once, after the other lines.
fn new_audit_lines(audit: &mut File) -> Vec<String> {
    let mut text = String::new();
    audit.read_to_string(&mut text).unwrap();
    let summary = |line| {
        members(
            &serde_json::from_str(line).unwrap(),
            &["target", "action", "decision", "rule", "code"],
        )
    };
    let lines = text.lines().map(summary).map(|line| line.trim_end_matches(" -").to_owned());
    let (look_ups, mut others): (Vec<_>, Vec<_>) =
        lines.partition(|line| line.contains(" look_up_"));
    // The release did not ask for a channel's type before it posted there.
    let is_post = others.iter().any(|line| line.contains(" send_message "));
    let is_new = |line: &String| is_post && line.contains(" look_up_channels allow");
    others.extend(BTreeSet::from_iter(look_ups.into_iter().filter(|line| !is_new(line))));
    others
}

/// What a result shows of the things that rules filter.
fn shown(result: &Value) -> String {
    assert!(result.is_object(), "neither a result nor an error");
    let lists = [
        ("/tools", "/name"),
        ("/prompts", "/name"),
        ("/resources", "/uri"),
        ("/resourceTemplates", "/uriTemplate"),
        ("/completion/values", ""),
        ("/messages", "/content/uri"),
        ("/structuredContent/slugs", ""),
    ];
    let column = |list, key| -> Option<Vec<&str>> {
        let items = result.pointer(list)?.as_array()?.iter();
        Some(items.map(|item| item.pointer(key).and_then(Value::as_str).unwrap_or("-")).collect())
    };
    let channels = ["/structuredContent/channels", "/structuredContent/messages"]
        .into_iter()
        .find_map(|list| Some(Vec::from_iter(BTreeSet::from_iter(column(list, "/channel")?))));
    match channels.or_else(|| lists.into_iter().find_map(|(list, key)| column(list, key))) {
        Some(items) => format!("ok [{}]", items.join(" ")),
        None => {
            format!("ok {}", result["structuredContent"]["channel"].as_str().unwrap_or_default())
                .trim_end()
                .into()
        }
    }
}

/// Grants in no particular order, with those of the same target and reach put together.
fn grants(grants: &Value) -> String {
    let mut groups: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for grant in grants.as_array().unwrap() {
        let mut rest: BTreeMap<String, Value> = serde_json::from_value(grant.clone()).unwrap();
        let named = ["tool", "prompt", "resource"]
            .into_iter()
            .find_map(|kind| Some((kind, rest.remove(kind)?)));
        let (kind, name) = named.unwrap_or_default();
        let target = rest.remove("target").unwrap();
        let reach: String = rest.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        groups
            .entry(format!("{target}{reach} {kind}"))
            .or_default()
            .push(name.as_str().unwrap_or("-").into());
    }
    let describe = |(group, mut names): (String, Vec<String>)| {
        names.sort();
        format!("{} {}", group.replace('"', ""), names.join(" "))
    };
    format!("grants [{}]", groups.into_iter().map(describe).collect::<Vec<_>>().join("; "))
}

fn shorten(line: String) -> String {
    let names = CHANNELS
        .into_iter()
        .zip(["A", "B", "C", "D"])
        .chain([(BOUND, "BOUND"), (FOREIGN, "FOREIGN")]);
    names.fold(line, |line, (id, name)| line.replace(id, name))
}

//! Generates rules and requests for the targets `buzz` and `activity`.

use serde_json::{Value, json};

use super::case::{CHANNELS, Case, Request, Rule};
use crate::support::random::Random;

const CHANNEL_TOOLS: [&str; 12] = [
    "send_message",
    "edit_message",
    "delete_message",
    "add_reaction",
    "remove_reaction",
    "get_messages",
    "get_thread",
    "get_feed",
    "search_messages",
    "list_channels",
    "list_channel_members",
    "get_users",
];
const MEMORY_TOOLS: [&str; 3] = ["get_memory", "set_memory", "list_memory"];
const SLUG_PATTERNS: [&str; 8] =
    ["*", "**", "core", "c*", "mem/*", "mem/notes/*", "mem/notes/?", "mem/plan"];
const SLUGS: [&str; 5] = ["mem/notes/a", "core", "mem/plan", "notes/a", "mem/notes/deep/b"];

pub fn case(random: &mut Random) -> Case {
    let mut case = Case::default();
    for _ in 0..6 {
        // A few tools for each role, so that its rules overlap.
        let mut tools = random.several(&CHANNEL_TOOLS, 3);
        if random.percent(50) {
            tools.extend(random.several(&MEMORY_TOOLS, 3));
        }
        let mut rules = vec![rule_with(random, true, Some(&tools))];
        for (is_allow, count) in
            [(true, 1 + random.below(3)), (false, random.pick(&[0, 1, 1, 2, 2, 3]))]
        {
            rules.extend((0..count).map(|_| rule(random, is_allow, &tools)));
        }
        let has_activity = random.percent(50);
        for (is_allow, chance) in [(true, 100), (true, 60), (false, 50)] {
            if has_activity && random.percent(chance) {
                rules.push(activity_rule(random, is_allow));
            }
        }
        let sessions = case.add_role(random, &rules);
        for session in sessions {
            let list = Request::mcp(random, "/mcp/buzz", "tools/list", json!({}));
            case.requests.extend([(session, Request::Grants), (session, list)]);
        }
        for _ in 0..18 {
            let turn = case.requests.len();
            if random.percent(if has_activity { 35 } else { 2 }) {
                let report = turn_started(random, turn);
                case.ask(random, sessions, 8, Request::Activity(report));
                if random.percent(30) {
                    let report = json!({ "phase": "progress", "turn": turn.to_string() });
                    case.ask(random, sessions, 0, Request::Activity(report));
                }
            } else {
                let tool = random.pick(if turn % 16 == 0 { &CHANNEL_TOOLS } else { &tools[..] });
                let params = json!({ "name": tool, "arguments": arguments(random, tool, turn) });
                let call = Request::mcp(random, "/mcp/buzz", "tools/call", params);
                case.ask(random, sessions, 8, call);
            }
        }
    }
    case
}

fn channel_patterns(random: &mut Random, is_allow: bool) -> Vec<&'static str> {
    let [a, b, c, _] = CHANNELS;
    match random.percent(if is_allow { 35 } else { 5 }) {
        true => [vec!["*"], random.pick(&[vec![], vec![], vec![a], vec!["{channel}"]])].concat(),
        false => random.several(&[a, b, c, "{channel}", "{room}"], if is_allow { 3 } else { 2 }),
    }
}

fn rule(random: &mut Random, is_allow: bool, offered: &[&str]) -> Rule {
    let tools = (is_allow || random.percent(50))
        .then(|| random.several(offered, if is_allow { 6 } else { 2 }));
    rule_with(random, is_allow, tools.as_deref())
}

fn rule_with(random: &mut Random, is_allow: bool, tools: Option<&[&str]>) -> Rule {
    let mut rule = Rule::new(is_allow, "buzz");
    let has =
        |kind: &[&str]| tools.is_none_or(|tools| tools.iter().any(|tool| kind.contains(tool)));
    let (has_channels, has_slugs) = (has(&CHANNEL_TOOLS), has(&MEMORY_TOOLS));
    if let Some(tools) = tools {
        rule.list("tools", tools);
    }
    if has_channels && (is_allow || random.percent(90)) {
        rule.list("channels", &channel_patterns(random, is_allow));
    }
    if has_slugs && random.percent(60) {
        rule.list("slugs", &random.several(&SLUG_PATTERNS, 2));
    }
    rule
}

pub fn any_rule(random: &mut Random, is_allow: bool) -> Rule {
    let offered = [random.pick(&CHANNEL_TOOLS), random.pick(&MEMORY_TOOLS)];
    rule(random, is_allow, &offered)
}

pub fn activity_rule(random: &mut Random, is_allow: bool) -> Rule {
    let mut rule = Rule::new(is_allow, "activity");
    if is_allow || random.percent(85) {
        rule.list("channels", &channel_patterns(random, is_allow));
    }
    rule
}

fn turn_started(random: &mut Random, turn: usize) -> Value {
    let mut report = json!({ "phase": "turn_started", "turn": turn.to_string() });
    if random.percent(65) {
        report["channel"] = random.favour(&CHANNELS).into();
    }
    report
}

fn arguments(random: &mut Random, tool: &str, number: usize) -> Value {
    let (channel, text) = (random.favour(&CHANNELS), format!("text {number}"));
    let event = format!("{} {channel}", if random.percent(85) { "own" } else { "other" });
    let (mut arguments, names_channel) = match tool {
        "send_message" => match random.below(5) {
            0 => (json!({ "content": text, "reply_to": event }), 60),
            1 => (json!({ "content": text, "idempotency_key": number.to_string() }), 70),
            _ => (json!({ "content": text }), 70),
        },
        "edit_message" => (json!({ "event_id": event, "content": text }), 25),
        "delete_message" | "get_thread" => (json!({ "event_id": event }), 25),
        "add_reaction" => (json!({ "event_id": event, "emoji": "+" }), 25),
        "remove_reaction" => {
            (json!({ "event_id": event, "emoji": random.favour(&["*", "+"]) }), 25)
        }
        "get_messages" | "list_channel_members" => (json!({}), 70),
        "get_feed" => (json!({}), 40),
        "search_messages" => (json!({ "query": "question" }), 40),
        "get_memory" => (json!({ "slug": random.pick(&SLUGS) }), 0),
        "set_memory" => (json!({ "slug": random.pick(&SLUGS), "value": text }), 0),
        _ => (json!({}), 0),
    };
    if random.percent(names_channel) {
        arguments["channel"] =
            if random.percent(80) { channel } else { random.pick(&CHANNELS) }.into();
    }
    arguments
}

//! Putting our tools in place of the `buzz` commands that the harness's own sentences name.

use std::mem::replace;

use crate::modules::custody::{
    ADD_REACTION, DELETE_MESSAGE, EDIT_MESSAGE, GET_CANVAS, GET_FEED, GET_MEMORY, GET_MESSAGES,
    GET_REACTIONS, GET_THREAD, GET_USERS, LIST_CHANNEL_MEMBERS, LIST_CHANNELS, LIST_MEMORY,
    REMOVE_REACTION, SEARCH_MESSAGES, SEND_DIFF, SEND_MESSAGE, SET_CANVAS, SET_MEMORY,
};

const TOOL_FOR: [(&str, &str); 21] = [
    ("messages send-diff", SEND_DIFF),
    ("reactions get", GET_REACTIONS),
    ("canvas get", GET_CANVAS),
    ("canvas set", SET_CANVAS),
    ("messages send", SEND_MESSAGE),
    ("messages edit", EDIT_MESSAGE),
    ("messages delete", DELETE_MESSAGE),
    ("messages get", GET_MESSAGES),
    ("messages thread", GET_THREAD),
    ("messages search", SEARCH_MESSAGES),
    ("reactions add", ADD_REACTION),
    ("reactions remove", REMOVE_REACTION),
    ("feed get", GET_FEED),
    ("channels list", LIST_CHANNELS),
    ("channels members", LIST_CHANNEL_MEMBERS),
    ("users get", GET_USERS),
    ("mem get", GET_MEMORY),
    ("mem set", SET_MEMORY),
    ("mem patch", SET_MEMORY),
    ("mem rm", SET_MEMORY),
    ("mem ls", LIST_MEMORY),
];
/// A sentence that still has one of these is about something that the agent does not have.
const CLI_ONLY_WORDS: [&str; 8] = [
    "`buzz ",
    "`buzz`",
    "buzz CLI",
    "Buzz CLI",
    "BUZZ_PRIVATE_KEY",
    "BUZZ_AUTH_TAG",
    "BUZZ_RELAY_URL",
    "`needs_action`",
];
/// So is a sentence that has one of these after "buzz ", outside code.
const COMMAND_GROUPS: [&str; 9] =
    ["messages ", "channels ", "canvas ", "reactions ", "feed ", "mem ", "users ", "upload ", "--"];
pub const REPLY_FLAG: &str = "--reply-to";

/// The tools that the role has.
pub struct Tools(pub Vec<&'static str>);

impl Tools {
    pub fn has(&self, tool: &str) -> bool {
        self.0.contains(&tool)
    }

    pub fn translate(&self, text: &str) -> String {
        text.split_inclusive('\n').filter_map(|line| self.translate_line(line)).collect()
    }

    /// Returns `None` if no sentence of the line is left.
    fn translate_line(&self, line: &str) -> Option<String> {
        let is_marker = |c: char| c.is_ascii_digit() || " \t-.".contains(c);
        let (marker, rest) = line.split_at(line.len() - line.trim_start_matches(is_marker).len());
        let (prose, ending) = rest.split_at(rest.trim_end().len());
        let kept: String = sentences(prose).filter_map(|it| self.translate_sentence(it)).collect();
        (prose.is_empty() || !kept.is_empty())
            .then(|| format!("{marker}{}{ending}", kept.trim_end()))
    }

    fn translate_sentence(&self, sentence: &str) -> Option<String> {
        let mut translated = String::new();
        let mut pieces = sentence.split('`');
        while let Some(prose) = pieces.next() {
            translated += prose;
            match pieces.next() {
                Some(code) if pieces.clone().next().is_some() => {
                    translated += &self.translate_code(code)
                }
                Some(unclosed) => translated.extend(["`", unclosed]),
                None => {}
            }
        }
        let names_command = |rest: &str| COMMAND_GROUPS.iter().any(|group| rest.starts_with(group));
        let needs_cli = CLI_ONLY_WORDS.iter().any(|word| translated.contains(word))
            || translated.split("buzz ").skip(1).any(names_command)
            || (translated != sentence && translated.contains("the CLI"));
        (!needs_cli).then_some(translated)
    }

    fn translate_code(&self, code: &str) -> String {
        let words: Vec<&str> = code.split_whitespace().collect();
        let tool_for = |group, verb| {
            let known = TOOL_FOR.iter().find(|(command, _)| command.split(' ').eq([group, verb]));
            known.map(|(_, tool)| tool).filter(|tool| self.has(tool))
        };
        match words.as_slice() {
            ["buzz", "mem"] => "memory".to_owned(),
            ["buzz", group, verb, rest @ ..] if let Some(tool) = tool_for(*group, *verb) => {
                match (rest, rest.iter().skip_while(|word| **word != REPLY_FLAG).nth(1)) {
                    (["core", ..], _) => format!("`{tool}` with `slug` = core"),
                    (_, Some(target)) => format!("`{tool}` with `reply_to` = {target}"),
                    _ => format!("`{tool}`"),
                }
            }
            [REPLY_FLAG] => "`reply_to`".to_owned(),
            [REPLY_FLAG, target] => format!("`reply_to` = {target}"),
            ["--mention", ..] => "`mentions`".to_owned(),
            ["mention_pubkeys"] => "`mentions.notified`".to_owned(),
            _ => format!("`{code}`"),
        }
    }
}

/// Splits after each full stop and its space, except inside code or an abbreviation.
fn sentences(prose: &str) -> impl Iterator<Item = &str> {
    let (mut in_code, mut start) = (false, 0);
    let ends = prose.match_indices(['`', ' ']).filter_map(move |(place, mark)| {
        in_code ^= mark == "`";
        let before = prose.split_at(place).0;
        let is_end = mark == " " && !in_code && before.ends_with('.') && !before.ends_with("e.g.");
        is_end.then_some(place + 1)
    });
    ends.chain([prose.len()]).filter_map(move |end| prose.get(replace(&mut start, end)..end))
}

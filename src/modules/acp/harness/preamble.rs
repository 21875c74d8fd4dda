//! What comes before a turn's context: the base prompt, the persona, memory, and the heartbeat.
//!
//! The harness escapes nothing, so only the parts that can be told to be its own are rewritten.

use std::ops::Range;

use super::{commands::Tools, launch::Launch, tools_section::tools_section};
use crate::modules::custody::{GET_FEED, SEND_MESSAGE};

const CLI_SECTION: &str = "## Buzz CLI";
/// These are about commands that no tool stands for.
const CLI_ONLY_SECTIONS: [&str; 2] = ["## Projects", "## Conversational Agent Creation"];
/// No command comes after the first of these, unless the other two follow it.
const LAST_SECTIONS: [&str; 3] =
    ["## Workspace Layout", "## Agent Memory", "## Engineering Discipline"];
const USER_HEADERS: [&str; 4] = ["<agent-instructions>", "<core-memory>", "[System]", "[Agent "];
const AFTER_BASE: [&str; 4] = ["\n\n[System", "\n\n[Agent ", "\n\n[Team ", "\n\n[Channel Canvas]"];
/// This section gives the canvas's version and a command to fetch it, and none of its text.
const CANVAS_SECTIONS: [(&str, &str); 2] =
    [("[Channel Canvas]\n", "\n\n"), ("<channel-canvas>\n", "</channel-canvas>")];
const NO_MEMORY: &str = "No core memory found. ";
const HEARTBEAT: &str = "[System: Heartbeat]\n";

pub struct Rewriter {
    pub(super) tools: Tools,
    /// The harness appends this and the initial message to other text, with no mark between them.
    pub(super) persona: Option<String>,
    pub(super) initial_message: Option<String>,
    git_url: Option<String>,
}

impl Rewriter {
    pub fn new(tools: Vec<&'static str>, launch: &Launch) -> Self {
        let (persona, initial_message) = (launch.persona(), launch.initial_message());
        Self { tools: Tools(tools), persona, initial_message, git_url: None }
    }

    #[must_use]
    pub fn with_git_at(self, git_url: Option<String>) -> Self {
        Self { git_url, ..self }
    }

    pub fn system_prompt(&self, text: &mut String) {
        self.rewrite_preamble(text, true);
    }

    /// Rewrites the harness's own sections. In a system prompt, the base has no header.
    pub(super) fn rewrite_preamble(&self, text: &mut String, is_system_prompt: bool) {
        if let Some(base) = self.base_in(text, is_system_prompt) {
            replace(text, base, |base| self.rewrite_base(base));
        }
        for header in ["[Agent Memory — core]\n", "<core-memory>\n"] {
            let note = body_of(text, header, "\n");
            if let Some(note) = note.filter(|it| text.split_at(it.start).1.starts_with(NO_MEMORY)) {
                replace(text, note, |note| self.tools.translate(note));
            }
        }
        for (header, end) in CANVAS_SECTIONS {
            if let Some(pointer) = body_of(text, header, end) {
                replace(text, pointer, |pointer| self.tools.translate(pointer));
            }
        }
    }

    /// Rewrites the default heartbeat prompt. An operator's own lacks its header, and stays.
    pub(super) fn rewrite_heartbeat(&self, text: &mut String) {
        let Some(head) = body_of(text, HEARTBEAT, "\n\n") else { return };
        let body = head.end..text.len();
        if !text.split_at(body.start).1.contains("`buzz ") {
            return;
        }
        let task = match self.tools.has(GET_FEED) && self.tools.has(SEND_MESSAGE) {
            true => format!(
                "Call `{GET_FEED}`. If a mention there has no answer from you yet, give one with \
                `{SEND_MESSAGE}`, passing its `channel`, and its id as `reply_to`. If there is \
                none, or the call is denied, end your turn."
            ),
            false => "You have no tool for finding unanswered mentions, so end your turn.".into(),
        };
        let check = format!("\n\nThis is a routine check; nobody has written to you. {task}");
        text.replace_range(body, &check);
    }

    fn base_in(&self, text: &str, is_system_prompt: bool) -> Option<Range<usize>> {
        let mut appended = [&self.persona, &self.initial_message].into_iter().flatten();
        let own = appended.find_map(|theirs| text.trim_end().strip_suffix(theirs.trim_end()));
        let text = own.unwrap_or(text);
        let theirs = first_line_of(text, &USER_HEADERS);
        let ours = text.split_at(theirs.unwrap_or(text.len())).0;
        if let Some(start) = after_line(ours, "<base>\n").filter(|_| text.starts_with('<')) {
            return Some(up_to(text, start, "\n</base>"));
        }
        let framed = after_line(ours, "[Base]\n").filter(|_| text.starts_with('['));
        let start =
            framed.or(after_line(ours, CLI_SECTION).filter(|_| is_system_prompt).and(Some(0)))?;
        let rest = text.split_at(start).1;
        let by_header = framed.and(AFTER_BASE.iter().filter_map(|header| rest.find(header)).min());
        let length = by_header.or_else(|| last_section(rest)).unwrap_or(rest.trim_end().len());
        Some(start..start + length)
    }

    fn rewrite_base(&self, base: &str) -> String {
        let starts: Vec<usize> = [0].into_iter().chain(line_starts(base, "## ")).collect();
        let ends = starts.iter().skip(1).copied().chain([base.len()]);
        let rewrite = |section: &str| match section.lines().next().unwrap_or_default().trim_end() {
            title if title.starts_with(CLI_SECTION) => {
                tools_section(&self.tools, self.git_url.as_deref())
            }
            title if CLI_ONLY_SECTIONS.contains(&title) && section.contains("`buzz ") => "".into(),
            _ => self.tools.translate(section),
        };
        let sections = starts.iter().zip(ends).filter_map(|(start, end)| base.get(*start..end));
        sections.map(rewrite).collect()
    }
}

/// Returns where the last section of a stock base prompt starts. A persona may follow it.
fn last_section(text: &str) -> Option<usize> {
    let title = |start: usize| text.split_at(start).1.lines().next().unwrap_or_default();
    let closing = line_starts(text, "## ").skip_while(|start| title(*start) != LAST_SECTIONS[0]);
    let closing: Vec<usize> = closing.take(LAST_SECTIONS.len()).collect();
    let has_all = closing.iter().copied().map(title).eq(LAST_SECTIONS);
    if has_all { closing.last() } else { closing.first() }.copied()
}

fn body_of(text: &str, header: &str, end: &str) -> Option<Range<usize>> {
    after_line(text, header).map(|start| up_to(text, start, end))
}

/// Returns the offset just after the first line that starts with the header.
fn after_line(text: &str, header: &str) -> Option<usize> {
    line_starts(text, header).next().map(|start| start + header.len())
}

/// Returns where the first line starts that has one of the headers.
pub fn first_line_of(text: &str, headers: &[&str]) -> Option<usize> {
    headers.iter().filter_map(|header| line_starts(text, header).next()).min()
}

pub fn line_starts(text: &str, header: &str) -> impl Iterator<Item = usize> {
    let places = text.match_indices(header).map(|(place, _)| place);
    places.filter(|place| *place == 0 || text.split_at(*place).0.ends_with('\n'))
}

pub fn up_to(text: &str, start: usize, end: &str) -> Range<usize> {
    start..text.split_at(start).1.find(end).map_or(text.len(), |length| start + length)
}

pub fn replace(text: &mut String, part: Range<usize>, rewrite: impl FnOnce(&str) -> String) {
    if let Some(rewritten) = text.get(part.clone()).map(rewrite) {
        text.replace_range(part, &rewritten);
    }
}

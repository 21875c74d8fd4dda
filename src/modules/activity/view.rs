//! What an owner sees: decrypted frames, reduced to the changes worth a line.
//!
//! Other publishers put whole prompts in their frames. Only names and states are taken from them.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::domain::text::printable;
use crate::domain::{Moment, PublicKey};

const MAX_TURNS: usize = 1_024;
const MAX_CALLS: usize = 256;
const MAX_TEXT: usize = 64;
/// Buzz's own clients wait as long.
const SILENT_AFTER: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Line {
    time: String,
    agent: PublicKey,
    channel: String,
    turn: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    state: &'static str,
}

impl Line {
    /// Returns text such as `turn working` or `tool terminal failed`.
    pub fn summary(&self) -> String {
        match &self.tool {
            Some(tool) => format!("  tool {} {}", printable(tool), self.state),
            None => format!("turn {}", self.state),
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |id: &String| printable(&id.chars().take(8).collect::<String>());
        let [agent, channel, turn] = [&self.agent.to_hex(), &self.channel, &self.turn].map(short);
        let time = self.time.get(11..19).unwrap_or_default();
        write!(f, "{time}  {agent:8}  {channel:8}  {turn:8}  {}", self.summary())
    }
}

struct Turn {
    /// Its latest line about the turn itself.
    line: Line,
    heard: Moment,
    /// The id, name and state of each call.
    calls: VecDeque<(String, String, &'static str)>,
}

#[derive(Default)]
pub struct View {
    /// The oldest is first.
    turns: VecDeque<Turn>,
}

impl View {
    pub const HEADING: &str = "UTC       AGENT     CHANNEL   TURN";

    pub fn handle_frame(&mut self, agent: PublicKey, frame: &Value, now: Moment) -> Vec<Line> {
        let batch = frame.pointer("/payload/events").filter(|_| text(frame, "/kind") == "batch");
        let frames =
            batch.and_then(Value::as_array).map_or(std::slice::from_ref(frame), Vec::as_slice);
        frames.iter().flat_map(|frame| self.handle_one(agent, frame, now)).collect()
    }

    fn handle_one(&mut self, agent: PublicKey, frame: &Value, now: Moment) -> Vec<Line> {
        let (channel, id) = (text(frame, "/channelId"), text(frame, "/turnId"));
        let kind = text(frame, "/kind");
        let state = match (kind.as_str(), text(frame, "/payload/outcome").as_str()) {
            ("turn_completed", _) => "finished",
            ("turn_error", "cancelled") => "cancelled",
            ("turn_error", "timed_out") => "timed out",
            ("turn_error" | "agent_panic", _) => "failed",
            ("turn_started" | "turn_liveness" | "acp_read" | "acp_write", _) if !id.is_empty() => {
                "working"
            }
            _ => return Vec::new(),
        };
        let line = Line { time: now.rfc3339(), agent, channel, turn: id, tool: None, state };
        // Buzz's own harness names no turn in an error.
        if line.turn.is_empty() {
            return vec![line];
        }
        let is_it = |turn: &Turn| (turn.line.agent, &turn.line.turn) == (agent, &line.turn);
        let index = self.turns.iter().position(is_it).unwrap_or_else(|| {
            self.turns.drain(..usize::from(self.turns.len() >= MAX_TURNS));
            let unseen = Line { state: "silent", ..line.clone() };
            self.turns.push_back(Turn { line: unseen, heard: now, calls: VecDeque::new() });
            self.turns.len() - 1
        });
        // The first end is final: a repeat, or a frame that it overtook, changes nothing.
        let is_open = |turn: &&mut Turn| matches!(turn.line.state, "working" | "silent");
        let Some(turn) = self.turns.get_mut(index).filter(is_open) else { return Vec::new() };
        let changed = (turn.line.state != state).then(|| line.clone());
        (turn.line, turn.heard) = (line, now);
        changed.into_iter().chain(turn.handle_tool(frame).filter(|_| kind == "acp_read")).collect()
    }

    /// Marks the working turns that have gone quiet.
    pub fn handle_tick(&mut self, now: Moment) -> Vec<Line> {
        let working = self.turns.iter_mut().filter(|turn| turn.line.state == "working");
        let quiet = working.filter(|turn| now.has_reached(turn.heard + SILENT_AFTER));
        let mark = |turn: &mut Turn| {
            (turn.line.state, turn.line.time) = ("silent", now.rfc3339());
            turn.line.clone()
        };
        quiet.map(mark).collect()
    }
}

impl Turn {
    fn handle_tool(&mut self, frame: &Value) -> Option<Line> {
        let update = frame.pointer("/payload/params/update")?;
        let (kind, status) = (text(update, "/sessionUpdate"), text(update, "/status"));
        let is_error = update.pointer("/rawOutput/isError") == Some(&Value::Bool(true));
        let state = match (kind.as_str(), status.as_str()) {
            ("tool_call" | "tool_call_update", "completed") if is_error => "failed",
            ("tool_call" | "tool_call_update", "completed") => "completed",
            ("tool_call" | "tool_call_update", "failed") => "failed",
            ("tool_call", _) => "running",
            _ => return None,
        };
        let id = text(update, "/toolCallId");
        let index = self.calls.iter().position(|(known, ..)| *known == id);
        let known = index.and_then(|index| self.calls.remove(index));
        // Never `title`, where other publishers put commands and paths.
        let mut names = ["/toolName", "/kind"].into_iter().map(|path| text(update, path));
        let given = names.find(|name| !name.is_empty()).unwrap_or_else(|| "tool".to_owned());
        let (name, before) = known.map_or((given, None), |(_, name, before)| (name, Some(before)));
        let is_new = before.is_none_or(|before| before == "running" && state != "running");
        self.calls.drain(..usize::from(self.calls.len() >= MAX_CALLS));
        self.calls.push_back((id, name.clone(), before.filter(|_| !is_new).unwrap_or(state)));
        is_new.then(|| Line { tool: Some(name), state, ..self.line.clone() })
    }
}

fn text(value: &Value, path: &str) -> String {
    let text = value.pointer(path).and_then(Value::as_str).unwrap_or_default();
    text.chars().take(MAX_TEXT).collect()
}

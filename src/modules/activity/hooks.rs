//! Agents' own hook payloads, read for the few members that say what a turn is doing.

use std::io::{self, Read};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::abridge::{Abridged, HEAD};
use super::report::{Id, Report, Start, Step, Which};
use crate::domain::ChannelId;
use crate::domain::activity::{Outcome, ToolEnd};
use crate::protocol::Json;

/// A payload can hold a whole conversation. It is abridged as it arrives.
pub const MAX_PAYLOAD: u64 = 64 << 20;
/// All the members that we keep, together.
const MAX_KEPT: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Hermes,
    Claude,
    Codex,
}

impl Source {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Hermes => "hermes",
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut known = [Self::Hermes, Self::Claude, Self::Codex].into_iter();
        known.find(|source| source.as_str() == name).ok_or("expected hermes, claude or codex")
    }
}

/// Every other member is skipped unread, so private ones have nowhere to go.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Payload {
    hook_event_name: String,
    session_id: Option<String>,
    prompt_id: Option<String>,
    turn_id: Option<String>,
    agent_id: Option<String>,
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    source: Option<String>,
    extra: Option<HermesExtra>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct HermesExtra {
    turn_id: Option<String>,
    tool_call_id: Option<String>,
    status: Option<String>,
    /// Hermes calls a command that exits with an error `ok`. Its result is read for that alone.
    #[serde(deserialize_with = "exit_code_only")]
    result: Option<Exit>,
    platform: Option<String>,
    is_first_turn: Option<bool>,
    completed: Option<bool>,
    interrupted: Option<bool>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Exit {
    exit_code: i64,
}

/// Reads an object, or a string that holds one.
fn exit_code_only<'de, D: Deserializer<'de>>(result: D) -> Result<Option<Exit>, D::Error> {
    let raw = Box::<RawValue>::deserialize(result)?;
    let text = Json::parse(raw.get()).and_then(Json::as_str_lossy).unwrap_or(raw.get().into());
    // The middle of a long result has been cut out, perhaps inside an escape.
    let at_end = || {
        let (_, rest) = text.rsplit_once(r#""exit_code":"#).filter(|_| raw.get().len() > HEAD)?;
        Some(Exit { exit_code: rest.split([',', '}']).next()?.trim().parse().ok()? })
    };
    Ok(serde_json::from_str(&text).ok().or_else(at_end).filter(|_| text.starts_with('{')))
}

/// What a payload says, in no agent's terms.
enum Hook {
    SessionOpened,
    SessionEnded,
    Started { is_new: Option<bool> },
    Faltered,
    ToolStarted,
    ToolFinished(ToolEnd),
    Finished(Outcome),
}

impl Payload {
    /// Reads to the end whatever it finds, so that the writer never meets a closed pipe.
    pub fn read(mut input: impl Read) -> Option<Self> {
        let mut abridged = Abridged::default();
        let _ = io::copy(&mut input.by_ref().take(MAX_PAYLOAD), &mut abridged);
        let _ = io::copy(&mut input, &mut io::sink());
        Self::parse(&abridged)
    }

    pub(super) fn parse(abridged: &Abridged) -> Option<Self> {
        let payload = Self::deserialize(&mut serde_json::Deserializer::from_slice(&abridged.text));
        payload.ok().filter(|it| serde_json::to_vec(it).is_ok_and(|json| json.len() <= MAX_KEPT))
    }

    /// Returns no reports for an event that says nothing about a turn.
    pub fn into_reports(mut self, source: Source, channel: Option<ChannelId>) -> Vec<Report> {
        let extra = self.extra.take().unwrap_or_default();
        let (hook, is_subagent) = match source {
            Source::Hermes => (self.hermes(&extra), extra.platform.as_deref() == Some("subagent")),
            Source::Claude | Source::Codex => (self.claude_or_codex(), self.agent_id.is_some()),
        };
        let (turn, call) = match source {
            Source::Hermes => (extra.turn_id, extra.tool_call_id),
            Source::Claude => (self.prompt_id, self.tool_use_id),
            Source::Codex => (self.turn_id, self.tool_use_id),
        };
        let id = |text: Option<String>| Id::try_from(text.filter(|text| !text.is_empty())?).ok();
        let (turn, session) = (id(turn), id(self.session_id));
        let call = id(call).or_else(|| id(self.tool_name.clone()));
        let tool = self.tool_name.unwrap_or_default();
        // A sub-agent has no turn of its own, but its work shows that its parent's is alive.
        let named = turn.clone().filter(|_| !is_subagent).map(Which::Named);
        let which = named.or_else(|| session.clone().map(Which::OpenIn));
        let on_turn = |step: Option<Step>| {
            Vec::from_iter(which.clone().zip(step).map(|(which, step)| Report::Turn(which, step)))
        };

        let Some(hook) = hook else { return Vec::new() };
        on_turn(match hook {
            _ if is_subagent => Some(Step::Progress),
            Hook::SessionOpened => return Vec::from_iter(session.map(Report::SessionOpened)),
            Hook::SessionEnded => return Vec::from_iter(session.map(Report::SessionEnded)),
            // With neither id, nothing could ever end it.
            Hook::Started { .. } if which.is_none() => None,
            Hook::Started { is_new } => {
                let start = Start { turn, channel, session: session.clone(), trigger: None };
                let resolved = session.map(|session| Step::SessionResolved { session, is_new });
                return [vec![Report::Start(start)], on_turn(resolved)].concat();
            }
            Hook::Faltered => Some(Step::Faltered),
            Hook::ToolStarted => call.map(|call| Step::ToolStarted { call, tool }),
            Hook::ToolFinished(end) => call.map(|call| Step::ToolFinished { call, end }),
            Hook::Finished(outcome) => Some(Step::Finished(outcome)),
        })
    }

    fn hermes(&self, extra: &HermesExtra) -> Option<Hook> {
        let exited_well = extra.result.as_ref().is_none_or(|exit| exit.exit_code == 0);
        let succeeded = extra.status.as_deref() == Some("ok") && exited_well;
        Some(match self.hook_event_name.as_str() {
            "pre_llm_call" => Hook::Started { is_new: extra.is_first_turn },
            "api_request_error" => Hook::Faltered,
            "pre_tool_call" => Hook::ToolStarted,
            "post_tool_call" if succeeded => Hook::ToolFinished(ToolEnd::Completed),
            "post_tool_call" => Hook::ToolFinished(ToolEnd::Failed),
            // Despite its name, this comes once a turn.
            "on_session_end" => Hook::Finished(match (extra.interrupted, extra.completed) {
                (Some(true), _) => Outcome::Cancelled,
                (_, Some(true)) => Outcome::Success,
                _ => Outcome::Failed,
            }),
            "on_session_finalize" => Hook::SessionEnded,
            _ => return None,
        })
    }

    fn claude_or_codex(&self) -> Option<Hook> {
        Some(match self.hook_event_name.as_str() {
            "SessionStart" if matches!(self.source.as_deref(), Some("startup" | "clear")) => {
                Hook::SessionOpened
            }
            "UserPromptSubmit" => Hook::Started { is_new: None },
            "PreToolUse" => Hook::ToolStarted,
            "PostToolUse" => Hook::ToolFinished(ToolEnd::Completed),
            "PostToolUseFailure" | "PermissionDenied" => Hook::ToolFinished(ToolEnd::Failed),
            "Stop" => Hook::Finished(Outcome::Success),
            "StopFailure" => Hook::Finished(Outcome::Failed),
            "Interrupt" => Hook::Finished(Outcome::Cancelled),
            "SessionEnd" => Hook::SessionEnded,
            _ => return None,
        })
    }
}

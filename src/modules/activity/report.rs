//! What an agent says about its turns. Ids are its own text here, and leave only as aliases.

use serde::Deserialize;
use serde_json::Value;

use crate::domain::activity::{Outcome, ToolEnd};
use crate::domain::{ChannelId, Code, EventId, Refusal, parse_event_id};

const MAX_ID: usize = 4_096;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(pub(super) String);

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        (text.len() <= MAX_ID).then_some(Self(text)).ok_or("too long")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Start(Start),
    Turn(Which, Step),
    /// A conversation is new. Hooks tell this before its first turn.
    SessionOpened(Id),
    SessionEnded(Id),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    /// Some hooks have no turn ids.
    pub turn: Option<Id>,
    pub channel: Option<ChannelId>,
    pub session: Option<Id>,
    pub trigger: Option<EventId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Which {
    Named(Id),
    /// The one that is open in this conversation.
    OpenIn(Id),
}

/// Without `is_new`, a session is new if [`Report::SessionOpened`] said so. `Faltered` means that
/// the model could not be reached: the agent may try again, or give up and not say so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    SessionResolved { session: Id, is_new: Option<bool> },
    Progress,

    Faltered,
    ToolStarted { call: Id, tool: String },
    ToolFinished { call: Id, end: ToolEnd },
    Finished(Outcome),
}

/// The body of `POST /v1/activity`.
#[derive(Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case", deny_unknown_fields)]
enum Lifecycle {
    TurnStarted { turn: Id, channel: Option<String>, session: Option<Id>, trigger: Option<String> },
    SessionResolved { turn: Id, session: Id, new_session: bool },
    Progress { turn: Id },
    ToolStarted { turn: Id, call: Id, tool: String },
    ToolFinished { turn: Id, call: Id, status: ToolEnd },
    TurnFinished { turn: Id, outcome: Outcome },
    SessionEnded { session: Id },
}

/// Serde's messages quote the request, so a refusal describes the phase instead.
const SHAPES: [(&str, &str); 7] = [
    ("turn_started", "`turn`, and optionally `channel`, `session` and `trigger`"),
    ("session_resolved", "`turn`, `session` and `new_session` (true or false)"),
    ("progress", "`turn`"),
    ("tool_started", "`turn`, `call` and `tool`"),
    ("tool_finished", "`turn`, `call` and `status` (completed or failed)"),
    ("turn_finished", "`turn` and `outcome` (success, failed, cancelled or timed_out)"),
    ("session_ended", "`session`"),
];

impl Report {
    pub fn from_lifecycle(body: &Value) -> Result<Self, Refusal> {
        use Lifecycle::*;

        let phase = body.get("phase").and_then(Value::as_str);
        let Some((phase, members)) = SHAPES.iter().find(|(known, _)| Some(*known) == phase) else {
            let phases = SHAPES.map(|(phase, _)| phase).join(", ");
            let message = format!("Send an object whose `phase` is one of {phases}.");
            return Err(Refusal::invalid(message));
        };
        // Serde would also take `{"success": null}` for the word.
        let is_flat = body.as_object().is_some_and(|all| !all.values().any(Value::is_object));
        let event = Lifecycle::deserialize(body).ok().filter(|_| is_flat).ok_or_else(|| {
            Refusal::invalid(format!(
                "{phase} takes {members}, and nothing else. Ids are strings of at most {MAX_ID} bytes."
            ))
        })?;
        let on = |turn, step| Self::Turn(Which::Named(turn), step);
        Ok(match event {
            TurnStarted { turn, channel, session, trigger } => Self::Start(Start {
                turn: Some(turn),
                channel: channel.as_deref().map(parse_channel).transpose()?,
                session,
                trigger: trigger.as_deref().map(parse_trigger).transpose()?,
            }),
            SessionResolved { turn, session, new_session } => {
                on(turn, Step::SessionResolved { session, is_new: Some(new_session) })
            }
            Progress { turn } => on(turn, Step::Progress),
            ToolStarted { turn, call, tool } => on(turn, Step::ToolStarted { call, tool }),
            ToolFinished { turn, call, status: end } => on(turn, Step::ToolFinished { call, end }),
            TurnFinished { turn, outcome } => on(turn, Step::Finished(outcome)),
            SessionEnded { session } => Self::SessionEnded(session),
        })
    }

    /// Returns its name in the audit trail.
    pub fn phase(&self) -> &'static str {
        match self {
            Self::Start(_) => "turn_started",
            Self::Turn(_, Step::SessionResolved { .. }) => "session_resolved",
            Self::Turn(_, Step::Progress | Step::Faltered) => "progress",
            Self::Turn(_, Step::ToolStarted { .. }) => "tool_started",
            Self::Turn(_, Step::ToolFinished { .. }) => "tool_finished",
            Self::Turn(_, Step::Finished(_)) => "turn_finished",
            Self::SessionOpened(_) => "session_opened",
            Self::SessionEnded(_) => "session_ended",
        }
    }
}

pub fn parse_channel(text: &str) -> Result<ChannelId, Refusal> {
    text.parse().map_err(|_| Refusal::new(Code::InvalidChannel, "`channel` must be a UUID."))
}

fn parse_trigger(text: &str) -> Result<EventId, Refusal> {
    let message = "`trigger` must be an event id: 64 hex digits.";
    parse_event_id(text).ok_or_else(|| Refusal::new(Code::InvalidEventId, message))
}

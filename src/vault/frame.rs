//! The one translator from a turn's updates to the plaintext that Buzz's clients read.

use serde_json::{Value, json};

use super::{AnswerCancel, ShowTurn};
use crate::domain::Moment;
use crate::domain::activity::{Alias, Outcome, Update};

/// A frame's place in the order that clients keep: by time, then by `seq`.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub seq: u64,
    pub time: Moment,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub stamp: Stamp,
    pub session: Option<Alias>,
    pub update: Update,
}

impl Frame {
    pub fn plaintext(&self, turn: &ShowTurn) -> Value {
        let (kind, payload) = match &self.update {
            Update::Started => {
                let triggers = turn.trigger.as_slice();
                ("turn_started", json!({ "source": "channel", "triggeringEventIds": triggers }))
            }
            Update::SessionResolved { is_new } => {
                ("session_resolved", json!({ "sessionId": self.session, "isNewSession": is_new }))
            }
            Update::Alive => ("turn_liveness", json!({})),
            Update::Tool { call, name, end } => {
                let update = json!({
                    "sessionUpdate": if end.is_some() { "tool_call_update" } else { "tool_call" },
                    "toolCallId": call,
                    "title": name,
                    "toolName": name,
                    "status": end.map_or(json!("executing"), |end| json!(end)),
                    "rawInput": {},
                });
                let params = json!({ "sessionId": self.session, "update": update });
                let method = "session/update";
                ("acp_read", json!({ "jsonrpc": "2.0", "method": method, "params": params }))
            }
            Update::Ended(outcome) => match explanation(*outcome) {
                None => ("turn_completed", json!({})),
                // Desktop shows `outcome` and `error`; Hermes's own frames have `status`.
                Some(error) => {
                    ("turn_error", json!({ "status": outcome, "outcome": outcome, "error": error }))
                }
            },
        };
        // The clock may have been set back since the turn began.
        let started = Moment { wall: turn.started.wall.min(self.stamp.time.wall), ..turn.started };
        json!({
            "seq": self.stamp.seq,
            "timestamp": self.stamp.time.rfc3339(),
            "kind": kind,
            "agentIndex": null,
            "channelId": turn.channel,
            "sessionId": self.session,
            "turnId": turn.alias,
            "payload": payload,
            "startedAt": started.rfc3339(),
        })
    }
}

pub(super) fn answer_to_cancel(answer: &AnswerCancel, stamp: Stamp) -> Value {
    let status = if answer.had_turn { "sent" } else { "no_active_turn" };
    let echoed = answer.request.id.as_deref().map(|id| ("requestId", id));
    let payload = [("type", "cancel_turn"), ("status", status)].into_iter().chain(echoed);
    json!({
        "seq": stamp.seq,
        "timestamp": stamp.time.rfc3339(),
        "kind": "control_result",
        "agentIndex": null,
        "channelId": answer.request.channel,
        "sessionId": null,
        "turnId": null,
        "payload": payload.collect::<Value>(),
    })
}

/// Clients skip a frame that is older than one that they have seen, so this is older than all.
pub(super) fn test_frame() -> Value {
    json!({
        "seq": 0,
        "timestamp": "1970-01-01T00:00:00.000Z",
        "kind": "keystile_doctor",
        "agentIndex": null,
        "channelId": null,
        "sessionId": null,
        "turnId": null,
        "payload": {},
    })
}

fn explanation(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Success => None,
        Outcome::Failed => Some("The turn failed"),
        Outcome::Cancelled => Some("The turn was cancelled"),
        Outcome::TimedOut => Some("The turn timed out"),
    }
}

//! What is remembered of a post that has an `idempotency_key`.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::domain::{EventId, Refusal};

/// What came of sending an event.
pub enum DeliveryState {
    Stored,
    /// The relay held this very event before we first sent it, so someone else signed it too.
    Collided,
    Unknown,
    Refused(Refusal),
}

impl DeliveryState {
    /// Returns the tool's result if the event is stored, and otherwise the call's error.
    pub fn answer(
        self,
        result: Value,
        unknown: impl FnOnce() -> Refusal,
    ) -> Result<Value, Refusal> {
        match self {
            Self::Stored | Self::Collided => Ok(result),
            Self::Unknown => Err(unknown()),
            Self::Refused(refusal) => Err(refusal),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Stored,
    /// The event is on its way, or a copy of it went unanswered.
    Unknown,
    /// Even a refusal can be wrong: a quota NOTICE names no event, and a fault can follow a commit.
    Refused,
}

/// It is kept as JSON text, in memory and in the journal alike.
#[derive(Deserialize, Serialize)]
pub struct Record {
    /// Equal for two calls exactly when they ask for the same post.
    pub fingerprint: String,
    pub id: EventId,
    pub signed_at: u64,
    /// The tool's result, once the event is stored.
    pub result: Value,
    pub outcome: Outcome,
    /// Kept until the relay confirms it, so that a retry sends the very same one.
    pub event: Option<Box<RawValue>>,
}

impl Record {
    pub fn note(&mut self, state: &DeliveryState) {
        self.outcome = match state {
            DeliveryState::Stored | DeliveryState::Collided => Outcome::Stored,
            DeliveryState::Unknown => Outcome::Unknown,
            DeliveryState::Refused(_) => Outcome::Refused,
        };
        if self.outcome == Outcome::Stored {
            self.event = None;
        }
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        serde_json::from_slice(text).ok()
    }

    pub fn to_text(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

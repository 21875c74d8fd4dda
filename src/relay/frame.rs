//! The relay's frames that we act on.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::domain::EventId;

/// An event stays text, and is parsed only if somebody asked for it.
pub enum Frame<'a> {
    Auth { challenge: String },
    Ok { id: EventId, accepted: bool, reason: String },

    Event { subscription: String, event: &'a str },
    EndOfStored { subscription: String },
    Closed { subscription: String, reason: String },
    Notice { text: String },
}

impl<'a> Frame<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let members: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        let text = |index| member::<String>(&members, index);
        Some(match text(0)?.as_str() {
            "AUTH" => Self::Auth { challenge: text(1)? },
            "OK" => {
                let (id, accepted) = (member(&members, 1)?, member(&members, 2)?);
                Self::Ok { id, accepted, reason: text(3).unwrap_or_default() }
            }
            "EVENT" => Self::Event { subscription: text(1)?, event: members.get(2)?.get() },
            "EOSE" => Self::EndOfStored { subscription: text(1)? },
            "CLOSED" => {
                Self::Closed { subscription: text(1)?, reason: text(2).unwrap_or_default() }
            }
            "NOTICE" => Self::Notice { text: text(1)? },
            _ => return None,
        })
    }
}

fn member<T: DeserializeOwned>(members: &[&RawValue], index: usize) -> Option<T> {
    serde_json::from_str(members.get(index)?.get()).ok()
}

//! The relay's frames that we act on.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::domain::EventId;

#[derive(Debug)]
pub(super) enum Frame<'a> {
    Auth {
        challenge: String,
    },
    Ok {
        id: EventId,
        accepted: bool,
        reason: String,
    },
    /// Still text: it is parsed only if somebody asked for it.
    Event {
        subscription: String,
        event: &'a str,
    },
    EndOfStored {
        subscription: String,
    },
    Closed {
        subscription: String,
        reason: String,
    },
    Notice {
        text: String,
    },
}

impl<'a> Frame<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let members: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        let members = members.as_slice();
        Some(match member::<String>(members, 0)?.as_str() {
            "AUTH" => Self::Auth { challenge: member(members, 1)? },
            "OK" => Self::Ok {
                id: member(members, 1)?,
                accepted: member(members, 2)?,
                reason: member(members, 3).unwrap_or_default(),
            },
            "EVENT" => {
                Self::Event { subscription: member(members, 1)?, event: members.get(2)?.get() }
            }
            "EOSE" => Self::EndOfStored { subscription: member(members, 1)? },
            "CLOSED" => Self::Closed {
                subscription: member(members, 1)?,
                reason: member(members, 2).unwrap_or_default(),
            },
            "NOTICE" => Self::Notice { text: member(members, 1)? },
            _ => return None,
        })
    }
}

fn member<T: DeserializeOwned>(members: &[&RawValue], index: usize) -> Option<T> {
    serde_json::from_str(members.get(index)?.get()).ok()
}

//! Buzz's rules for activity frames, which it passes on and never stores.

use std::collections::{HashMap, VecDeque};

use nostr::event::Event;

use crate::domain::{PublicKey, parse_public_key};

const TIME_WINDOW_SECONDS: u64 = 300;
const MAX_RECENT: usize = 256;

#[derive(Default)]
pub(super) struct Observer {
    /// Each agent's owner. The first attestation stands.
    owners: HashMap<PublicKey, PublicKey>,
    /// The latest frames, kept only so that the demo and the tests can show what passed.
    pub recent: VecDeque<Event>,
}

impl Observer {
    pub fn attest(&mut self, agent: PublicKey, owner: PublicKey) {
        self.owners.entry(agent).or_insert(owner);
    }

    /// Returns whether to deliver the frame. One with an unknown `frame` is accepted and dropped.
    pub fn check(&mut self, event: &Event, now: u64) -> Result<bool, String> {
        event.verify().map_err(|_| "invalid: invalid schnorr signature")?;
        if event.created_at.as_secs().abs_diff(now) > TIME_WINDOW_SECONDS {
            return Err(
                "invalid: observer frame timestamp outside ±5 minute freshness window".into()
            );
        }
        if !(132..=87_472).contains(&event.content.len()) {
            return Err("invalid: observer content must be NIP-44 encrypted".into());
        }
        let key = |name| {
            parse_public_key(only_value(event, name)?)
                .ok_or_else(|| format!("invalid: observer {name} tag must be a hex pubkey"))
        };
        let (recipient, agent, frame) = (key("p")?, key("agent")?, only_value(event, "frame")?);
        let (owner, expected) = match (event.pubkey == agent, recipient == agent) {
            (true, false) => (recipient, "telemetry"),
            (false, true) => (event.pubkey, "control"),
            _ => {
                let why =
                    "observer frame must be agent-to-owner telemetry or owner-to-agent control";
                return Err(format!("invalid: {why}"));
            }
        };
        if frame != expected {
            return Ok(false);
        }
        if self.owners.get(&agent) != Some(&owner) {
            return Err("restricted: observer frame is not authorized for this agent owner".into());
        }
        self.recent.drain(..usize::from(self.recent.len() >= MAX_RECENT));
        self.recent.push_back(event.clone());
        Ok(true)
    }
}

fn only_value<'e>(event: &'e Event, name: &str) -> Result<&'e str, String> {
    let mut values =
        event.tags.iter().filter(|tag| tag.kind() == name).filter_map(|tag| tag.content());
    match (values.next(), values.next()) {
        (Some(value), None) => Ok(value),
        (None, _) => Err(format!("invalid: observer frame missing {name} tag")),
        _ => Err(format!("invalid: observer frame has multiple {name} tags")),
    }
}

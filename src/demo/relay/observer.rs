//! Buzz's rules for activity frames, which it passes on and never stores.

use std::collections::{HashMap, VecDeque};

use nostr::event::Event;

use super::store::require;
use crate::domain::{PublicKey, parse_public_key};

const TIME_WINDOW_SECONDS: u64 = 300;
const MAX_RECENT: usize = 256;

#[derive(Default)]
pub struct Observer {
    /// Each agent's owner. The first attestation is kept.
    owners: HashMap<PublicKey, PublicKey>,
    /// The latest frames, kept only so that the demo and the tests can show what passed.
    pub recent: VecDeque<Event>,
}

impl Observer {
    pub fn attest(&mut self, agent: PublicKey, owner: PublicKey) {
        self.owners.entry(agent).or_insert(owner);
    }

    /// Returns the frame if it is to be delivered. One with an unknown `frame` is accepted and dropped.
    pub fn check(&mut self, event: &Event, now: u64) -> Result<Vec<Event>, String> {
        event.verify().map_err(|_| "invalid: invalid schnorr signature")?;
        let is_fresh = event.created_at.as_secs().abs_diff(now) <= TIME_WINDOW_SECONDS;
        require(is_fresh, "invalid: observer frame timestamp outside ±5 minute freshness window")?;
        let is_encrypted = (132..=87_472).contains(&event.content.len());
        require(is_encrypted, "invalid: observer content must be NIP-44 encrypted")?;
        let key = |name| {
            parse_public_key(only_value(event, name)?)
                .ok_or_else(|| format!("invalid: observer {name} tag must be a hex pubkey"))
        };
        let (recipient, agent, frame) = (key("p")?, key("agent")?, only_value(event, "frame")?);
        require(
            (event.pubkey == agent) != (recipient == agent),
            "invalid: observer frame must be agent-to-owner telemetry or owner-to-agent control",
        )?;
        let (owner, expected) =
            if recipient == agent { (event.pubkey, "control") } else { (recipient, "telemetry") };
        if frame != expected {
            return Ok(Vec::new());
        }
        let is_owner = self.owners.get(&agent) == Some(&owner);
        require(is_owner, "restricted: observer frame is not authorized for this agent owner")?;
        self.recent.drain(..usize::from(self.recent.len() >= MAX_RECENT));
        self.recent.push_back(event.clone());
        Ok(vec![event.clone()])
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

//! What people call themselves.

use std::collections::BTreeMap;

use nostr::event::Event;
use serde_json::Value;

use super::relay_client::{Events, RelayClient};
use crate::domain::{ChannelId, PublicKey};
use crate::relay::Wanted;

pub const MAX_NAME: usize = 128;
const MAX_ABOUT: usize = 1_024;
/// This is within the row limit of every Buzz version, and a third of its smallest frame.
const PROFILES_PER_REQUEST: usize = 300;

#[derive(Default)]
pub struct Profile {
    pub name: Option<String>,
    /// Its `name`, if it has a `display_name` too.
    pub handle: Option<String>,
    pub about: Option<String>,
}

#[derive(Default)]
pub struct Profiles(pub BTreeMap<PublicKey, Profile>);

impl RelayClient<'_> {
    pub async fn profiles(&self, channel: Option<ChannelId>, keys: &[PublicKey]) -> Events {
        let mut events = Vec::new();
        for some in keys.chunks(PROFILES_PER_REQUEST) {
            events.extend(self.look_up(channel, Wanted::Profiles(some.to_vec())).await?);
        }
        Ok(events)
    }
}

impl Profiles {
    pub fn of(mut events: Vec<Event>) -> Self {
        events.sort_by_key(|event| event.created_at);
        Self(events.iter().map(|event| (event.pubkey, Profile::parse(&event.content))).collect())
    }

    pub fn name(&self, key: &PublicKey) -> Option<&str> {
        self.0.get(key)?.name.as_deref()
    }
}

impl Profile {
    pub fn is_named_like(&self, part: &str) -> bool {
        let part = part.trim().trim_start_matches('@').to_lowercase();
        self.name.iter().chain(&self.handle).any(|name| name.to_lowercase().contains(&part))
    }

    pub fn parse(content: &str) -> Self {
        let fields: Value = serde_json::from_str(content).unwrap_or_default();
        let field = |key| fields.get(key)?.as_str().map(str::trim).filter(|text| !text.is_empty());
        let within =
            |text: Option<&str>, longest| text.filter(|t| t.len() <= longest).map(Into::into);
        Self {
            name: within(field("display_name").or(field("name")), MAX_NAME),
            handle: within(field("display_name").and(field("name")), MAX_NAME),
            about: within(field("about"), MAX_ABOUT),
        }
    }
}

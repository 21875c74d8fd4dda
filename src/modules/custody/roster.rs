//! The names of a channel's members.

use std::collections::{BTreeSet, HashMap};

use nostr::event::Event;

use super::profiles::Profiles;
use super::relay_client::RelayClient;
use super::tags::tags;
use crate::domain::{ChannelId, Code, PublicKey, Refusal};
use crate::relay::Wanted;

pub const MAX_MEMBERS: usize = 5_000;

#[derive(Debug, Default)]
pub struct Roster(HashMap<String, BTreeSet<PublicKey>>);

impl Roster {
    /// A relay that will not tell leaves every name unresolved. That does not stop the send.
    pub async fn fetch(relay: &RelayClient<'_>, channel: ChannelId) -> Result<Self, Refusal> {
        match relay.unless_slow(Self::look_up(relay, channel)).await {
            Some(Err(refusal)) if refusal.code != Code::RelayRejected => Err(refusal),
            answer => Ok(answer.and_then(Result::ok).unwrap_or_default()),
        }
    }

    async fn look_up(relay: &RelayClient<'_>, channel: ChannelId) -> Result<Self, Refusal> {
        let members = BTreeSet::from_iter(relay.member_keys(channel).await?);
        let mut roster = Self::default();
        // Part of a roster could make a shared name look unique, and notify the wrong person.
        if members.len() <= MAX_MEMBERS {
            let events = relay.profiles(Some(channel), &Vec::from_iter(members)).await?;
            let profiles = Profiles::of(events).0.into_iter();
            roster.extend(profiles.filter_map(|(key, one)| Some((one.name?, key))));
        }
        Ok(roster)
    }

    /// Returns the members with this name, in any case.
    pub fn named(&self, name: &str) -> Option<&BTreeSet<PublicKey>> {
        self.0.get(&name.to_lowercase())
    }
}

impl Extend<(String, PublicKey)> for Roster {
    fn extend<I: IntoIterator<Item = (String, PublicKey)>>(&mut self, members: I) {
        for (name, key) in members {
            self.0.entry(name.to_lowercase()).or_default().insert(key);
        }
    }
}

/// Returns each key of a member list, with its role.
pub fn members_in(list: &Event) -> impl Iterator<Item = (PublicKey, Option<&String>)> {
    tags(list, "p").filter_map(|p| Some((PublicKey::from_hex(p.first()?).ok()?, p.get(2))))
}

impl RelayClient<'_> {
    pub async fn member_keys(&self, channel: ChannelId) -> Result<Vec<PublicKey>, Refusal> {
        let lists = self.look_up(Some(channel), Wanted::Members).await?;
        Ok(lists.iter().flat_map(members_in).map(|(key, _)| key).collect())
    }
}

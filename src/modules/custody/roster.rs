//! The names of a channel's members.

use std::collections::{BTreeSet, HashMap};

use nostr::event::Event;
use serde_json::Value;

use super::courier::Courier;
use super::tags;
use crate::domain::{ChannelId, Code, PublicKey, Refusal};
use crate::modules::relay::Wanted;

pub(super) const LONGEST_NAME: usize = 128;
const MOST_MEMBERS: usize = 5_000;
/// Within the row limit of every Buzz version, and a third of its smallest frame.
const PROFILES_PER_REQUEST: usize = 300;

#[derive(Debug, Default)]
pub(super) struct Roster(HashMap<String, BTreeSet<PublicKey>>);

impl Roster {
    /// A relay that will not tell leaves every name unresolved. That does not stop the send.
    pub async fn fetch(courier: &Courier<'_>, channel: ChannelId) -> Result<Self, Refusal> {
        match courier.if_prompt(Self::look_up(courier, channel)).await {
            Some(Err(refusal)) if refusal.code == Code::RelayRejected => Ok(Self::default()),
            Some(result) => result,
            None => Ok(Self::default()),
        }
    }

    async fn look_up(courier: &Courier<'_>, channel: ChannelId) -> Result<Self, Refusal> {
        let lists = courier.look_up(channel, Wanted::Members).await?;
        let entries = lists.iter().flat_map(|list| tags(list, "p"));
        let members: Vec<_> =
            entries.filter_map(|p| PublicKey::from_hex(p.first()?).ok()).collect();
        let mut roster = Self::default();
        // Part of a roster could make a shared name look unique, and notify the wrong person.
        if members.len() > MOST_MEMBERS {
            return Ok(roster);
        }
        for some in members.chunks(PROFILES_PER_REQUEST) {
            for profile in courier.look_up(channel, Wanted::Profiles(some.to_vec())).await? {
                roster.extend(name_in(&profile).map(|name| (name, profile.pubkey)));
            }
        }
        Ok(roster)
    }

    /// The members with this name, in any case.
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

fn name_in(profile: &Event) -> Option<String> {
    let fields: Value = serde_json::from_str(&profile.content).ok()?;
    let names = ["display_name", "name"].into_iter().filter_map(|key| fields.get(key)?.as_str());
    let name = names.map(str::trim).find(|name| !name.is_empty())?;
    (name.len() <= LONGEST_NAME).then(|| name.to_owned())
}

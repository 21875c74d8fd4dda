//! `list_channels`, `list_channel_members` and `get_users`.

use std::collections::{BTreeMap, BTreeSet};

use nostr::event::Event;
use serde_json::{Value, json};

use super::arguments::{Arguments, must_be};
use super::pages::fills_a_filter;
use super::profiles::{Profile, Profiles};
use super::relay_client::RelayClient;
use super::roster::{MAX_MEMBERS, members_in};
use super::state::Custody;
use super::tags::{first_value, tags};
use crate::domain::{ChannelId, Code, PublicKey, Refusal, parse_public_key};
use crate::engine::UuidSet;
use crate::relay::Wanted;

const MAX_CHANNELS: usize = 100;
const MAX_USERS: usize = 200;

/// The channels that one call covers.
pub(super) struct Reach {
    pub channels: Vec<ChannelId>,
    pub is_incomplete: bool,
}

impl Reach {
    pub fn of(channels: impl IntoIterator<Item = ChannelId>) -> Self {
        let mut all = channels.into_iter();
        let channels = all.by_ref().take(MAX_CHANNELS).collect();
        Self { channels, is_incomplete: all.next().is_some() }
    }
}

impl Custody {
    /// The channels that the rules list, or under `*`, those that the agent has joined.
    pub(super) async fn reach(&self, relay: &RelayClient<'_>) -> Result<Reach, Refusal> {
        if let UuidSet::Only(listed) = relay.allowed.clone()? {
            return Ok(Reach::of(listed));
        }
        let lists = relay.look_up(None, Wanted::ListsWith(self.vault.public_key())).await?;
        Ok(Reach::of(by_channel(relay, lists).into_keys()))
    }

    /// The agent and the members of its channels, and whether there were too many channels.
    pub(super) async fn known_people(
        &self,
        relay: &RelayClient<'_>,
    ) -> Result<(BTreeSet<PublicKey>, bool), Refusal> {
        let reach = self.reach(relay).await?;
        let lists: Vec<_> =
            reach.channels.iter().map(|channel| (*channel, Wanted::Members)).collect();
        let lists = by_channel(relay, relay.look_up_each(lists).await?);
        let members = lists.values().flat_map(members_in).map(|(key, _)| key);
        Ok((members.chain([self.vault.public_key()]).collect(), reach.is_incomplete))
    }

    pub(super) async fn list_channels(&self, relay: &RelayClient<'_>) -> Result<Value, Refusal> {
        let (found, is_incomplete) = match relay.allowed.clone()? {
            UuidSet::Only(listed) => {
                let each = listed.into_iter().map(|channel| (channel, Wanted::Description));
                (relay.look_up_each(each).await?, false)
            }
            UuidSet::AllBut(_) => {
                let all = relay.look_up(None, Wanted::Description).await?;
                let is_full = fills_a_filter(all.len());
                (all, is_full)
            }
        };
        let describe = |(channel, event): (ChannelId, Event)| {
            let value = |name| first_value(&event, name).filter(|text| !text.is_empty());
            json!({
                "channel": channel,
                "name": value("name"),
                "type": value("t"),
                "about": value("about"),
                "topic": value("topic"),
                "purpose": value("purpose"),
                "is_private": tags(&event, "private").next().is_some(),
                "is_archived": (value("archived") == Some("true")).then_some(true),
            })
        };
        let channels: Vec<Value> = by_channel(relay, found).into_iter().map(describe).collect();
        Ok(json!({ "channels": channels, "incomplete": is_incomplete.then_some(true) }))
    }

    pub(super) async fn list_channel_members(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let channel = given.channel()?;
        let list = relay.look_up(Some(channel), Wanted::Members).await?.pop().ok_or_else(|| {
            let message = "The relay shows no such channel. The agent may not be a member of it.";
            Refusal::new(Code::NotFound, message)
        })?;
        let mut all = members_in(&list);
        let members: BTreeMap<_, _> = all.by_ref().take(MAX_MEMBERS).collect();
        let is_incomplete = all.next().is_some();
        let profiles =
            Profiles::fetch(relay, Some(channel), members.keys().copied().collect()).await?;
        let describe = |(key, role)| json!({ "pubkey": key, "name": profiles.name(&key), "role": role, "is_own": self.own(&key) });
        let members: Vec<Value> = members.into_iter().map(describe).collect();
        Ok(
            json!({ "channel": channel, "members": members, "incomplete": is_incomplete.then_some(true) }),
        )
    }

    pub(super) async fn get_users(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let parse =
            |text| parse_public_key(text).ok_or_else(|| must_be("pubkeys", "hex or npub keys"));
        let asked: BTreeSet<PublicKey> =
            given.list("pubkeys", MAX_USERS)?.into_iter().map(parse).collect::<Result<_, _>>()?;
        let part = given.optional("name")?;

        let (mut keys, misses_channels) = self.known_people(relay).await?;
        keys.retain(|key| asked.is_empty() || asked.contains(key));
        let most_fetched = if part.is_some() { MAX_MEMBERS } else { MAX_USERS };
        let mut is_incomplete = misses_channels || keys.len() > most_fetched;
        let keys: BTreeSet<PublicKey> = keys.into_iter().take(most_fetched).collect();

        let mut profiles = Profiles::fetch(relay, None, keys.clone()).await?;
        let mut matching = keys.into_iter().filter_map(|key| {
            let profile = profiles.0.remove(&key).unwrap_or_default();
            part.is_none_or(|part| profile.is_named_like(part)).then(|| {
                let Profile { name, handle, about } = profile;
                json!({ "pubkey": key, "name": name, "handle": handle, "about": about, "is_own": self.own(&key) })
            })
        });
        let users: Vec<Value> = matching.by_ref().take(MAX_USERS).collect();
        is_incomplete |= matching.next().is_some();
        Ok(json!({ "users": users, "incomplete": is_incomplete.then_some(true) }))
    }
}

/// The newest of the relay's lists or descriptions, for each channel that the call may use.
fn by_channel(relay: &RelayClient<'_>, mut events: Vec<Event>) -> BTreeMap<ChannelId, Event> {
    events.sort_by_key(|event| event.created_at);
    let filed = events.into_iter().filter_map(|e| Some((first_value(&e, "d")?.parse().ok()?, e)));
    filed.filter(|(channel, _)| relay.may_use(*channel)).collect()
}

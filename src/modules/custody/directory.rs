//! `list_channels`, `list_channel_members` and `get_users`.

use std::collections::{BTreeMap, BTreeSet};

use nostr::event::Event;
use serde_json::{Value, json};

use super::arguments::must_be;
use super::call::Call;
use super::message::channel_described_by;
use super::pages::hit_row_limit;
use super::profiles::{Profile, Profiles};
use super::relay_client::RelayClient;
use super::roster::{MAX_MEMBERS, members_in};
use super::tags::{first_value, tags};
use crate::domain::{ChannelId, Code, PublicKey, Refusal, parse_public_key};
use crate::relay::Wanted;

const MAX_CHANNELS: usize = 100;
const MAX_USERS: usize = 200;

impl RelayClient<'_> {
    /// Returns the channels that the rules list, or under `*`, those that the agent has joined,
    /// and whether there were too many.
    pub async fn channels(&self) -> Result<(Vec<ChannelId>, bool), Refusal> {
        let mut channels = match self.allowed.clone()?.listed() {
            Some(listed) => listed,
            None => {
                let lists = self.look_up(None, Wanted::ListsWith(self.custody.key)).await?;
                self.by_channel(lists).into_keys().collect()
            }
        };
        let is_incomplete = channels.len() > MAX_CHANNELS;
        channels.truncate(MAX_CHANNELS);
        Ok((channels, is_incomplete))
    }

    /// Returns the agent and the members of its channels, and whether there were too many channels.
    pub async fn known_people(&self) -> Result<(BTreeSet<PublicKey>, bool), Refusal> {
        let (channels, is_incomplete) = self.channels().await?;
        let lists = self.by_channel(self.look_up_in(&channels, Wanted::Members).await?);
        let members = lists.values().flat_map(members_in).map(|(key, _)| key);
        Ok((members.chain([self.custody.key]).collect(), is_incomplete))
    }

    /// Keeps the newest list or description for each channel that the call may use.
    fn by_channel(&self, mut events: Vec<Event>) -> BTreeMap<ChannelId, Event> {
        events.sort_by_key(|event| event.created_at);
        let keyed = events.into_iter().filter_map(|e| Some((channel_described_by(&e)?, e)));
        keyed.filter(|(channel, _)| self.may_use(*channel)).collect()
    }
}

impl Call<'_> {
    pub async fn list_channels(&self) -> Result<Value, Refusal> {
        let listed = self.relay.allowed.clone()?.listed();
        let found = match &listed {
            Some(channels) => self.relay.look_up_in(channels, Wanted::Description).await?,
            None => self.relay.look_up(None, Wanted::Description).await?,
        };
        let is_incomplete = listed.is_none() && hit_row_limit(found.len());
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
        let channels: Vec<Value> = self.relay.by_channel(found).into_iter().map(describe).collect();
        Ok(json!({ "channels": channels, "incomplete": is_incomplete.then_some(true) }))
    }

    pub async fn list_channel_members(&self) -> Result<Value, Refusal> {
        let channel = self.given.channel()?;
        let message = "The relay shows no such channel. The agent may not be a member of it.";
        let list = self.relay.look_up(Some(channel), Wanted::Members).await?.pop();
        let list = list.ok_or_else(|| Refusal::new(Code::NotFound, message))?;
        let mut all = members_in(&list);
        let members: BTreeMap<_, _> = all.by_ref().take(MAX_MEMBERS).collect();
        let incomplete = all.next().map(|_| true);
        let keys: Vec<_> = members.keys().copied().collect();
        let profiles = Profiles::of(self.relay.profiles(Some(channel), &keys).await?);
        let describe = |(key, role)| {
            let (name, is_own) = (profiles.name(&key), self.own(&key));
            json!({ "pubkey": key, "name": name, "role": role, "is_own": is_own })
        };
        let members: Vec<Value> = members.into_iter().map(describe).collect();
        Ok(json!({ "channel": channel, "members": members, "incomplete": incomplete }))
    }

    pub async fn get_users(&self) -> Result<Value, Refusal> {
        let asked = self.given.list("pubkeys", MAX_USERS)?.into_iter().map(parse_public_key);
        let asked: Option<BTreeSet<_>> = asked.collect();
        let asked = asked.ok_or_else(|| must_be("pubkeys", "hex or npub keys"))?;
        let part = self.given.optional("name")?;

        let (mut keys, misses_channels) = self.relay.known_people().await?;
        keys.retain(|key| asked.is_empty() || asked.contains(key));
        let max_fetched = if part.is_some() { MAX_MEMBERS } else { MAX_USERS };
        let mut is_incomplete = misses_channels || keys.len() > max_fetched;
        let keys: Vec<PublicKey> = keys.into_iter().take(max_fetched).collect();

        let mut profiles = Profiles::of(self.relay.profiles(None, &keys).await?);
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

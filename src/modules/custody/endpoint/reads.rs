//! Stored events, narrowed to what the session's tools could read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nostr::event::{Event, Kind};
use nostr::filter::{Filter, MatchEventOptions};
use serde_json::{Value, json};

use super::filters::{CheckedFilter, Class, E, Part};
use super::reasons::{lacks, outside};
use super::request::{NostrRequest, holds_no_secret};
use crate::domain::{ChannelId, Code, EventId, Refusal, kind, parse_event_id};
use crate::modules::custody::message::{channel_described_by, channel_of, reacted_to};
use crate::modules::custody::pages::{Position, SILENT_ROW_LIMIT};
use crate::modules::custody::profiles::Profile;
use crate::modules::custody::relay_client::{Events, RelayClient};
use crate::modules::custody::roster::MAX_MEMBERS;
use crate::relay::{Lookup, MAX_ROWS, Rejection, Wanted};

/// The channels that a part is to read under one tool's name.
pub struct Scope {
    pub tool: &'static str,
    /// It is `None` if no channel narrows the look-up, so that each result must be checked.
    pub channels: Option<Vec<ChannelId>>,
}

/// What the tails of a subscription found when they opened. Each request to the relay counts
/// toward its quota, so it is not asked again.
#[derive(Default)]
pub struct Recent(pub BTreeMap<ChannelId, Known>);

/// All that a subscription's filters match in one channel, from that second on.
pub struct Known {
    pub since: u64,
    pub events: Vec<Event>,
}

impl Recent {
    fn all_of(&self, part: &Part, channel: &ChannelId) -> Option<&[Event]> {
        let known = self.0.get(channel)?;
        let wanted = part.filter.since.map_or(0, |it| it.as_secs());
        (part.is_followed(u64::MAX) && wanted >= known.since).then_some(&known.events)
    }
}

impl NostrRequest {
    /// Counts as in NIP-45. A relay may stop at some number of rows, and not say so.
    pub async fn count(&self, filters: &[Value]) -> Result<Value, Refusal> {
        let mut requests = self.read_filters(filters).await?;
        requests.iter_mut().for_each(|request| request.limit = MAX_ROWS);
        Ok(match self.stored(&requests, &Recent::default()).await?.len() {
            count @ SILENT_ROW_LIMIT.. => json!({ "count": count, "approximate": true }),
            count => json!({ "count": count }),
        })
    }

    /// Returns each filter's events in turn, newest first.
    pub async fn stored(&self, requests: &[CheckedFilter], recent: &Recent) -> Events {
        let (mut events, mut given) = (Vec::new(), BTreeSet::new());
        let (mut denial, mut is_any_allowed) = (None, false);
        for request in requests {
            let mut found = BTreeMap::new();
            for part in &request.parts {
                match self.read_part(request, part, recent).await {
                    Ok(events) => {
                        found.extend(events.into_iter().map(|e| (Position::of(&e), e)));
                        is_any_allowed = true;
                    }
                    Err(why) if why == Rejection::NOT_IN_CHANNEL.into() => denial = Some(outside()),
                    Err(why) if why.code == Code::Denied => denial = Some(why),
                    Err(why) => return Err(why),
                }
            }
            found.retain(|position, _| request.after < Some(*position));
            let size =
                found.values().map(|event| event.content.len() + 64 * event.tags.len()).sum();
            let pipeline = Arc::clone(self.context.pipeline());
            let screen = move || {
                Vec::from_iter(found.into_values().filter(|it| holds_no_secret(it, &pipeline)))
            };
            let found = self.context.share().scan(size, screen).await;
            events.extend(found.into_iter().take(request.limit).filter(|it| given.insert(it.id)));
        }
        // What is denied is left out, as long as something is not.
        denial.filter(|_| !is_any_allowed).map_or(Ok(events), Err)
    }

    pub async fn shares(&self, part: &Part) -> Result<Vec<Scope>, Refusal> {
        let (mut shares, mut covered) = (Vec::new(), BTreeSet::new());
        for relay in part.tools.iter().map(|tool| self.relay_for(tool)).collect::<Vec<_>>() {
            let (tool, Ok(allowed)) = (relay.tool, relay.allowed.clone()) else { continue };
            let mut channels = match (&part.channels, part.class) {
                (_, Class::Reactions | Class::Profiles) => None,
                (Some(named), _) => {
                    Some(named.iter().copied().filter(|one| allowed.contains(one)).collect())
                }
                (None, Class::Chat | Class::Canvases) if part.filter.ids.is_none() => {
                    let (channels, is_incomplete) = relay.channels().await?;
                    if is_incomplete {
                        let message = "This session has over 100 channels. Name some in `#h`.";
                        return Err(Refusal::new(Code::TooLarge, message));
                    }
                    Some(channels)
                }
                (None, Class::Chat | Class::Canvases) => None,
                (None, _) => allowed.listed(),
            };
            if let Some(channels) = &mut channels {
                channels.retain(|channel| covered.insert(*channel));
            }
            shares.push(Scope { tool, channels });
        }
        if shares.is_empty() {
            return Err(lacks(part.tools.first().copied().unwrap_or_default()));
        }
        let is_by_channel = !matches!(part.class, Class::Reactions | Class::Profiles);
        let is_outside = is_by_channel && part.channels.is_some() && covered.is_empty();
        if is_outside { Err(outside()) } else { Ok(shares) }
    }

    async fn read_part(&self, request: &CheckedFilter, part: &Part, recent: &Recent) -> Events {
        let mut events = Vec::new();
        for Scope { tool, mut channels } in self.shares(part).await? {
            let relay = &self.relay_for(tool);
            if let Some(channels) = &mut channels {
                channels.retain(|it| {
                    recent.all_of(part, it).map(|all| events.extend_from_slice(all)).is_none()
                });
            }
            events.extend(match part.class {
                _ if request.limit == 0 => Vec::new(),
                Class::Reactions => reactions(relay, part, request.limit).await?,
                Class::Profiles => profiles(relay, part).await?,
                _ => in_channels(relay, request, part, channels.as_deref()).await?,
            });
        }
        let options = MatchEventOptions::new().nip50(false);
        events.retain(|event| part.filter.match_event(event, options));
        Ok(events)
    }
}

async fn profiles(relay: &RelayClient<'_>, part: &Part) -> Events {
    let (me, asked) = (relay.custody.key, part.filter.authors.as_ref());
    let mut keys = match asked.into_iter().flatten().eq([&me]) {
        true => BTreeSet::from([me]),
        false => relay.known_people().await?.0,
    };
    keys.retain(|key| asked.is_none_or(|asked| asked.contains(key)));
    let keys: Vec<_> = keys.into_iter().take(MAX_MEMBERS).collect();
    let mut events = relay.profiles(None, &keys).await?;
    if let Some(words) = &part.filter.search {
        events.retain(|event| Profile::parse(&event.content).is_named_like(words));
    }
    Ok(events)
}

async fn in_channels(
    relay: &RelayClient<'_>,
    request: &CheckedFilter,
    part: &Part,
    channels: Option<&[ChannelId]>,
) -> Events {
    let (filter, limit) = (part.filter.clone(), request.limit);
    let filters = match request.after.map(Position::second) {
        // A filter cannot start inside a second.
        Some(second) => vec![
            filter.clone().since(second.into()).limit(MAX_ROWS),
            filter.until(second.saturating_sub(1).into()).limit(limit),
        ],
        // What is not ours to show must not use up the limit.
        None => vec![filter.limit(if channels.is_some() { limit } else { MAX_ROWS })],
    };
    let mut events = Vec::new();
    for wanted in filters.into_iter().map(|filter| Wanted::Filtered(filter.into())) {
        events.extend(match channels {
            Some(channels) => relay.look_up_in(channels, wanted).await?,
            None => relay.look_up(None, wanted).await?,
        });
    }
    let its_channel = if matches!(part.class, Class::Chat | Class::Canvases) {
        channel_of
    } else {
        channel_described_by
    };
    let is_wanted =
        |one: ChannelId| relay.may_use(one) && channels.is_none_or(|all| all.contains(&one));
    events.retain(|event| its_channel(event).is_some_and(is_wanted));
    if channels.is_none() && matches!(part.class, Class::Chat | Class::Canvases) {
        charge(relay, &events)?;
    }
    Ok(events)
}

/// A look-up with no channel has not been charged to the rules of those that it turned out to be in.
fn charge(relay: &RelayClient<'_>, found: &[Event]) -> Result<(), Refusal> {
    let found = found.iter().filter_map(|event| Some((channel_of(event)?, event.id)));
    BTreeMap::from_iter(found).into_iter().try_for_each(|(channel, id)| {
        let lookup = Lookup { tool: relay.tool, channel: Some(channel), wanted: Wanted::Event(id) };
        relay.context.authorize(lookup).map(drop)
    })
}

async fn reactions(relay: &RelayClient<'_>, part: &Part, limit: usize) -> Events {
    let named = part.filter.generic_tags.get(&E).into_iter().flatten();
    let named: Vec<EventId> = named.filter_map(|id| parse_event_id(id)).collect();
    if named.is_empty() {
        return Ok(Vec::new());
    }
    let messages =
        Filter::new().limit(named.len()).ids(named).kinds(kind::MESSAGES.map(Kind::from_u16));
    let mut messages = relay.look_up(None, Wanted::Filtered(messages.into())).await?;
    let is_wanted = |one: ChannelId| {
        relay.may_use(one) && part.channels.as_ref().is_none_or(|all| all.contains(&one))
    };
    // The connection has dropped any event that does not match the filter's kinds.
    messages.retain(|message| channel_of(message).is_some_and(is_wanted));
    charge(relay, &messages)?;
    let readable: BTreeSet<EventId> = messages.iter().map(|message| message.id).collect();
    if readable.is_empty() {
        return Ok(Vec::new());
    }
    let mut filter = part.filter.clone().limit(limit);
    filter.generic_tags.insert(E, readable.iter().map(EventId::to_hex).collect());
    let mut events = relay.look_up(None, Wanted::Filtered(filter.into())).await?;
    events.retain(|event| reacted_to(event).is_some_and(|id| readable.contains(&id)));
    Ok(events)
}

//! The mock relay's events and channels, and Buzz's rules for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use nostr::event::{Event, EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::filter::{Filter, MatchEventOptions};
use nostr::key::Keys;
use sha2::{Digest, Sha256};

use crate::domain::git::Repository;
use crate::domain::kind::{
    AGENT_LISTING, CANVAS, CHANNEL_DESCRIPTION, CHANNEL_MEMBERS, DELETE_MESSAGE, DELETION, DIFF,
    EDIT, MEMORY, MESSAGES, OBSERVER_FRAME, OPEN_CONVERSATION, PROFILE, REACTION, REPOSITORY,
};
use crate::domain::{ChannelId, EventId, OwnerTag, PublicKey, parse_event_id, parse_public_key};

const ADD_MEMBER: u16 = 9000;
const CHANGE_CHANNEL: u16 = 9002;
const CREATE_CHANNEL: u16 = 9007;

const MAX_ROWS: usize = 1_000;
const TIME_WINDOW_SECONDS: u64 = 900;
const NOT_A_MEMBER: &str = "restricted: not a channel member";
const NEEDS_CHANNEL: &str = "invalid: channel-scoped events must include an h tag";
const INTERNAL: &str = "error: internal server error";

struct Channel {
    name: String,
    about: Option<String>,
    form: String,
    is_private: bool,
    is_archived: bool,
    members: Vec<(PublicKey, String)>,
}

impl Channel {
    fn tags(&self) -> Vec<Tag> {
        let flag = |name| Tag::custom(name, [""; 0]);
        let mut tags = vec![Tag::custom("name", [&self.name])];
        tags.extend(self.about.iter().map(|about| Tag::custom("about", [about])));
        tags.extend([flag(if self.is_private { "private" } else { "public" }), flag("closed")]);
        tags.push(Tag::custom("t", [&self.form]));
        tags.extend(self.is_archived.then(|| Tag::custom("archived", ["true"])));
        tags
    }

    fn admits(&self, key: &PublicKey) -> bool {
        !self.is_private || self.members.iter().any(|(member, _)| member == key)
    }
}

pub struct Store {
    keys: Keys,
    channels: BTreeMap<ChannelId, Channel>,
    events: Vec<Event>,
}

pub fn first_value<'e>(event: &'e Event, name: &str) -> Option<&'e str> {
    event.tags.iter().find(|tag| tag.kind() == name)?.content()
}

fn parties_of(event: &Event) -> BTreeSet<PublicKey> {
    event.tags.public_keys().chain([event.pubkey]).collect()
}

/// Returns the channel that an event opens. The same people get the same one.
pub fn conversation_of(event: &Event) -> Option<ChannelId> {
    let digest = Sha256::digest(String::from_iter(parties_of(event).iter().map(PublicKey::to_hex)));
    hex::encode(digest.get(..16)?).parse().ok()
}

fn channel_of(event: &Event) -> Option<ChannelId> {
    if event.kind.as_u16() == OPEN_CONVERSATION {
        return conversation_of(event);
    }
    let describes = [CHANNEL_DESCRIPTION, CHANNEL_MEMBERS].contains(&event.kind.as_u16());
    first_value(event, if describes { "d" } else { "h" })?.parse().ok()
}

/// Returns the root and the parent that an event claims.
fn ancestry(event: &Event) -> Option<(EventId, EventId)> {
    let marked = |wanted: &str| {
        event.tags.iter().rev().find_map(|tag| match tag.as_slice() {
            [name, id, _, marker, ..] if name == "e" && marker == wanted => parse_event_id(id),
            _ => None,
        })
    };
    marked("reply").map(|parent| (marked("root").unwrap_or(parent), parent))
}

/// Whether the two are versions of one record of an agent's memory.
fn replaces(one: &Event, other: &Event) -> bool {
    [one, other].iter().all(|event| event.kind.as_u16() == MEMORY)
        && (one.pubkey, first_value(one, "d")) == (other.pubkey, first_value(other, "d"))
}

fn order(event: &Event) -> impl Ord + use<> {
    (Reverse(event.created_at), event.id)
}

pub fn values_in(filter: &Filter, name: char) -> impl Iterator<Item = &String> {
    let named = filter.generic_tags.iter().filter(move |(tag, _)| tag.as_char() == name);
    named.flat_map(|(_, values)| values)
}

pub fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(otherwise)
}

impl Store {
    pub fn new(keys: Keys) -> Self {
        Self { keys, channels: BTreeMap::new(), events: Vec::new() }
    }

    pub fn messages(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| MESSAGES.contains(&event.kind.as_u16()))
    }

    /// A name belongs to whoever announced it first.
    pub fn has(&self, repository: &Repository) -> bool {
        let announces = |it: &&Event| {
            it.kind.as_u16() == REPOSITORY && first_value(it, "d") == Some(repository.name())
        };
        self.events.iter().find(announces).is_some_and(|it| it.pubkey == repository.owner)
    }

    fn find(&self, id: EventId) -> Option<&Event> {
        self.events.iter().find(|event| event.id == id)
    }

    fn target_of(&self, event: &Event) -> Option<&Event> {
        self.find(first_value(event, "e").and_then(parse_event_id)?)
    }

    /// Stores an event. Returns what was stored, which is empty for a duplicate.
    pub fn ingest(&mut self, event: &Event, now: u64) -> Result<Vec<Event>, String> {
        let Event { id, pubkey, created_at, kind, tags, content, .. } = event;
        let computed = EventId::compute(pubkey, created_at, kind, tags, content);
        if computed != *id {
            return Err(format!("invalid: invalid event id: computed {computed}, got {id}"));
        }
        require(event.verify_signature(), "invalid: invalid schnorr signature")?;
        let is_fresh = created_at.as_secs().abs_diff(now) <= TIME_WINDOW_SECONDS;
        require(is_fresh, "invalid: event timestamp too far from server time")?;
        self.check(event)?;
        let outdates = |old: &Event| replaces(old, event) && order(old) < order(event);
        if self.find(*id).is_some() || self.events.iter().any(outdates) {
            return Ok(Vec::new());
        }
        require(!content.contains('\0'), INTERNAL)?;
        let stored: Vec<Event> =
            [event.clone()].into_iter().chain(self.apply(event, now)?).collect();
        self.events.extend(stored.iter().cloned());
        Ok(stored)
    }

    fn check(&self, event: &Event) -> Result<(), &'static str> {
        let is_own = || self.target_of(event).is_some_and(|target| target.pubkey == event.pubkey);
        // Relays after June 2026 let an agent's owner edit its messages.
        let is_owners = |target: &Event| {
            let mut tags =
                target.tags.iter().map(|it| OwnerTag::verify(it.as_slice(), &target.pubkey));
            tags.any(|tag| tag.is_ok_and(|it| it.owner() == event.pubkey))
        };
        match event.kind.as_u16() {
            PROFILE | MEMORY | AGENT_LISTING | REPOSITORY | OPEN_CONVERSATION => Ok(()),
            DIFF if first_value(event, "repo").is_none() => {
                Err("invalid: diff event requires a repo tag")
            }
            CREATE_CHANNEL => channel_of(event).map(drop).ok_or(NEEDS_CHANNEL),
            ADD_MEMBER | CHANGE_CHANNEL | CANVAS => self.check_channel(event),
            REACTION => self.check_reaction(event),
            EDIT => self.check_channel(event).and(require(
                is_own() || self.target_of(event).is_some_and(is_owners),
                "invalid: must be event author to edit",
            )),
            DELETION | DELETE_MESSAGE => {
                require(is_own(), "invalid: must be event author or channel owner/admin")
            }
            kind if MESSAGES.contains(&kind) => {
                self.check_channel(event).and(self.check_thread(event))
            }
            _ => Err("restricted: unknown event kind"),
        }
    }

    fn check_channel(&self, event: &Event) -> Result<(), &'static str> {
        let channel = self.channels.get(&channel_of(event).ok_or(NEEDS_CHANNEL)?);
        let channel = channel.filter(|it| it.admits(&event.pubkey)).ok_or(NOT_A_MEMBER)?;
        require(!channel.is_archived, "invalid: channel is archived")
    }

    fn check_thread(&self, event: &Event) -> Result<(), &'static str> {
        let Some((root, parent)) = ancestry(event) else { return Ok(()) };
        let parent = self.find(parent).ok_or("invalid: reply parent not found")?;
        let same_channel = channel_of(parent) == channel_of(event);
        require(same_channel, "invalid: parent event belongs to a different channel")?;
        let real_root = ancestry(parent).map_or(parent.id, |(root, _)| root);
        require(root == real_root, "invalid: root tag does not match thread ancestry")
    }

    fn check_reaction(&self, event: &Event) -> Result<(), &'static str> {
        self.target_of(event).ok_or("invalid: reaction target event not found")?;
        let repeats = |old: &Event| {
            (old.kind, old.pubkey, &old.content) == (event.kind, event.pubkey, &event.content)
                && first_value(old, "e") == first_value(event, "e")
        };
        require(!self.events.iter().any(repeats), "duplicate: reaction already exists")
    }

    /// Carries out what the event asks. Returns the relay's own events that this changed.
    fn apply(&mut self, event: &Event, now: u64) -> Result<Vec<Event>, &'static str> {
        let value = |name| first_value(event, name);
        let channel = channel_of(event).and_then(|id| self.channels.get_mut(&id));
        match (event.kind.as_u16(), channel) {
            (PROFILE, _) => {
                self.events.retain(|old| (old.kind, old.pubkey) != (event.kind, event.pubkey))
            }
            (MEMORY, _) => self.events.retain(|old| !replaces(old, event)),
            (DELETION | DELETE_MESSAGE, _) => {
                let target = value("e").and_then(parse_event_id);
                self.events.retain(|old| Some(old.id) != target);
            }
            (CHANGE_CHANNEL, Some(channel)) => {
                channel.is_archived = value("archived") == Some("true");
                return self.describe(event, now);
            }
            (CREATE_CHANNEL, Some(_)) => return Err("duplicate: channel already exists"),
            (CREATE_CHANNEL, None) => {
                let channel = Channel {
                    name: value("name").unwrap_or_default().into(),
                    about: value("about").map(Into::into),
                    form: value("channel_type").unwrap_or("stream").into(),
                    is_private: value("visibility") == Some("private"),
                    is_archived: false,
                    members: vec![(event.pubkey, "owner".into())],
                };
                self.channels.insert(channel_of(event).ok_or(NEEDS_CHANNEL)?, channel);
                return self.describe(event, now);
            }
            (OPEN_CONVERSATION, None) => {
                let members = parties_of(event).into_iter().map(|key| (key, "member".into()));
                let channel = Channel {
                    name: "DM".into(),
                    about: None,
                    form: "dm".into(),
                    is_private: true,
                    is_archived: false,
                    members: members.collect(),
                };
                self.channels.insert(channel_of(event).ok_or(INTERNAL)?, channel);
                return self.describe(event, now);
            }
            (ADD_MEMBER, Some(channel)) => {
                let key = value("p").and_then(parse_public_key).ok_or("invalid: missing p tag")?;
                channel.members.push((key, value("role").unwrap_or("member").into()));
                return self.describe(event, now);
            }
            _ => {}
        }
        Ok(Vec::new())
    }

    /// Signs a channel's description and member list, which replace the last ones.
    fn describe(&mut self, cause: &Event, now: u64) -> Result<Vec<Event>, &'static str> {
        let (id, channel) =
            channel_of(cause).and_then(|id| self.channels.get_key_value(&id)).ok_or(INTERNAL)?;
        let relay = self.keys.public_key();
        self.events.retain(|old| old.pubkey != relay || channel_of(old) != Some(*id));
        let members =
            channel.members.iter().map(|(key, role)| Tag::custom("p", [&key.to_hex(), "", role]));
        let sign = |(kind, tags): (u16, Vec<Tag>)| {
            EventBuilder::new(Kind::from_u16(kind), "")
                .tag(Tag::identifier(id.to_string()))
                .tags(tags)
                .custom_created_at(now.into())
                .finalize(&self.keys)
                .map_err(|_| INTERNAL)
        };
        let lists = [(CHANNEL_DESCRIPTION, channel.tags()), (CHANNEL_MEMBERS, members.collect())];
        lists.into_iter().map(sign).collect()
    }

    /// Returns the matching events, filter by filter, newest first.
    pub fn query(
        &self,
        reader: &PublicKey,
        filters: &[Filter],
    ) -> Result<Vec<&Event>, &'static str> {
        let may_read =
            |id: ChannelId| self.channels.get(&id).is_some_and(|channel| channel.admits(reader));
        let mut events: Vec<&Event> = Vec::new();
        for filter in filters {
            let may_see_frames = match &filter.kinds {
                Some(kinds) => kinds.contains(&Kind::from_u16(OBSERVER_FRAME)),
                None => filter.ids.is_none(),
            };
            let is_allowed = !may_see_frames || values_in(filter, 'p').eq([&reader.to_hex()]);
            require(is_allowed, "restricted: p-gated events require #p matching your pubkey")?;
            require(values_in(filter, 'h').all(|id| id.parse().is_ok_and(may_read)), NOT_A_MEMBER)?;
            let mut matching: Vec<&Event> = self.events.iter().collect();
            matching.retain(|event| {
                filter.match_event(event, MatchEventOptions::new())
                    && channel_of(event).is_none_or(may_read)
                    && !events.contains(event)
            });
            matching.sort_by_key(|event| order(event));
            events
                .extend(matching.into_iter().take(filter.limit.unwrap_or(MAX_ROWS).min(MAX_ROWS)));
        }
        Ok(events)
    }
}

//! The closed list of things that we ask a relay.

use nostr::event::Kind;
use nostr::filter::{Filter, SingleLetterTag};

use crate::domain::{ChannelId, EventId, PublicKey, git::GIT, git::Repository, kind};
use crate::engine::Action;
use crate::policy::Request;
use crate::vault::{MemoryAddress, in_channel, in_memory};

/// The most rows that Buzz gives for one filter.
pub const MAX_ROWS: usize = 1_000;

const D: SingleLetterTag = SingleLetterTag::LOWERCASE_D;
const H: SingleLetterTag = SingleLetterTag::LOWERCASE_H;

/// A read that a tool needs.
#[derive(Debug)]
pub struct Lookup {
    pub tool: &'static str,
    /// Without one, it needs the tool in any channel, and the caller must check what comes back.
    pub channel: Option<ChannelId>,
    pub wanted: Wanted,
}

#[derive(Clone, Debug)]
pub enum Wanted {
    /// The relay does not narrow this to the channel.
    Event(EventId),
    Members,
    /// The member lists that have this key.
    ListsWith(PublicKey),
    Description,
    /// The same, before a message is posted.
    ChannelType,
    Profiles(Vec<PublicKey>),
    Messages(Selection, Window),
    /// The newest edits and deletions of these messages.
    Changes(Vec<EventId>, usize),
    /// The reactions to one message, by one key or by any.
    Reactions(Option<PublicKey>, EventId),
    /// The reactions of one key to these messages.
    ReactionsBy(PublicKey, Vec<EventId>),
    /// Anyone's edits and deletions of them, in any channel.
    AnyChanges(Vec<EventId>),
    Canvas,
    Announcement(Repository),
    Memory(MemoryAddress),
    /// A client's filter that the Nostr endpoint has checked. It has kinds, and names no channel.
    Filtered(Box<Filter>),
}

#[derive(Clone, Debug)]
pub enum Selection {
    All,
    Under(EventId),
    Mentioning(PublicKey),
    Matching(String),
}

#[derive(Clone, Copy, Debug)]
pub enum Window {
    /// So many of the newest, up to that second.
    Newest(usize, Option<u64>),
    Second(u64),
}

impl Lookup {
    pub(super) fn filter(&self) -> Filter {
        let channel = self.channel.map(|channel| channel.to_string());
        let describing = |kind| match &channel {
            Some(channel) => of_kinds(&[kind]).identifier(channel).limit(1),
            None => of_kinds(&[kind]).limit(MAX_ROWS),
        };
        // One channel a filter: with several, Buzz applies `limit` before it tests the channel.
        let inside = |kinds| of_kinds(kinds).custom_tag(H, channel.clone().unwrap_or_default());
        match &self.wanted {
            Wanted::Event(id) => Filter::new().id(*id).limit(1),
            Wanted::Members => describing(kind::CHANNEL_MEMBERS),
            Wanted::ListsWith(key) => describing(kind::CHANNEL_MEMBERS).pubkey(*key),
            Wanted::Description | Wanted::ChannelType => describing(kind::CHANNEL_DESCRIPTION),
            Wanted::Profiles(keys) => {
                of_kinds(&[kind::PROFILE]).authors(keys.clone()).limit(keys.len())
            }
            Wanted::Messages(which, window) => narrow(inside(&kind::MESSAGES), which, *window),
            Wanted::Changes(ids, limit) => {
                inside(&[kind::EDIT, kind::DELETE_MESSAGE]).events(ids.clone()).limit(*limit)
            }
            Wanted::Reactions(by, to) => by
                .iter()
                .fold(of_kinds(&[kind::REACTION]), |all, by| all.author(*by))
                .event(*to)
                .limit(MAX_ROWS),
            Wanted::ReactionsBy(by, to) => {
                of_kinds(&[kind::REACTION]).author(*by).events(to.clone()).limit(MAX_ROWS)
            }
            Wanted::AnyChanges(ids) => {
                of_kinds(&[kind::EDIT, kind::DELETE_MESSAGE, kind::DELETION])
                    .events(ids.clone())
                    .limit(MAX_ROWS)
            }
            Wanted::Canvas => inside(&[kind::CANVAS]).limit(1),
            Wanted::Announcement(it) => {
                of_kinds(&[kind::REPOSITORY]).author(it.owner).identifier(it.name()).limit(1)
            }
            Wanted::Filtered(filter) => {
                let by_d_tag = [kind::CHANNEL_DESCRIPTION, kind::CHANNEL_MEMBERS];
                let uses_d =
                    filter.kinds.iter().flatten().any(|it| by_d_tag.contains(&it.as_u16()));
                let tag = if uses_d { D } else { H };
                channel.iter().fold((**filter).clone(), |filter, id| filter.custom_tag(tag, id))
            }
            Wanted::Memory(address) => {
                let all = of_kinds(&[kind::MEMORY]).author(address.agent).pubkey(address.owner);
                address.record.iter().fold(all, |all, (_, tag)| all.identifier(tag)).limit(MAX_ROWS)
            }
        }
    }
}

fn of_kinds(kinds: &[u16]) -> Filter {
    Filter::new().kinds(kinds.iter().copied().map(Kind::from_u16))
}

fn narrow(filter: Filter, selection: &Selection, window: Window) -> Filter {
    let filter = match selection {
        Selection::All => filter,
        Selection::Under(root) => filter.event(*root),
        Selection::Mentioning(key) => filter.pubkey(*key),
        Selection::Matching(words) => filter.search(words),
    };
    match window {
        Window::Newest(count, None) => filter.limit(count),
        Window::Newest(count, Some(until)) => filter.until(until.into()).limit(count),
        Window::Second(at) => filter.since(at.into()).until(at.into()).limit(MAX_ROWS),
    }
}

impl Action for Lookup {
    fn request(&self) -> Request<'_> {
        match &self.wanted {
            Wanted::Memory(address) => {
                in_memory(self.tool, address.record.as_ref().map(|(slug, _)| slug))
            }
            _ => in_channel(self.tool, self.channel),
        }
    }

    /// The git request that needs it is asked about by itself.
    fn may_ask(&self) -> bool {
        self.tool != GIT
    }

    fn is_preliminary(&self) -> bool {
        matches!(self.wanted, Wanted::ChannelType)
    }

    fn audit_name(&self) -> Option<&str> {
        Some(match self.wanted {
            Wanted::Event(_) => "look_up_event",
            Wanted::Members => "look_up_members",
            Wanted::ListsWith(_) | Wanted::Description | Wanted::ChannelType => "look_up_channels",
            Wanted::Profiles(_) => "look_up_profiles",
            Wanted::Messages(..) => "look_up_messages",
            Wanted::Changes(..) | Wanted::AnyChanges(_) => "look_up_edits",
            Wanted::Reactions(..) | Wanted::ReactionsBy(..) => "look_up_reactions",
            Wanted::Canvas => "look_up_canvas",
            Wanted::Announcement(_) => "look_up_repository",
            Wanted::Filtered(_) => "look_up_filter",
            Wanted::Memory(_) => "look_up_memory",
        })
    }
}

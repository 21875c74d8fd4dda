//! The closed list of things that we ask a relay.

use nostr::event::Kind;
use nostr::filter::Filter;

use crate::domain::{ChannelId, EventId, PublicKey};
use crate::engine::{Action, Scope, Subject};
use crate::vault::BUZZ;

const PROFILE: u16 = 0;
const CHANNEL_MEMBERS: u16 = 39002;

/// A read that a tool needs in order to act in a channel.
#[derive(Debug)]
pub struct Lookup {
    pub tool: &'static str,
    pub channel: ChannelId,
    pub wanted: Wanted,
}

#[derive(Debug)]
pub enum Wanted {
    /// The relay does not narrow this to the channel, so the caller must check what comes back.
    Event(EventId),
    Members,
    Profiles(Vec<PublicKey>),
}

impl Lookup {
    pub fn filter(&self) -> Filter {
        let of_kind = |kind| Filter::new().kind(Kind::from_u16(kind));
        match &self.wanted {
            Wanted::Event(id) => Filter::new().id(*id).limit(1),
            Wanted::Members => {
                of_kind(CHANNEL_MEMBERS).identifier(self.channel.to_string()).limit(1)
            }
            Wanted::Profiles(keys) => of_kind(PROFILE).authors(keys.clone()).limit(keys.len()),
        }
    }
}

impl Action for Lookup {
    fn scope(&self) -> Scope<'_> {
        let action = match self.wanted {
            Wanted::Event(_) => "look_up_event",
            Wanted::Members => "look_up_members",
            Wanted::Profiles(_) => "look_up_profiles",
        };
        Scope {
            target: BUZZ,
            action,
            subject: Subject::Builtin { tool: self.tool, channel: Some(self.channel) },
            metered: true,
        }
    }
}

//! Everything that the vault will sign.

use crate::domain::activity::Alias;
use crate::domain::{ChannelId, EventId, Moment, PublicKey, RelayUrl};
use crate::engine::{Action, OwnWork, Scope, Subject};
use crate::policy::NO_TOOL;

/// The targets under which rules allow chat, and activity.
pub const BUZZ: &str = "buzz";
pub const ACTIVITY: &str = "activity";
pub const SEND_MESSAGE: &str = "send_message";

#[derive(Clone)]
pub struct SendMessage {
    pub channel: ChannelId,
    pub content: String,
    pub reply: Option<Reply>,
    pub mentions: Vec<PublicKey>,
    /// An equal message of this second is known to exist, so this one must differ from it.
    pub distinct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub root: EventId,
    pub parent: EventId,
    pub in_forum: bool,
    pub broadcast: bool,
}

impl Action for SendMessage {
    fn scope(&self) -> Scope<'_> {
        let channel = Some(self.channel);
        Scope {
            target: BUZZ,
            action: SEND_MESSAGE,
            subject: Subject::Builtin { tool: SEND_MESSAGE, channel },
            metered: true,
        }
    }
}

/// NIP-42: the answer to one challenge of our own relay.
#[derive(Debug)]
pub struct Authenticate {
    pub relay: RelayUrl,
    pub challenge: String,
}

impl OwnWork for Authenticate {}

/// Showing the owner one turn, from its start to its end.
#[derive(Debug)]
pub struct ShowTurn {
    pub alias: Alias,
    pub channel: ChannelId,
    pub trigger: Option<EventId>,
    pub started: Moment,
}

impl Action for ShowTurn {
    fn scope(&self) -> Scope<'_> {
        let channel = Some(self.channel);
        Scope {
            target: ACTIVITY,
            action: "turn_started",
            subject: Subject::Builtin { tool: NO_TOOL, channel },
            metered: true,
        }
    }
}

/// `keystile watch`: reading the frames that agents address to this key.
#[derive(Debug)]
pub struct WatchFrames {
    pub owner: PublicKey,
}

impl OwnWork for WatchFrames {}

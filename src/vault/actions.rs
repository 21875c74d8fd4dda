//! Everything that the vault will sign.

use crate::domain::{ChannelId, EventId, PublicKey, RelayUrl};
use crate::engine::{Action, OwnWork, Scope};

/// The target under which rules allow chat.
pub const BUZZ: &str = "buzz";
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
        let channel = self.channel;
        Scope { target: BUZZ, tool: SEND_MESSAGE, action: SEND_MESSAGE, channel, metered: true }
    }
}

/// NIP-42: the answer to one challenge of our own relay.
#[derive(Debug)]
pub struct Authenticate {
    pub relay: RelayUrl,
    pub challenge: String,
}

impl OwnWork for Authenticate {}

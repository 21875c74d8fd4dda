//! Everything that the vault will sign.

use crate::domain::activity::Alias;
use crate::domain::{ChannelId, EventId, Moment, PublicKey, RelayUrl, Slug};
use crate::engine::{Action, OwnWork, Scope, Subject};
use crate::policy::NO_TOOL;

/// The targets under which rules allow chat, and activity.
pub const BUZZ: &str = "buzz";
pub const ACTIVITY: &str = "activity";

/// The tools that sign or decrypt.
pub mod tool {
    pub const SEND_MESSAGE: &str = "send_message";
    pub const EDIT_MESSAGE: &str = "edit_message";
    pub const DELETE_MESSAGE: &str = "delete_message";
    pub const ADD_REACTION: &str = "add_reaction";
    pub const REMOVE_REACTION: &str = "remove_reaction";
    pub const SET_MEMORY: &str = "set_memory";
    pub const GET_MEMORY: &str = "get_memory";
    pub const LIST_MEMORY: &str = "list_memory";
}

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
        in_channel(tool::SEND_MESSAGE, self.channel)
    }
}

/// A change to a message that exists, in the channel that its verified event names.
#[derive(Clone)]
pub struct Amend {
    pub channel: ChannelId,
    pub message: EventId,
    pub amendment: Amendment,
    pub distinct: bool,
}

#[derive(Clone)]
pub enum Amendment {
    /// `after` is the time of the text that it replaces.
    Edit {
        content: String,
        after: u64,
    },
    Delete,
    React(String),
    /// Takes back this reaction of ours.
    Unreact(EventId),
}

impl Action for Amend {
    fn scope(&self) -> Scope<'_> {
        let tool = match self.amendment {
            Amendment::Edit { .. } => tool::EDIT_MESSAGE,
            Amendment::Delete => tool::DELETE_MESSAGE,
            Amendment::React(_) => tool::ADD_REACTION,
            Amendment::Unreact(_) => tool::REMOVE_REACTION,
        };
        in_channel(tool, self.channel)
    }
}

fn in_channel(tool: &str, channel: ChannelId) -> Scope<'_> {
    let subject = Subject::Builtin { tool, channel: Some(channel) };
    Scope { target: BUZZ, action: tool, subject, metered: true }
}

/// Replacing a record of the agent's memory, or with no value, deleting it.
pub struct Remember {
    pub slug: Slug,
    pub value: Option<String>,
    /// The time of the version that it replaces.
    pub after: Option<u64>,
}

impl Action for Remember {
    fn scope(&self) -> Scope<'_> {
        in_memory(tool::SET_MEMORY, Some(&self.slug))
    }
}

/// Reading one record, or with no slug, the names of all.
pub struct Recall {
    pub slug: Option<Slug>,
}

impl Action for Recall {
    fn scope(&self) -> Scope<'_> {
        let tool = if self.slug.is_some() { tool::GET_MEMORY } else { tool::LIST_MEMORY };
        in_memory(tool, self.slug.as_ref())
    }
}

fn in_memory<'a>(tool: &'a str, slug: Option<&'a Slug>) -> Scope<'a> {
    Scope { target: BUZZ, action: tool, subject: Subject::Memory { tool, slug }, metered: true }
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

/// Reading the frames that are addressed to this key: its agents', or its owner's.
#[derive(Debug)]
pub struct WatchFrames {
    pub recipient: PublicKey,
}

impl OwnWork for WatchFrames {}

/// The owner's request to stop the turn in a channel. Only the vault can make one.
#[derive(Debug)]
pub struct CancelRequest {
    pub channel: ChannelId,
    pub(super) id: Option<String>,
}

#[derive(Debug)]
pub struct AnswerCancel {
    pub request: CancelRequest,
    pub had_turn: bool,
}

impl OwnWork for AnswerCancel {}

/// A frame that no client shows, to learn whether the relay takes frames.
#[derive(Debug)]
pub struct TestFrame;

impl OwnWork for TestFrame {}

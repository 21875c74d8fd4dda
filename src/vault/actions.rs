//! Everything that the vault will sign.

use nostr::event::Event;

use crate::domain::activity::Alias;
use crate::domain::git::{GIT, REF, REPO, Repository};
use crate::domain::{ChannelId, EventId, Moment, PublicKey, Slug, kind};
use crate::engine::Action;
use crate::policy::{Attribute, MatchKind, Request, Selector};

/// The targets under which rules allow chat, and activity.
pub const BUZZ: &str = "buzz";
pub const ACTIVITY: &str = "activity";

/// The one operation of the target `activity`.
pub const REPORT: &str = "report";
pub const CHANNEL: &str = "channel";
pub const SLUG: &str = "slug";

/// The rule key that both targets take.
pub const CHANNELS: Selector = Selector {
    key: "channels",
    attribute: CHANNEL,
    kind: MatchKind::Uuids,
    required: true,
    example: r#"["UUID"], ["{variable}"] or ["*"]"#,
    misplaced: "memory has no channels; use `slugs`",
};

/// Without a channel, it asks in which channels the tool is allowed.
/// For git, that is whether it is allowed for some repository and ref.
pub fn in_channel(tool: &'static str, channel: Option<ChannelId>) -> Request<'static> {
    let request = Request::new(BUZZ, tool).with(CHANNEL, Attribute::Uuid(channel));
    let open = [GIT, REPO, REF].into_iter().filter(|_| tool == GIT);
    open.fold(request, |request, name| request.with(name, Attribute::Any))
}

/// Without a slug, it asks whether the tool is allowed for some.
pub fn in_memory<'a>(tool: &'static str, slug: Option<&'a Slug>) -> Request<'a> {
    Request::new(BUZZ, tool).with(SLUG, slug.map_or(Attribute::Any, |slug| slug.as_str().into()))
}

pub fn report_in(channel: Option<ChannelId>) -> Request<'static> {
    Request::new(ACTIVITY, REPORT).with(CHANNEL, Attribute::Uuid(channel))
}

/// The tools that sign or decrypt.
pub mod tool {
    pub const SEND_MESSAGE: &str = "send_message";
    pub const EDIT_MESSAGE: &str = "edit_message";
    pub const DELETE_MESSAGE: &str = "delete_message";
    pub const ADD_REACTION: &str = "add_reaction";
    pub const REMOVE_REACTION: &str = "remove_reaction";
    pub const SEND_DIFF: &str = "send_diff";
    pub const MESSAGE_OWNER: &str = "message_owner";
    pub const SET_CANVAS: &str = "set_canvas";
    pub const GET_ATTACHMENT: &str = "get_attachment";
    pub const SET_MEMORY: &str = "set_memory";
    pub const GET_MEMORY: &str = "get_memory";
    pub const LIST_MEMORY: &str = "list_memory";
}

#[derive(Clone)]
pub struct SendMessage {
    pub channel: ChannelId,
    pub content: String,
    pub form: Form,
    pub reply: Option<Reply>,
    pub mentions: Vec<PublicKey>,
    pub attachments: Vec<Attachment>,
    /// An equal message of this second is known to exist, so this one must differ from it.
    pub distinct: bool,
}

/// What a message is, which decides its kind and the tool that may send it.
#[derive(Clone)]
pub enum Form {
    Chat,
    /// A forum lists only messages of this kind.
    Topic,
    Diff(Box<Diff>),
    ToOwner,
}

#[derive(Clone)]
pub struct Diff {
    pub repo: String,
    pub commit: String,
    pub file: Option<String>,
    pub description: Option<String>,
}

/// A file that the relay has stored, as the relay describes it.
#[derive(Clone)]
pub struct Attachment {
    pub name: String,
    pub url: String,
    pub media_type: String,
    pub digest: [u8; 32],
    pub size: u64,
    /// For a picture, such as `640x480`.
    pub dimensions: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub root: EventId,
    pub parent: EventId,
    pub in_forum: bool,
    pub broadcast: bool,
}

impl Action for SendMessage {
    fn request(&self) -> Request<'_> {
        let tool = match self.form {
            Form::Chat | Form::Topic => tool::SEND_MESSAGE,
            Form::Diff(_) => tool::SEND_DIFF,
            Form::ToOwner => tool::MESSAGE_OWNER,
        };
        in_channel(tool, Some(self.channel))
    }
}

/// Asking the relay for the direct conversation with the owner, which it makes if there is none.
pub struct OpenConversation;

impl Action for OpenConversation {
    fn request(&self) -> Request<'_> {
        in_channel(tool::MESSAGE_OWNER, None)
    }

    fn audit_name(&self) -> Option<&str> {
        Some("open_conversation")
    }
}

pub struct SetCanvas {
    pub channel: ChannelId,
    pub content: String,
    /// The time of the version that it replaces.
    pub after: Option<u64>,
}

impl Action for SetCanvas {
    fn request(&self) -> Request<'_> {
        in_channel(tool::SET_CANVAS, Some(self.channel))
    }
}

/// Storing one file for a message in this channel, or fetching one that such a message has.
pub struct Transfer {
    pub channel: ChannelId,
    pub digest: [u8; 32],
    pub is_upload: bool,
}

impl Action for Transfer {
    fn request(&self) -> Request<'_> {
        in_channel(
            if self.is_upload { tool::SEND_MESSAGE } else { tool::GET_ATTACHMENT },
            Some(self.channel),
        )
    }

    fn audit_name(&self) -> Option<&str> {
        Some(if self.is_upload { "upload" } else { "download" })
    }
}

/// Signing in to one repository, for a request whose refs have been allowed.
pub struct OpenRepository {
    pub repository: Repository,
    pub operation: &'static str,
    pub channel: ChannelId,
}

impl Action for OpenRepository {
    fn request(&self) -> Request<'_> {
        let repo = Attribute::Text(self.repository.to_string().into());
        in_channel(GIT, Some(self.channel)).with(GIT, self.operation).with(REPO, repo).with(REF, "")
    }

    fn audit_name(&self) -> Option<&str> {
        Some("open_repository")
    }

    fn is_metered(&self) -> bool {
        false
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

/// An edit's `after` is the time of the text that it replaces. `Unreact` names our reaction.
#[derive(Clone)]
pub enum Amendment {
    Edit { content: String, after: u64 },
    Delete,
    React(String),

    Unreact(EventId),
}

impl Action for Amend {
    fn request(&self) -> Request<'_> {
        let tool = match self.amendment {
            Amendment::Edit { .. } => tool::EDIT_MESSAGE,
            Amendment::Delete => tool::DELETE_MESSAGE,
            Amendment::React(_) => tool::ADD_REACTION,
            Amendment::Unreact(_) => tool::REMOVE_REACTION,
        };
        in_channel(tool, Some(self.channel))
    }
}

/// Sending a message of ours again, for a later call than the one that it was signed for. Only
/// the vault can make one.
pub struct Resend {
    pub(super) event: Event,
    pub(super) channel: ChannelId,
}

impl Action for Resend {
    fn request(&self) -> Request<'_> {
        let is_diff = self.event.kind.as_u16() == kind::DIFF;
        in_channel(if is_diff { tool::SEND_DIFF } else { tool::SEND_MESSAGE }, Some(self.channel))
    }

    fn audit_name(&self) -> Option<&str> {
        Some("repeat_message")
    }
}

/// Replacing a record of the agent's memory, or with no value, deleting it.
pub struct Remember {
    pub slug: Slug,
    pub value: Option<String>,
    /// The time of the version that it replaces.
    pub after: Option<u64>,
}

impl Action for Remember {
    fn request(&self) -> Request<'_> {
        in_memory(tool::SET_MEMORY, Some(&self.slug))
    }
}

/// Reading one record, or with no slug, the names of all.
pub struct Recall {
    pub slug: Option<Slug>,
}

impl Action for Recall {
    fn request(&self) -> Request<'_> {
        let tool = if self.slug.is_some() { tool::GET_MEMORY } else { tool::LIST_MEMORY };
        in_memory(tool, self.slug.as_ref())
    }
}

/// NIP-42: the answer to one challenge of the configured relay.
#[derive(Debug)]
pub struct Authenticate {
    pub challenge: String,
}

/// Showing the owner one turn, from its start to its end.
#[derive(Debug)]
pub struct ShowTurn {
    pub alias: Alias,
    pub channel: ChannelId,
    pub trigger: Option<EventId>,
    pub started: Moment,
}

impl Action for ShowTurn {
    fn request(&self) -> Request<'_> {
        report_in(Some(self.channel))
    }

    fn audit_name(&self) -> Option<&str> {
        Some("turn_started")
    }
}

/// Telling the owner of the end of a turn that an earlier process showed.
#[derive(Debug)]
pub struct EndTurn(pub ShowTurn);

/// Reading the frames that are addressed to this key: its agents', or its owner's.
#[derive(Debug)]
pub struct WatchFrames;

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

/// A frame that no client shows, to learn whether the relay takes frames.
#[derive(Debug)]
pub struct TestFrame;

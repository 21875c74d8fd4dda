//! The kinds of event that Buzz uses.

pub const PROFILE: u16 = 0;
pub const DELETION: u16 = 5;
pub const REACTION: u16 = 7;
pub const CHAT_MESSAGE: u16 = 9;
pub const DELETE_MESSAGE: u16 = 9005;
pub const AGENT_LISTING: u16 = 10100;
pub const CLIENT_AUTH: u16 = 22242;
pub const OBSERVER_FRAME: u16 = 24200;
pub const MEDIA_AUTH: u16 = 24242;
pub const HTTP_AUTH: u16 = 27235;
pub const MEMORY: u16 = 30174;
pub const REPOSITORY: u16 = 30617;
pub const CHANNEL_DESCRIPTION: u16 = 39000;
pub const CHANNEL_MEMBERS: u16 = 39002;
pub const OLD_MESSAGE: u16 = 40002;
pub const EDIT: u16 = 40003;
pub const DIFF: u16 = 40008;
pub const CANVAS: u16 = 40100;
pub const OPEN_CONVERSATION: u16 = 41010;
pub const FORUM_POST: u16 = 45001;
pub const FORUM_COMMENT: u16 = 45003;

/// All that a channel shows as a message.
pub const MESSAGES: [u16; 5] = [CHAT_MESSAGE, OLD_MESSAGE, DIFF, FORUM_POST, FORUM_COMMENT];

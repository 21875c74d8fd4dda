//! What the engine needs to know about a typed action.

use crate::domain::{ChannelId, Slug};
use crate::policy::Ask;

/// Something that a session asks for.
pub trait Action {
    fn scope(&self) -> Scope<'_>;
}

/// Something that Keystile does on its own account. Keep the list of these short.
pub trait OwnWork {}

/// The facts that rules are matched against.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    pub target: &'a str,
    /// The name in the audit line: the tool's, or that of a step within it. Never a caller's text.
    pub action: &'a str,
    pub subject: Subject<'a>,
    /// False for a step that no rate is charged for.
    pub metered: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// Without a channel, it is allowed if the tool is allowed in any.
    Builtin {
        tool: &'a str,
        channel: Option<ChannelId>,
    },
    /// Without a slug, it is allowed if the tool is allowed for any.
    Memory {
        tool: &'a str,
        slug: Option<&'a Slug>,
    },
    Server(Ask<'a>),
}

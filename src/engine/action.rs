//! What the engine needs to know about a typed action.

use crate::domain::ChannelId;

/// Something that a session asks for.
pub trait Action {
    fn scope(&self) -> Scope<'_>;
}

/// Something that Keystile does on its own account. Keep the list of these short.
pub trait OwnWork {}

/// The facts that rules are matched against. All names are ours or the policy's.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    pub target: &'a str,
    /// The tool that rules must list.
    pub tool: &'a str,
    /// The name in the audit line: the tool's, or that of a step within it.
    pub action: &'a str,
    /// Without one, it is allowed if the tool is allowed in any channel.
    pub channel: Option<ChannelId>,
    /// False for a step that sends nothing, which no rate is charged for.
    pub metered: bool,
}

//! What kind of channel a message goes to. People see it there only if it has the right form.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::domain::{ChannelId, PublicKey};

#[derive(Clone, Default, PartialEq, Eq)]
pub enum ChannelType {
    #[default]
    Stream,
    Forum,
    /// A direct conversation, with the other parties. They are notified of each message.
    Direct(Vec<PublicKey>),
}

/// Neither a channel's type nor a conversation's parties ever change.
#[derive(Default)]
pub struct ChannelTypes(pub(super) Mutex<HashMap<ChannelId, ChannelType>>);

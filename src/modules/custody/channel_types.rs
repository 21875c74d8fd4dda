//! What kind of channel a message goes to. People see it there only if it has the right form.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::domain::{ChannelId, PublicKey, lock};

#[derive(Clone, Default, PartialEq, Eq)]
pub enum ChannelType {
    /// The relay does not describe it to us. It is taken for a stream.
    #[default]
    Unknown,
    Stream,
    Forum,
    /// A direct conversation, with the other parties. They are notified of each message.
    Direct(Vec<PublicKey>),
}

/// Neither a channel's type nor a conversation's parties ever change.
#[derive(Default)]
pub struct ChannelTypes(pub(super) Mutex<HashMap<ChannelId, ChannelType>>);

impl ChannelTypes {
    /// Call it when a post fails. A private channel is described only once we have been let in.
    pub fn forget_if_unknown(&self, channel: ChannelId) {
        let mut all = lock(&self.0);
        if all.get(&channel) == Some(&ChannelType::Unknown) {
            all.remove(&channel);
        }
    }
}

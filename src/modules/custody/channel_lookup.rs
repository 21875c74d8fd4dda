//! Asking the relay for a channel's type, once.

use super::channel_types::ChannelType;
use super::relay_client::RelayClient;
use super::tags::first_value;
use crate::domain::{ChannelId, Code, Refusal, lock};
use crate::relay::Wanted;

const MAX_REMEMBERED: usize = 1_024;
/// Buzz allows fewer in one conversation.
const MAX_PARTIES: usize = 16;

impl RelayClient<'_> {
    /// A relay that will not tell does not stop the send.
    pub async fn channel_type(&self, channel: ChannelId) -> Result<ChannelType, Refusal> {
        let all = &self.custody.channel_types.0;
        let known = lock(all).get(&channel).cloned();
        // The message's own refusal is the one to record.
        if known.is_some() || !self.may_use(channel) {
            return Ok(known.unwrap_or_default());
        }
        match self.unless_slow(self.look_up_type(channel)).await {
            Some(Ok(found)) => {
                let mut all = lock(all);
                if all.len() >= MAX_REMEMBERED {
                    all.clear();
                }
                Ok(all.entry(channel).or_insert(found).clone())
            }
            Some(Err(refusal)) if refusal.code != Code::RelayRejected => Err(refusal),
            _ => Ok(ChannelType::Unknown),
        }
    }

    async fn look_up_type(&self, channel: ChannelId) -> Result<ChannelType, Refusal> {
        let description = self.look_up(Some(channel), Wanted::ChannelType).await?.pop();
        Ok(match description.as_ref().and_then(|it| first_value(it, "t")) {
            Some("forum") => ChannelType::Forum,
            Some("dm") => {
                let members = self.member_keys(channel).await?;
                let others = members.into_iter().filter(|key| *key != self.custody.key);
                ChannelType::Direct(others.take(MAX_PARTIES).collect())
            }
            None if description.is_none() => ChannelType::Unknown,
            _ => ChannelType::Stream,
        })
    }
}

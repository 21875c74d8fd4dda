//! Keystile's own questions to the owner. No tool can make a message with their tag.

use nostr::event::Tag;

use super::{Signed, Vault, chat::channel_tag, signing_failed};
use crate::domain::{ChannelId, Refusal, kind};
use crate::engine::SystemPermit;

/// The name of the tag that marks one.
pub const QUESTION_TAG: &str = "keystile-question";

pub enum AskOwner {
    OpenConversation,
    Post { channel: ChannelId, text: String },
}

impl Vault {
    pub fn sign_question(&self, permit: SystemPermit<AskOwner>) -> Result<Signed, Refusal> {
        let event = match self.verifier.check_system(&permit)? {
            AskOwner::OpenConversation => self.open_conversation()?,
            AskOwner::Post { channel, text } => {
                let tags = vec![
                    channel_tag(*channel),
                    Tag::custom("p", [self.owner().ok_or_else(signing_failed)?.to_hex()]),
                    Tag::custom(QUESTION_TAG, ["1"]),
                ];
                self.sign_in_chat(kind::CHAT_MESSAGE, text, tags, None, false)?
            }
        };
        Ok(Signed::new(event, None))
    }
}

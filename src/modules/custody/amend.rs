//! `edit_message`, `delete_message`, `add_reaction` and `remove_reaction`.

use serde_json::Value;

use super::arguments::must_be;
use super::call::Call;
use super::changes::Changes;
use super::message::{Message, not_found, reacted_to};
use super::relay_client::accepted;
use super::tags::first_value;
use crate::domain::{Code, EventId, Refusal};
use crate::relay::Wanted;
use crate::vault::{Amend, Amendment, QUESTION_TAG};

const MAX_EMOJI_CHARACTERS: usize = 64;

impl Call<'_> {
    pub async fn edit_message(&self) -> Result<Value, Refusal> {
        let content = self.given.content()?.to_owned();
        let message = self.own_message().await?;
        let changes = Changes::fetch(self.relay, std::slice::from_ref(&message)).await?;
        let current = changes.current(&message).ok_or_else(not_found)?;
        // Any edit replaces the first text, so only an earlier edit needs to be outdated.
        let after = if current.id == message.event.id { 0 } else { current.created_at.as_secs() };
        self.amend(&message, Amendment::Edit { content, after }).await
    }

    pub async fn delete_message(&self) -> Result<Value, Refusal> {
        let message = self.own_message().await?;
        self.amend(&message, Amendment::Delete).await
    }

    pub async fn add_reaction(&self) -> Result<Value, Refusal> {
        match self.reaction().await? {
            (_, _, Some(id)) => Ok(accepted(id)),
            (message, emoji, None) => self.amend(&message, Amendment::React(emoji)).await,
        }
    }

    pub async fn remove_reaction(&self) -> Result<Value, Refusal> {
        let (message, _, existing) = self.reaction().await?;
        let absent = || Refusal::new(Code::NotFound, "You have no such reaction on that message.");
        self.amend(&message, Amendment::Unreact(existing.ok_or_else(absent)?)).await
    }

    /// Buzz would let an agent that is a channel's admin delete other people's messages.
    async fn own_message(&self) -> Result<Message, Refusal> {
        let message = self.named_message().await?;
        let foreign = || Refusal::new(Code::Denied, "You can change only your own messages.");
        self.own(&message.event.pubkey).map(|_| message).ok_or_else(foreign)
    }

    /// Returns the message and the emoji that the call names, and our reaction if there is one.
    async fn reaction(&self) -> Result<(Message, String, Option<EventId>), Refusal> {
        let emoji = self.given.required("emoji")?;
        let is_gap = |c: char| c.is_whitespace() || c.is_control();
        if emoji.chars().count() > MAX_EMOJI_CHARACTERS || emoji.contains(is_gap) {
            return Err(must_be("emoji", "one emoji, such as 👍"));
        }
        let message = self.named_message().await?;
        let (by, to) = (self.custody.key, message.event.id);
        let ours =
            self.relay.look_up(Some(message.channel), Wanted::Reactions(Some(by), to)).await?;
        let same = ours.iter().find(|one| one.content == emoji && reacted_to(one) == Some(to));
        Ok((message, emoji.to_owned(), same.map(|reaction| reaction.id)))
    }

    async fn amend(&self, message: &Message, amendment: Amendment) -> Result<Value, Refusal> {
        if message.event.pubkey == self.custody.key
            && first_value(&message.event, QUESTION_TAG).is_some()
        {
            return Err(Refusal::new(
                Code::Denied,
                "That is Keystile's question to your owner. You cannot change it or react to it.",
            ));
        }
        let (channel, message) = (message.channel, message.event.id);
        let sign = |distinct| {
            let amend = Amend { channel, message, amendment: amendment.clone(), distinct };
            self.custody.vault.sign_amendment(self.context.authorize(amend)?)
        };
        self.relay.publish_repeatable(&sign).await
    }
}

//! `edit_message`, `delete_message`, `add_reaction` and `remove_reaction`.

use serde_json::{Value, json};

use super::arguments::{Arguments, must_be};
use super::changes::Changes;
use super::message::{Message, not_found, target_of};
use super::relay_client::RelayClient;
use super::state::Custody;
use crate::domain::{Code, EventId, Refusal};
use crate::relay::Wanted;
use crate::vault::{Amend, Amendment};

const MAX_EMOJI_CHARACTERS: usize = 64;

impl Custody {
    pub(super) async fn edit_message(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let content = given.content()?.to_owned();
        let message = self.own_message(relay, given).await?;
        let changes = Changes::fetch(relay, std::slice::from_ref(&message)).await?;
        let current = changes.current(&message).ok_or_else(not_found)?;
        // Any edit replaces the first text, so only an earlier edit needs to be outdated.
        let after = if current.id == message.event.id { 0 } else { current.created_at.as_secs() };
        self.amend(relay, &message, Amendment::Edit { content, after }).await
    }

    pub(super) async fn delete_message(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let message = self.own_message(relay, given).await?;
        self.amend(relay, &message, Amendment::Delete).await
    }

    pub(super) async fn add_reaction(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        match self.reaction(relay, given).await? {
            (_, _, Some(existing)) => Ok(accepted(existing)),
            (message, emoji, None) => self.amend(relay, &message, Amendment::React(emoji)).await,
        }
    }

    pub(super) async fn remove_reaction(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let (message, _, existing) = self.reaction(relay, given).await?;
        let absent = || Refusal::new(Code::NotFound, "You have no such reaction on that message.");
        self.amend(relay, &message, Amendment::Unreact(existing.ok_or_else(absent)?)).await
    }

    /// Buzz would let an agent that is a channel's admin delete other people's messages.
    async fn own_message(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Message, Refusal> {
        let message = Message::named(relay, given).await?;
        let foreign = || Refusal::new(Code::Denied, "You can change only your own messages.");
        self.own(&message.event.pubkey).map(|_| message).ok_or_else(foreign)
    }

    /// The message and the emoji that the call names, and our reaction if there is one.
    async fn reaction(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<(Message, String, Option<EventId>), Refusal> {
        let emoji = given.required("emoji")?;
        let is_gap = |c: char| c.is_whitespace() || c.is_control();
        if emoji.chars().count() > MAX_EMOJI_CHARACTERS || emoji.contains(is_gap) {
            return Err(must_be("emoji", "one emoji, such as 👍"));
        }
        let message = Message::named(relay, given).await?;
        let (by, to) = (self.vault.public_key(), message.event.id);
        let ours = relay.look_up(Some(message.channel), Wanted::Reactions { by, to }).await?;
        let same = ours.iter().find(|one| one.content == emoji && target_of(one) == Some(to));
        Ok((message, emoji.to_owned(), same.map(|reaction| reaction.id)))
    }

    async fn amend(
        &self,
        relay: &RelayClient<'_>,
        message: &Message,
        amendment: Amendment,
    ) -> Result<Value, Refusal> {
        let (channel, message) = (message.channel, message.event.id);
        let sign = |distinct| {
            let amend = Amend { channel, message, amendment: amendment.clone(), distinct };
            self.vault.sign_amendment(relay.context.authorize(amend)?)
        };
        relay.publish_repeatable(sign).await.map(accepted)
    }
}

pub(super) fn accepted(event_id: EventId) -> Value {
    json!({ "event_id": event_id, "accepted": true })
}

//! `get_canvas` and `set_canvas`. A canvas's version is the id of its newest event.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use futures_util::future::OptionFuture;
use nostr::event::Event;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::call::Call;
use super::relay_client::RelayClient;
use crate::domain::{ChannelId, Code, Refusal};
use crate::relay::Wanted;
use crate::vault::SetCanvas;

impl RelayClient<'_> {
    pub async fn canvas(&self, channel: ChannelId) -> Result<Option<Event>, Refusal> {
        Ok(self.look_up(Some(channel), Wanted::Canvas).await?.pop())
    }
}

impl Call<'_> {
    pub async fn get_canvas(&self) -> Result<Value, Refusal> {
        let (content, version) =
            self.relay.canvas(self.given.channel()?).await?.map(|it| (it.content, it.id)).unzip();
        Ok(json!({ "content": content.unwrap_or_default(), "version": version }))
    }

    pub async fn set_canvas(&self) -> Result<Value, Refusal> {
        let (content, channel) = (self.given.text("content")?, self.given.channel()?);
        let expected = self.given.optional_event("version")?;
        let (turns, hash) = (
            &self.custody.canvas_turns,
            BuildHasherDefault::<DefaultHasher>::new().hash_one(channel),
        );
        let _turn =
            OptionFuture::from(turns.get(hash as usize % turns.len()).map(Mutex::lock)).await;
        let current = self.relay.canvas(channel).await?;
        let written = |version: Option<&Value>| json!({ "version": version, "accepted": true });
        if current.as_ref().map(|it| it.id) != expected {
            let message = "The canvas is not at that version, so nothing was changed. Read it with \
                get_canvas, and give its version with your new text.";
            // An earlier try of this call may have landed unconfirmed.
            let same = current.filter(|it| it.pubkey == self.custody.key && it.content == content);
            return same
                .map(|it| written(Some(&json!(it.id))))
                .ok_or(Refusal::new(Code::Conflict, message));
        }
        let after = current.map(|it| it.created_at.as_secs());
        let sign = |_| {
            let permit =
                self.context.authorize(SetCanvas { channel, content: content.into(), after })?;
            self.custody.vault.sign_canvas(permit)
        };
        Ok(written(self.relay.publish_repeatable(&sign).await?.get("event_id")))
    }
}

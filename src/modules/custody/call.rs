//! One call to a tool. The tools are its methods.

use super::arguments::Arguments;
use super::message::Message;
use super::relay_client::RelayClient;
use super::state::Custody;
use crate::domain::{PublicKey, Refusal};
use crate::server::RequestContext;

pub struct Call<'a> {
    pub custody: &'a Custody,
    pub context: &'a RequestContext,
    pub relay: &'a RelayClient<'a>,
    pub given: Arguments<'a>,
}

impl Call<'_> {
    /// Returns the message that the call's `event_id` names.
    pub async fn named_message(&self) -> Result<Message, Refusal> {
        self.relay.message(self.given.event_id()?, self.given.named_channel()?).await
    }

    /// Returns a result's `is_own`, which is left out unless it is true.
    pub fn own(&self, key: &PublicKey) -> Option<bool> {
        (*key == self.custody.key).then_some(true)
    }
}

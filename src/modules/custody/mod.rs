//! Key custody: an agent works in Buzz through typed tools, and never holds the key.

mod amend;
mod arguments;
mod changes;
mod directory;
pub mod endpoint;
mod idempotency;
mod memory;
mod mentions;
mod message;
mod pages;
mod profiles;
mod prose;
mod read;
mod relay_client;
mod roster;
mod send;
pub mod tools;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nostr::event::Event;
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Call, Module, Tool, unsupported};
use crate::domain::{PublicKey, Refusal};
use crate::policy::{BuiltinTools, Offer, Table, Target};
use crate::relay::Relay;
use crate::vault::{BUZZ, Vault};
use arguments::Arguments;
use idempotency::IdempotencyCache;
use relay_client::RelayClient;

pub struct Custody {
    vault: Arc<Vault>,
    relay: Arc<dyn Relay>,
    timeout: Duration,
    tools: Vec<Tool>,
    ledger: IdempotencyCache,
    guests: endpoint::Guests,
    draining: CancellationToken,
}

impl Custody {
    pub fn new(vault: Arc<Vault>, relay: Arc<dyn Relay>, timeout: Duration) -> Self {
        let (ledger, guests, draining) = Default::default();
        let tools = [tools::by_channel(), tools::by_slug()].concat();
        Self { vault, relay, timeout, tools, ledger, guests, draining }
    }

    async fn carry_out(&self, call: &Call) -> Result<Value, Refusal> {
        let tool = self.tools.iter().find(|tool| tool.name == call.tool).ok_or_else(unsupported)?;
        call.caller.check_may_act(crate::os::now())?;
        let given = &Arguments::of(call, tool, &self.vault, self.relay.max_frame())?;
        let relay = &RelayClient::new(self, call);
        let mut result = match call.tool {
            tools::SEND_MESSAGE => self.send_message(relay, given).await,
            tools::EDIT_MESSAGE => self.edit_message(relay, given).await,
            tools::DELETE_MESSAGE => self.delete_message(relay, given).await,
            tools::ADD_REACTION => self.add_reaction(relay, given).await,
            tools::REMOVE_REACTION => self.remove_reaction(relay, given).await,
            tools::GET_MESSAGES => self.get_messages(relay, given).await,
            tools::GET_THREAD => self.get_thread(relay, given).await,
            tools::GET_FEED => self.get_feed(relay, given).await,
            tools::SEARCH_MESSAGES => self.search_messages(relay, given).await,
            tools::LIST_CHANNELS => self.list_channels(relay).await,
            tools::LIST_CHANNEL_MEMBERS => self.list_channel_members(relay, given).await,
            tools::GET_USERS => self.get_users(relay, given).await,
            tools::GET_MEMORY => self.get_memory(relay, given).await,
            tools::SET_MEMORY => self.set_memory(relay, given).await,
            tools::LIST_MEMORY => self.list_memory(relay).await,
            _ => Err(unsupported()),
        }?;
        self.tidy(&mut result);
        Ok(result)
    }

    /// Leaves out the members that are null, and the key if someone has pasted it.
    fn tidy(&self, result: &mut Value) {
        match result {
            Value::Object(members) => {
                members.retain(|_, value| !value.is_null());
                members.values_mut().for_each(|value| self.tidy(value));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.tidy(item)),
            Value::String(text) => {
                if let Some(without) = self.vault.without_key(text) {
                    *text = without;
                }
            }
            _ => {}
        }
    }

    /// A signed event cannot be tidied, so one that holds the key is withheld.
    fn may_hand_on(&self, event: &Event) -> bool {
        let tags = event.tags.iter().flat_map(|tag| tag.as_slice());
        !tags.chain([&event.content]).any(|text| self.vault.key_appears_in(text.as_bytes()))
    }

    /// For a result's `is_own`, which is left out unless it is true.
    fn own(&self, key: &PublicKey) -> Option<bool> {
        (*key == self.vault.public_key()).then_some(true)
    }
}

impl Module for Custody {
    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<crate::relay::RelaySettings>()
    }

    fn targets(_: &Table<'_>) -> Vec<Target> {
        let names = |tools: Vec<Tool>| tools.iter().map(|tool| tool.name).collect();
        let tools = BuiltinTools {
            by_channel: names(tools::by_channel()),
            by_slug: names(tools::by_slug()),
        };
        vec![Target { name: BUZZ.to_owned(), offer: Offer::Builtin(tools) }]
    }

    fn tools(&self, _: &str) -> &[Tool] {
        &self.tools
    }

    fn handle<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Value, Refusal>> {
        self.carry_out(call).boxed()
    }

    fn custody(&self) -> Option<&Self> {
        Some(self)
    }

    fn is_ready(&self) -> bool {
        !self.draining.is_cancelled()
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        async { self.draining.cancel() }.boxed()
    }
}

/// The members that follow the name, for each tag of that name.
fn tags<'e>(event: &'e Event, name: &'e str) -> impl DoubleEndedIterator<Item = &'e [String]> {
    let split = event.tags.iter().filter_map(|tag| tag.as_slice().split_first());
    split.filter(move |(first, _)| *first == name).map(|(_, rest)| rest)
}

fn first_value<'e>(event: &'e Event, name: &'e str) -> Option<&'e str> {
    tags(event, name).next()?.first().map(String::as_str)
}

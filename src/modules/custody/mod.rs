//! Key custody: an agent posts to Buzz through typed tools, and never holds the key.

mod arguments;
mod courier;
mod idempotency;
mod mentions;
mod prose;
mod roster;
mod send;
mod thread;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nostr::event::Event;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::relay::Relay;
use super::{Call, Module, Tool};
use crate::domain::Refusal;
use crate::policy::{Offer, Table, Target};
use crate::vault::{BUZZ, Vault};
use idempotency::Ledger;

pub struct Custody {
    vault: Arc<Vault>,
    relay: Arc<dyn Relay>,
    timeout: Duration,
    tools: Vec<Tool>,
    ledger: Ledger,
    draining: CancellationToken,
}

impl Custody {
    pub fn new(vault: Arc<Vault>, relay: Arc<dyn Relay>, timeout: Duration) -> Self {
        let (ledger, draining) = Default::default();
        Self { vault, relay, timeout, tools: tools::all(), ledger, draining }
    }
}

impl Module for Custody {
    fn targets(_: &Table<'_>) -> Vec<Target> {
        let tools = tools::all().iter().map(|tool| tool.name).collect();
        vec![Target { name: BUZZ.to_owned(), offer: Offer::Builtin(tools) }]
    }

    fn tools(&self, _: &str) -> &[Tool] {
        &self.tools
    }

    fn handle<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Value, Refusal>> {
        self.send_message(call).boxed()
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

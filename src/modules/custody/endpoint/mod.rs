//! Nostr's own syntax for the same tools: events become calls, and filters become look-ups.

mod conversation;
mod filters;
mod proof;
mod reads;
mod recent;
pub mod routes;
mod socket;
mod tail;
mod writes;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Map;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use reads::is_outside;
pub use tail::Tail;
pub use writes::Published;

use super::Custody;
use crate::domain::{PublicKey, Refusal, lock};
use crate::engine::Caller;
use crate::modules::{Call, Dispatcher};
use crate::os;
use crate::vault::BUZZ;
use writes::Aliases;

/// Each is a subscription at the relay, which allows 1,024.
const TAILS_PER_SESSION: usize = 256;

/// What the door remembers of a session.
pub(super) struct Guest {
    aliases: Aliases,
    tails: Arc<Semaphore>,
}

/// By the name of the session's `[sessions.*]` entry. No other has a stand-in key.
pub(super) type Guests = Mutex<HashMap<Option<String>, Arc<Guest>>>;

/// One request through the door.
pub struct Visit<'a> {
    dispatcher: &'a Dispatcher,
    custody: &'a Custody,
    caller: Arc<Caller>,
    stand_in: PublicKey,
    guest: Arc<Guest>,
    abandoned: CancellationToken,
}

impl<'a> Visit<'a> {
    /// `abandoned` is set when the client has gone away.
    pub fn new(
        dispatcher: &'a Dispatcher,
        caller: Caller,
        stand_in: PublicKey,
        abandoned: CancellationToken,
    ) -> Result<Self, Refusal> {
        let custody = dispatcher.custody()?;
        let newcomer = || {
            Arc::new(Guest {
                aliases: Aliases::default(),
                tails: Semaphore::new(TAILS_PER_SESSION).into(),
            })
        };
        let guest = Arc::clone(
            lock(&custody.guests).entry(caller.session().standing.clone()).or_insert_with(newcomer),
        );
        Ok(Self { dispatcher, custody, caller: Arc::new(caller), stand_in, guest, abandoned })
    }

    /// Puts it on record, unless the request's end is there already.
    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        self.dispatcher.engine().conclude(&self.caller, BUZZ, refusal, os::now())
    }

    /// For the look-ups that are made under this tool's name.
    fn call(&self, tool: &'static str) -> Call {
        let (engine, caller) = (Arc::clone(self.dispatcher.engine()), Arc::clone(&self.caller));
        Call { engine, caller, tool, arguments: Map::new(), abandoned: self.abandoned.clone() }
    }

    fn real_key(&self, key: PublicKey) -> PublicKey {
        if key == self.stand_in { self.custody.vault.public_key() } else { key }
    }
}

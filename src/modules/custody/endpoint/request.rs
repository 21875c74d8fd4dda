//! The endpoint's state, and taking one of its requests through the pipeline.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nostr::event::Event;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::aliases::Aliases;
use super::proof::UsedProofs;
use crate::domain::{PublicKey, Refusal, lock};
use crate::engine::Caller;
use crate::modules::custody::relay_client::RelayClient;
use crate::modules::custody::state::Custody;
use crate::policy::Limits;
use crate::protocol::JsonBuf;
use crate::server::{Pipeline, RequestContext};
use crate::vault::BUZZ;

/// Each is a subscription at the relay, which allows 1,024.
const TAILS_PER_SESSION: usize = 256;

pub struct NostrEndpoint {
    custody: Arc<Custody>,
    pub used_proofs: UsedProofs,
    pub sockets: Arc<Semaphore>,
    /// The key is the name of the session's `[sessions.*]` entry. No other has a stand-in key.
    clients: Mutex<HashMap<String, Arc<ClientState>>>,
}

/// What the endpoint remembers of a session.
pub struct ClientState {
    pub aliases: Aliases,
    pub tails: Arc<Semaphore>,
}

/// One request that has been authenticated and screened.
pub struct NostrRequest {
    pub custody: Arc<Custody>,
    pub context: RequestContext,
    pub stand_in: PublicKey,
    pub client: Arc<ClientState>,
    /// It is cancelled when the client has gone away.
    pub abandoned: CancellationToken,
}

impl NostrEndpoint {
    pub fn new(custody: Arc<Custody>, limits: &Limits) -> Self {
        let sockets = Semaphore::new(limits.max_connections.get()).into();
        Self { custody, used_proofs: UsedProofs::default(), sockets, clients: Mutex::default() }
    }

    pub async fn run<F: Future<Output = Result<Value, Refusal>>>(
        &self,
        pipeline: &Arc<Pipeline>,
        (caller, stand_in): (Caller, PublicKey),
        abandoned: CancellationToken,
        input: JsonBuf,
        handle: impl FnOnce(NostrRequest, Value) -> F,
    ) -> Result<Value, Refusal> {
        let tails = || Semaphore::new(TAILS_PER_SESSION).into();
        let new = || ClientState { aliases: Aliases::default(), tails: tails() }.into();
        let name = caller.session().name().unwrap_or_default().to_owned();
        let client = Arc::clone(lock(&self.clients).entry(name).or_insert_with(new));
        let custody = Arc::clone(&self.custody);
        let handle = |context, input: JsonBuf| {
            handle(
                NostrRequest { custody, context, stand_in, client, abandoned },
                input.json().to_value(),
            )
        };
        pipeline.run(caller, BUZZ, input, handle).await
    }
}

impl NostrRequest {
    /// Returns a client whose look-ups are made under this tool's name.
    pub fn relay_for(&self, tool: &'static str) -> RelayClient<'_> {
        RelayClient::new(&self.custody, &self.context, tool, &self.abandoned)
    }

    pub fn real_key(&self, key: PublicKey) -> PublicKey {
        if key == self.stand_in { self.custody.key } else { key }
    }
}

/// A signed event cannot be redacted, so one that holds a secret is withheld.
pub fn holds_no_secret(event: &Event, pipeline: &Pipeline) -> bool {
    let tags = event.tags.iter().flat_map(|tag| tag.as_slice());
    tags.chain([&event.content]).all(|text| pipeline.redact(text).is_none())
}

pub fn event_in(value: Value) -> Result<Event, Refusal> {
    serde_json::from_value(value).map_err(|_| Refusal::invalid("This is not a signed Nostr event."))
}

//! The endpoint's state, and taking one of its requests through the pipeline.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nostr::event::Event;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::aliases::Aliases;
use super::proof::UsedProofs;
use crate::domain::{Code, PublicKey, Refusal, lock};
use crate::engine::{Caller, Session};
use crate::modules::custody::relay_client::RelayClient;
use crate::modules::custody::state::Custody;
use crate::policy::Limits;
use crate::protocol::JsonBuf;
use crate::protocol::budget::{Charged, SharedReservation};
use crate::server::{Pipeline, RequestContext, listener::Capacity};
use crate::vault::BUZZ;

/// Each is a subscription at the relay, which allows 1,024.
const TAILS_PER_SESSION: usize = 256;
const MAX_SOCKETS_PER_SESSION: usize = 64;

pub struct NostrEndpoint {
    custody: Arc<Custody>,
    pub used_proofs: UsedProofs,
    /// For those that have signed in. The others count as connections of the listener.
    sockets: Arc<Semaphore>,
    sockets_per_session: usize,
    /// The key is the name of the session's `[sessions.*]` entry. No other has a stand-in key.
    clients: Mutex<HashMap<String, Arc<ClientState>>>,
}

/// What the endpoint remembers of a session.
pub struct ClientState {
    pub aliases: Aliases,
    pub tails: Arc<Semaphore>,
    sockets: Arc<Semaphore>,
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
        let limit = Capacity::of(limits).upgraded;
        let (sockets, sockets_per_session) =
            (Semaphore::new(limit).into(), limit.div_ceil(2).min(MAX_SOCKETS_PER_SESSION));
        let (used_proofs, clients) = Default::default();
        Self { custody, used_proofs, sockets, sockets_per_session, clients }
    }

    fn client(&self, session: &Session) -> Arc<ClientState> {
        let new = || {
            let [tails, sockets] = [TAILS_PER_SESSION, self.sockets_per_session]
                .map(|limit| Semaphore::new(limit).into());
            Arc::new(ClientState { aliases: Aliases::default(), tails, sockets })
        };
        let name = session.name().unwrap_or_default().to_owned();
        Arc::clone(lock(&self.clients).entry(name).or_insert_with(new))
    }

    pub fn admit_socket(&self, session: &Session) -> Result<[OwnedSemaphorePermit; 2], Refusal> {
        let message = "All sockets are in use (max_connections), or all that one session may have. Close one.";
        let take = |slots: &Arc<Semaphore>| {
            Arc::clone(slots)
                .try_acquire_owned()
                .map_err(|_| Refusal::new(Code::Overloaded, message))
        };
        Ok([take(&self.client(session).sockets)?, take(&self.sockets)?])
    }

    pub async fn run<F: Future<Output = Result<Value, Refusal>>>(
        &self,
        pipeline: &Arc<Pipeline>,
        (caller, stand_in): (Arc<Caller>, PublicKey),
        abandoned: CancellationToken,
        input: JsonBuf,
        handle: impl FnOnce(NostrRequest, Value) -> F,
    ) -> Result<Charged<Value>, Refusal> {
        let (client, custody) = (self.client(caller.session()), Arc::clone(&self.custody));
        let mut held = SharedReservation::default();
        let handle = |context: RequestContext, input: JsonBuf| {
            held = context.held().clone();
            handle(
                NostrRequest { custody, context, stand_in, client, abandoned },
                input.json().to_value(),
            )
        };
        let answer = pipeline.run(caller, BUZZ, input, handle).await?;
        Ok(Charged(answer, held.take()))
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

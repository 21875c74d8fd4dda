//! A relay's side of NIP-01. Messages are handled in order, while subscriptions go on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::{AbortHandle, BoxFuture, abortable, select_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio_tungstenite::tungstenite::Utf8Bytes;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::intake::Intake;
use super::proof;
use super::reasons::reason;
use super::request::{NostrEndpoint, NostrRequest, event_in};
use super::tail::Tail;
use crate::domain::{Code, PublicKey, Refusal, RelayUrl, lock, parse_event_id};
use crate::engine::Session;
use crate::os;
use crate::protocol::budget::{Charged, Share};
use crate::protocol::{Json, JsonBuf};
use crate::server::{AppState, listener::Slot};

pub const MAX_SUBSCRIPTIONS: usize = 256;
const MAX_NAME: usize = 256;

pub struct Conversation<'a> {
    endpoint: &'a NostrEndpoint,
    pub state: &'a AppState,
    url: Option<RelayUrl>,
    challenge: String,
    outgoing: mpsc::Sender<Value>,
    pub intake: Intake,
    /// Its place among the listener's connections, which it gives up at sign-in.
    slot: Slot,
    signed_in: OnceLock<(PublicKey, Arc<Session>, [OwnedSemaphorePermit; 2])>,
    /// The key is the client's name for each.
    subscriptions: Mutex<HashMap<String, Subscription>>,
    abandoned: DropGuard,
}

struct Subscription {
    following: AbortHandle,
    ended: oneshot::Receiver<()>,
}

/// What a message leads to.
enum Next<'a> {
    Continue,
    Follow(BoxFuture<'a, ()>),
    Close,
}

impl<'a> Conversation<'a> {
    pub fn new(
        endpoint: &'a NostrEndpoint,
        state: &'a AppState,
        (url, challenge): (Option<RelayUrl>, String),
        slot: Slot,
        outgoing: mpsc::Sender<Value>,
    ) -> Self {
        let (intake, signed_in, subscriptions) = Default::default();
        let abandoned = CancellationToken::new().drop_guard();
        Self {
            endpoint,
            state,
            url,
            challenge,
            outgoing,
            intake,
            slot,
            signed_in,
            subscriptions,
            abandoned,
        }
    }

    /// All who have not signed in have one share between them.
    pub fn share(&self) -> Share {
        let pipeline = &self.state.pipeline;
        self.signed_in
            .get()
            .map_or_else(|| pipeline.budget.share(()), |(_, it, _)| pipeline.share(it))
    }

    pub fn is_signed_in(&self) -> bool {
        self.signed_in.get().is_some()
    }

    pub fn is_live(&self) -> bool {
        self.signed_in.get().is_none_or(|(_, session, _)| session.is_live(os::now()))
    }

    /// Returns the frames that close its subscriptions.
    pub fn end(&self) -> Vec<Value> {
        let why = match self.is_live() {
            true => "error: the connection is closing",
            false => "error: the session has ended",
        };
        lock(&self.subscriptions).drain().map(|(name, _)| json!(["CLOSED", name, why])).collect()
    }

    pub async fn handle_all(&self, mut messages: mpsc::Receiver<Charged<Utf8Bytes>>) {
        self.send(json!(["AUTH", self.challenge])).await;
        let mut following = FuturesUnordered::new();
        loop {
            let mut next = self.handle_next(&mut messages).boxed();
            let next = loop {
                tokio::select! {
                    next = &mut next => break next,
                    Some(()) = following.next() => {}
                }
            };
            match next {
                Next::Continue => {}
                Next::Follow(tails) => following.push(tails),
                Next::Close => return,
            }
        }
    }

    async fn send(&self, frame: Value) {
        let _ = self.outgoing.send(frame).await;
    }

    fn why(&self, refusal: &Refusal) -> String {
        self.state.metrics.count_refusal(refusal.code);
        reason(refusal).1
    }

    /// What keeps us from the relay, such as a refused sign-in, can pass.
    fn closed(&self, name: &str, refusal: Refusal) -> Value {
        let can_pass = refusal.retryable || refusal.code == Code::RelayRejected;
        json!(["CLOSED", name, self.why(&refusal.retryable(can_pass))])
    }

    /// Takes one message through the pipeline.
    async fn run<F: Future<Output = Result<Value, Refusal>>>(
        &self,
        input: JsonBuf,
        handle: impl FnOnce(NostrRequest, Value) -> F,
    ) -> Result<Charged<Value>, Refusal> {
        let unknown = || Refusal::new(Code::Unauthenticated, "Answer the AUTH challenge first.");
        let (key, ..) = self.signed_in.get().ok_or_else(unknown)?;
        let pipeline = &self.state.pipeline;
        let caller = (pipeline.authenticate_stand_in(key)?.into(), *key);
        self.endpoint.run(pipeline, caller, self.abandoned.token().clone(), input, handle).await
    }

    /// A drain lets the current message be answered.
    async fn handle_next(&self, messages: &mut mpsc::Receiver<Charged<Utf8Bytes>>) -> Next<'_> {
        let received = self.state.draining.run_until_cancelled(messages.recv()).await;
        let Some(Charged(text, _held)) = received.flatten() else { return Next::Close };
        let frame = self.state.parse(text, &self.share()).await;
        let mut members = frame.as_ref().ok().and_then(|frame| frame.json().items());
        let mut next = || members.as_mut()?.next();
        let (verb, first) =
            (next().and_then(Json::as_str).unwrap_or_default(), next().unwrap_or(Json::NULL));
        let rest = JsonBuf::from_iter(std::iter::from_fn(next));
        let id = first.string("id").and_then(|id| parse_event_id(&id));
        let is_event = id.is_some() && rest.json().text() == "[]";
        let answer = match (&*verb, first.as_str()) {
            ("AUTH", _) if is_event => {
                let why = self.sign_in(first).err().map(|refusal| self.why(&refusal));
                self.send(json!(["OK", id, why.is_none(), why.unwrap_or_default()])).await;
                return if self.is_signed_in() { Next::Continue } else { Next::Close };
            }
            ("EVENT", _) if is_event => match self.run(first.into(), NostrRequest::publish).await {
                Ok(Charged(accepted, _)) => json!(["OK", id, true, accepted.get("message")]),
                Err(refusal) => json!(["OK", id, false, self.why(&refusal)]),
            },
            ("REQ" | "COUNT" | "CLOSE", Some(name)) if name.len() <= MAX_NAME => {
                match self.query(&verb, &name, rest).await {
                    Ok(next) => return next,
                    Err(refusal) => self.closed(&name, refusal),
                }
            }
            _ => {
                let unknown =
                    Refusal::invalid("Send AUTH, EVENT, REQ, COUNT or CLOSE, as in NIP-01.");
                json!(["NOTICE", self.why(frame.as_ref().err().unwrap_or(&unknown))])
            }
        };
        self.send(answer).await;
        Next::Continue
    }

    fn sign_in(&self, event: Json<'_>) -> Result<(), Refusal> {
        let event = event_in(event.to_value())?;
        proof::check_auth(&event, self.url.as_ref(), &self.challenge)?;
        let key = event.pubkey;
        let session = Arc::clone(self.state.pipeline.authenticate_stand_in(&key)?.session());
        let Some((known, ..)) = self.signed_in.get() else {
            let slots = self.endpoint.admit_socket(&session)?;
            self.signed_in.get_or_init(|| (key, session, slots));
            self.intake.sign_in(&self.share());
            self.slot.release(self.share());
            return Ok(());
        };
        (*known == key)
            .then_some(())
            .ok_or(Refusal::invalid("This socket has signed in with another key."))
    }

    /// Handles a REQ, COUNT or CLOSE.
    async fn query(&self, verb: &str, name: &str, filters: JsonBuf) -> Result<Next<'_>, Refusal> {
        let replaced = (verb != "COUNT").then(|| lock(&self.subscriptions).remove(name)).flatten();
        if let Some(Subscription { following, ended }) = replaced {
            following.abort();
            // Its tails must be released before the next subscription takes any.
            let _ = ended.await;
        }
        if verb == "CLOSE" || self.outgoing.is_closed() {
            return Ok(Next::Continue);
        }
        let mut tails = Vec::new();
        let opened = &mut tails;
        let handle = |request: NostrRequest, filters: Value| async move {
            let filters = filters.as_array().map_or(&[][..], Vec::as_slice);
            if verb == "COUNT" {
                return request.count(filters).await;
            }
            if lock(&self.subscriptions).len() >= MAX_SUBSCRIPTIONS {
                let message =
                    format!("A socket may have {MAX_SUBSCRIPTIONS} subscriptions. Close one.");
                return Err(Refusal::new(Code::Overloaded, message));
            }
            let stored;
            (stored, *opened) = request.subscribe(filters).await?;
            Ok(json!(stored))
        };
        let Charged(answer, mut held) = self.run(filters, handle).await?;
        held.settle(held.size(), &self.share());
        let stored = match answer {
            Value::Array(stored) => stored,
            count => {
                self.send(json!(["COUNT", name, count])).await;
                return Ok(Next::Continue);
            }
        };
        for event in stored {
            self.send(json!(["EVENT", name, event])).await;
        }
        self.send(json!(["EOSE", name])).await;
        let (follow, following) = abortable(self.follow(name.to_owned(), tails));
        let (end, ended) = oneshot::channel();
        lock(&self.subscriptions).insert(name.to_owned(), Subscription { following, ended });
        Ok(Next::Follow(Box::pin(async move {
            let _ = follow.await;
            drop(end);
        })))
    }

    async fn follow(&self, name: String, tails: Vec<Tail>) {
        if tails.is_empty() {
            return;
        }
        let each = tails.into_iter().map(|tail| tail.follow(&self.outgoing, &name).boxed());
        let refusal = select_all(each).await.0;
        self.send(self.closed(&name, refusal)).await;
        lock(&self.subscriptions).remove(&name);
    }
}

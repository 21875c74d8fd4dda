//! A relay's side of NIP-01. Messages are handled in order, while subscriptions go on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::{AbortHandle, BoxFuture, abortable, select_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_tungstenite::tungstenite::Utf8Bytes;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::proof;
use super::routes::{event_in, parse, reason};
use crate::domain::{Code, PublicKey, Refusal, RelayUrl, lock, parse_event_id};
use crate::engine::Session;
use crate::modules::custody::endpoint::{Tail, Visit};
use crate::os;
use crate::server::AppState;

pub(super) const MAX_SUBSCRIPTIONS: usize = 256;
const LONGEST_NAME: usize = 256;

pub(super) struct Conversation<'a> {
    pub inside: &'a AppState,
    url: Option<RelayUrl>,
    challenge: String,
    said: mpsc::Sender<Value>,
    signed_in: OnceLock<(PublicKey, Arc<Session>)>,
    /// By the client's name for each.
    subscriptions: Mutex<HashMap<String, Subscription>>,
    abandoned: CancellationToken,
    _on_drop: DropGuard,
}

struct Subscription {
    following: AbortHandle,
    ended: oneshot::Receiver<()>,
}

impl Subscription {
    /// Returns once its places are free for the next one.
    async fn close(self) {
        self.following.abort();
        let _ = self.ended.await;
    }
}

/// What a message leads to.
enum Next<'a> {
    GoOn,
    Follow(BoxFuture<'a, ()>),
    HangUp,
}

impl<'a> Conversation<'a> {
    pub fn new(
        inside: &'a AppState,
        url: Option<RelayUrl>,
        challenge: String,
        said: mpsc::Sender<Value>,
    ) -> Self {
        let (signed_in, subscriptions, abandoned) =
            (OnceLock::new(), Mutex::default(), CancellationToken::new());
        let _on_drop = abandoned.clone().drop_guard();
        Self { inside, url, challenge, said, signed_in, subscriptions, abandoned, _on_drop }
    }

    pub fn is_signed_in(&self) -> bool {
        self.signed_in.get().is_some()
    }

    pub fn is_live(&self) -> bool {
        self.signed_in.get().is_none_or(|(_, session)| session.is_live(os::now()))
    }

    /// The frames that close its subscriptions.
    pub fn end(&self) -> Vec<Value> {
        let why = if self.is_live() {
            "error: the connection is closing"
        } else {
            "restricted: the session has ended"
        };
        lock(&self.subscriptions).drain().map(|(name, _)| json!(["CLOSED", name, why])).collect()
    }

    pub async fn handle_all(&self, mut messages: mpsc::Receiver<Utf8Bytes>) {
        self.say(json!(["AUTH", self.challenge])).await;
        let mut following = FuturesUnordered::new();
        loop {
            // A drain lets the message in hand be answered.
            let mut next = async {
                match self.inside.draining.run_until_cancelled(messages.recv()).await.flatten() {
                    Some(text) => self.handle(&text).await,
                    None => Next::HangUp,
                }
            }
            .boxed();
            let next = loop {
                tokio::select! {
                    next = &mut next => break next,
                    Some(()) = following.next() => {}
                }
            };
            match next {
                Next::GoOn => {}
                Next::Follow(tails) => following.push(tails),
                Next::HangUp => return,
            }
        }
    }

    async fn say(&self, frame: Value) {
        let _ = self.said.send(frame).await;
    }

    fn why(&self, refusal: &Refusal) -> String {
        self.inside.metrics.count_refusal(refusal.code);
        reason(refusal).1
    }

    fn visit(&self) -> Result<Visit<'a>, Refusal> {
        let unknown = || Refusal::new(Code::Unauthenticated, "Answer the AUTH challenge first.");
        let (key, _) = self.signed_in.get().ok_or_else(unknown)?;
        let caller = self.inside.engine.authenticate_stand_in(key, os::now())?;
        Visit::new(&self.inside.dispatcher, caller, *key, self.abandoned.clone())
    }

    async fn handle(&self, text: &str) -> Next<'_> {
        let frame = parse(text.as_bytes(), &self.inside.limits);
        let members = frame.as_ref().ok().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let verb = members.first().and_then(Value::as_str).unwrap_or_default();
        let rest = members.get(1..).unwrap_or_default();
        let id = rest.first().and_then(|event| parse_event_id(event.get("id")?.as_str()?));
        let answer = match (verb, rest) {
            ("AUTH", [event]) if id.is_some() => {
                let refusal = self.sign_in(event).err();
                self.say(json!([
                    "OK",
                    id,
                    refusal.is_none(),
                    refusal.map_or(String::new(), |r| self.why(&r))
                ]))
                .await;
                return if self.is_signed_in() { Next::GoOn } else { Next::HangUp };
            }
            ("EVENT", [event]) if id.is_some() => match self.publish(event).await {
                Ok(is_repeat) => json!(["OK", id, true, if is_repeat { "duplicate:" } else { "" }]),
                Err(refusal) => json!(["OK", id, false, self.why(&refusal)]),
            },
            ("REQ" | "COUNT" | "CLOSE", [Value::String(name), filters @ ..])
                if name.len() <= LONGEST_NAME =>
            {
                match self.handle_subscription(verb, name, filters).await {
                    Ok(next) => return next,
                    Err(refusal) => json!(["CLOSED", name, self.why(&refusal)]),
                }
            }
            _ => {
                let unknown =
                    Refusal::invalid("Send AUTH, EVENT, REQ, COUNT or CLOSE, as in NIP-01.");
                json!(["NOTICE", self.why(frame.as_ref().err().unwrap_or(&unknown))])
            }
        };
        self.say(answer).await;
        Next::GoOn
    }

    fn sign_in(&self, event: &Value) -> Result<(), Refusal> {
        let key = proof::of_socket(&event_in(event.clone())?, self.url.as_ref(), &self.challenge)?;
        let session =
            Arc::clone(self.inside.engine.authenticate_stand_in(&key, os::now())?.session());
        let is_same = self.signed_in.get_or_init(|| (key, session)).0 == key;
        is_same
            .then_some(())
            .ok_or_else(|| Refusal::invalid("This socket has signed in with another key."))
    }

    /// Gives whether it had been posted before.
    async fn publish(&self, event: &Value) -> Result<bool, Refusal> {
        let visit = self.visit()?;
        let published = async { visit.publish(&event_in(event.clone())?).await };
        published
            .await
            .map(|published| published.is_repeat)
            .map_err(|refusal| visit.refuse(refusal))
    }

    async fn handle_subscription(
        &self,
        verb: &str,
        name: &str,
        filters: &[Value],
    ) -> Result<Next<'_>, Refusal> {
        let replaced = (verb != "COUNT").then(|| lock(&self.subscriptions).remove(name)).flatten();
        if let Some(replaced) = replaced {
            replaced.close().await;
        }
        if verb == "CLOSE" || self.said.is_closed() {
            return Ok(Next::GoOn);
        }
        let visit = self.visit()?;
        if verb == "COUNT" {
            let count = visit.count(filters).await.map_err(|refusal| visit.refuse(refusal))?;
            self.say(json!(["COUNT", name, count])).await;
            return Ok(Next::GoOn);
        }
        if lock(&self.subscriptions).len() >= MAX_SUBSCRIPTIONS {
            let message =
                format!("A socket may have {MAX_SUBSCRIPTIONS} subscriptions. Close one.");
            return Err(visit.refuse(Refusal::new(Code::Overloaded, message)));
        }
        let (stored, tails) =
            visit.subscribe(filters).await.map_err(|refusal| visit.refuse(refusal))?;
        for event in stored {
            self.say(json!(["EVENT", name, event])).await;
        }
        self.say(json!(["EOSE", name])).await;
        let (follow, following) = abortable(self.follow(name.to_owned(), tails));
        let (end, ended) = oneshot::channel();
        lock(&self.subscriptions).insert(name.to_owned(), Subscription { following, ended });
        Ok(Next::Follow(Box::pin(async move {
            let _ = follow.await;
            drop(end);
        })))
    }

    async fn follow(&self, name: String, tails: Vec<Tail<'a>>) {
        let wrap = |event| json!(["EVENT", name, event]);
        let each: Vec<_> =
            tails.into_iter().map(|tail| tail.follow(self.said.clone(), wrap).boxed()).collect();
        if each.is_empty() {
            return;
        }
        let refusal = select_all(each).await.0;
        self.say(json!(["CLOSED", name, self.why(&refusal)])).await;
        lock(&self.subscriptions).remove(&name);
    }
}

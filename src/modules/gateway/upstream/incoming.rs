//! Reading what a server sends, and handing each message to the one caller that it is for.

use serde_json::Value;
use tokio::sync::mpsc;
use tracing::warn;

use super::classify::{Classified, classify, our_id};
use super::input::ReplyTo;
use super::{
    Connection, Incoming, Input, Listing, LogLevel, Reply, Requester, ServerError, ServerRequest,
    notification, unreadable,
};
use crate::domain::{Code, Refusal, lock};
use crate::modules::gateway::InputKind;
use crate::os;
use crate::protocol::budget::{Charged, Reservation};
use crate::protocol::mcp::meta;
use crate::protocol::{Json, JsonBuf, Members, salvage_id, salvage_last_id};

const SKIPPED: &str = "it wrote something that is not one JSON-RPC message, such as a banner or \
    NaN; that is skipped, and from now on only counted";

/// What a server says that belongs to no request.
pub enum Notice {
    ListChanged(Listing),
    Updated(String),
    /// It comes only from a server that one session has to itself.
    Log(LogLevel, JsonBuf),
    /// The same holds for a request for roots.
    Roots(ServerRequest),
    /// It may have forgotten our session.
    Doubt,
}

impl Connection {
    /// Runs until the server is lost, and says why.
    pub async fn receive(
        &self,
        mut incoming: mpsc::Receiver<Incoming>,
        on_notice: impl Fn(Notice),
    ) -> ServerError {
        while let Some(event) = incoming.recv().await {
            match event {
                Incoming::Message(Charged(bytes, held), during) => {
                    let max_depth = self.settings.max_depth;
                    let message =
                        self.share.scan(bytes.len(), move || classify(bytes, max_depth)).await;
                    self.read(message, held, during).map(&on_notice);
                }
                Incoming::Oversized(start) => {
                    self.count_dropped("too_large");
                    self.overflowed(self.answered_by(&start, true));
                }
                Incoming::OversizedEnd(tail) => self.overflowed(salvage_last_id(&tail).as_u64()),
                Incoming::Overflowed(id) => self.overflowed(Some(id)),
                Incoming::Over(id, refusal) => self.fail(Some(id), refusal),
                Incoming::Reopened => {
                    Listing::ANNOUNCED.map(Notice::ListChanged).into_iter().for_each(&on_notice)
                }
                Incoming::Doubt => on_notice(Notice::Doubt),
                Incoming::Lost(error) => return error,
            }
        }
        ServerError::failed("its connection ended")
    }

    fn fail(&self, id: Option<u64>, refusal: Refusal) {
        if let Some(id) = id {
            self.settle(id, Err(refusal));
        }
    }

    fn overflowed(&self, id: Option<u64>) {
        let limit = self.settings.max_response;
        let message = format!(
            "The server's answer is over the limit of {limit} bytes (max_response). The request \
            was carried out; ask for less."
        );
        self.fail(id, Refusal::new(Code::TooLarge, message))
    }

    /// Returns the request that a message answers, when it cannot be read whole.
    fn answered_by(&self, bytes: &[u8], may_guess: bool) -> Option<u64> {
        let has = |key: &str| memchr::memmem::find(bytes, key.as_bytes());
        let answer = has(r#""result""#).into_iter().chain(has(r#""error""#)).min()?;
        if has(r#""method""#).is_some_and(|method| method < answer) {
            return None;
        }
        let calls = lock(&self.calls);
        let mut waiting = calls.pending.iter().filter(|(_, one)| one.answer.is_some());
        let (first, second) = (waiting.next(), waiting.next());
        let only =
            first.filter(|_| may_guess && calls.last_abandoned.is_none() && second.is_none());
        salvage_id(bytes).as_u64().or(only.map(|(id, _)| *id))
    }

    fn count_dropped(&self, reason: &'static str) {
        self.services.dropped.with_label_values(&[self.settings.name.as_str(), reason]).inc();
    }

    fn skip(&self, bytes: &[u8]) -> Option<Notice> {
        self.count_dropped("unreadable");
        if !std::mem::replace(&mut lock(&self.calls).has_skipped, true) {
            warn!(server = self.settings.name, "{SKIPPED}");
        }
        if memchr::memmem::find(bytes, br#""jsonrpc""#).is_some() {
            self.fail(self.answered_by(bytes, false), unreadable());
        }
        None
    }

    fn read(&self, message: Classified, held: Reservation, during: Option<u64>) -> Option<Notice> {
        let (id, reply) = match message {
            Classified::Answer(id, reply) => (id, reply),
            Classified::Call(call) if call.json().get("id").is_some() => {
                return self.read_request(call.json(), held, during);
            }
            Classified::Call(call) => return self.read_notification(call.json(), during),
            Classified::Unreadable(bytes) => return self.skip(&bytes),
        };
        let outcome =
            reply.map(|it| Charged(it, held)).ok_or_else(|| too_deep(self.settings.max_depth));
        let id = id.filter(|id| during.is_none_or(|asked| asked == *id));
        if !id.is_some_and(|id| self.settle(id, outcome)) {
            self.count_dropped("unowned");
        }
        None
    }

    fn read_request(
        &self,
        request: Json<'_>,
        held: Reservation,
        during: Option<u64>,
    ) -> Option<Notice> {
        let id = request.get("id")?;
        let id = id.as_str().map(Value::from).or_else(|| id.as_number()?.parse().ok());
        let (revision, outgoing) = (lock(&self.calls).revision, self.outgoing.clone());
        let mut reply_to = ReplyTo { id, revision, outgoing };
        if request.string("method").is_some_and(|method| method == "ping") {
            reply_to.send(Ok(Json::EMPTY_OBJECT.into()), None);
            return None;
        }
        let input = Input::read(request).filter(|it| self.settings.may_ask.has(it.kind));
        let request =
            input.map(|input| ServerRequest { input, is_certain: true, reply_to, _held: held });
        request.ok_or(()).and_then(|it| self.route_request(it, during)).unwrap_or_else(|()| {
            self.count_dropped("refused");
            None
        })
    }

    /// Over stdio nothing says which call caused a request, so it goes on only if all that could have
    /// are one client's.
    fn route_request(
        &self,
        request: ServerRequest,
        during: Option<u64>,
    ) -> Result<Option<Notice>, ()> {
        let calls = lock(&self.calls);
        let possible = calls.pending.iter().filter(|(id, _)| during.is_none_or(|it| it == **id));
        let callers =
            Vec::from_iter(possible.filter_map(|(_, it)| it.requester.as_ref()?.inputs.as_ref()));
        let is_open_to_others = self.settings.is_shared && during.is_none();
        let may_be_abandoned =
            calls.last_abandoned.is_some_and(|at| at.elapsed() < self.settings.max_timeout.0);
        // A list or a completion cannot be asked anything, but it may still be the cause.
        let sessions = Vec::from_iter(
            calls.pending.values().filter_map(|it| Some(&it.requester.as_ref()?.session.id)),
        );
        let is_in_doubt =
            may_be_abandoned || sessions.iter().any(|it| Some(it) != sessions.first());
        match callers.last() {
            _ if is_open_to_others && (is_in_doubt || callers.is_empty()) => Err(()),
            None if request.input.kind == InputKind::Roots && during.is_none() => {
                Ok(Some(Notice::Roots(request)))
            }
            Some((client, queue)) if callers.iter().all(|(other, _)| other == client) => queue
                .try_send(ServerRequest { is_certain: callers.len() == 1, ..request })
                .map(|()| None)
                .map_err(drop),
            _ => Err(()),
        }
    }

    fn read_notification(&self, call: Json<'_>, during: Option<u64>) -> Option<Notice> {
        let method = call.string("method")?;
        let params = call.get("params").filter(|it| !it.is_null()).unwrap_or(Json::EMPTY_OBJECT);
        let params = Members::open(params, &["progressToken", "uri"]);
        let changed = Listing::ANNOUNCED.into_iter().find(|list| list.changed_method() == method);
        let routed = match (method.strip_prefix("notifications/"), params) {
            _ if changed.is_some() => return changed.map(Notice::ListChanged),
            _ if self.settings.profile.is_some() => None,
            (Some("resources/updated"), Some(params)) => {
                return params.string("uri").map(Notice::Updated);
            }
            (Some("message"), Some(params)) => return self.route_log(&params, during),
            (Some("progress"), Some(params)) => self.route_progress(params),
            (Some("subscriptions/acknowledged"), Some(params)) => self.acknowledge(&params),
            _ => None,
        };
        if routed.is_none() {
            self.count_dropped("unowned");
        }
        None
    }

    fn forward(&self, requester: &Requester, text: JsonBuf) {
        if requester.session.is_live(os::now()) && !requester.notifications.send(text) {
            self.count_dropped("unread");
        }
    }

    fn route_progress(&self, mut params: Members<'_>) -> Option<()> {
        let id = our_id(params.get("progressToken")?)?;
        let requester = lock(&self.calls).pending.get(&id)?.requester.clone()?;
        requester.progressed.iter().for_each(|it| it.notify_one());
        let Some(token) = &requester.progress_token else { return requester.progressed.map(drop) };
        params.set("progressToken", token.json());
        self.forward(&requester, notification("notifications/progress", &params));
        Some(())
    }

    /// Over stdio nothing says whose a log message is, so a shared server's go to nobody.
    fn route_log(&self, params: &Members<'_>, during: Option<u64>) -> Option<Notice> {
        let level = params.string("level").and_then(|level| LogLevel::named(&level));
        let Some(level) = level.filter(|_| during.is_some() || !self.settings.is_shared) else {
            self.count_dropped("unowned");
            return None;
        };
        let text = notification("notifications/message", params);
        let calls = lock(&self.calls);
        let theirs = calls.pending.iter().filter(|(id, _)| during.is_none_or(|it| it == **id));
        match theirs.filter_map(|(_, it)| it.requester.as_ref()).rfind(|it| it.wants_log(level)) {
            Some(requester) => self.forward(requester, text),
            None if during.is_none() => return Some(Notice::Log(level, text)),
            None => {}
        }
        None
    }

    fn acknowledge(&self, params: &Members<'_>) -> Option<()> {
        let id = Members::of(params.get("_meta")?)?.get(meta::SUBSCRIPTION)?.text().parse().ok()?;
        let mut calls = lock(&self.calls);
        let answer =
            calls.pending.get_mut(&id).filter(|it| it.requester.is_none())?.answer.take()?;
        answer
            .send(Ok(Charged(Reply::Result(Json::EMPTY_OBJECT.into()), Reservation::default())))
            .ok()
    }
}

fn too_deep(limit: usize) -> Refusal {
    let message =
        format!("The server's answer nests deeper than the limit of {limit} levels (max_depth).");
    Refusal::new(Code::TooLarge, message)
}

//! The door to a server behind the gateway.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, ALLOW, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use prometheus::HistogramTimer;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{envelope, reply};
use crate::domain::{Refusal, random};
use crate::engine::Caller;
use crate::modules::gateway::{Answer, Client, Exchange, Server};
use crate::os;
use crate::protocol::mcp::{
    BRIDGED_HEADER, CANCELLED, EVENT_STREAM, ProtocolVersion, SESSION_HEADER, STATELESS_VERSION,
    VERSION_HEADER, names_media_type,
};
use crate::protocol::number::{
    HEADER_MISMATCH, INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY,
};
use crate::protocol::{Fault, Message};
use crate::server::AppState;
use crate::server::http::{json_text, read_body_within, wrong_method};

/// Notifications that a client has yet to read. Further ones are dropped.
const UNREAD: usize = 256;
const LONGEST_LABEL: usize = 128;

pub(super) async fn handle(
    inside: &AppState,
    server: &Arc<Server>,
    caller: Caller,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let label = head.headers.get(SESSION_HEADER).and_then(|label| label.to_str().ok());
    let label = label.filter(|label| label.len() <= LONGEST_LABEL).unwrap_or_default().to_owned();
    let door =
        Door { inside, server, client: Client { services: inside.services(), caller, label } };
    let has_sessions = server.settings().profile.is_none()
        && head.headers.get(VERSION_HEADER).is_none_or(|version| version != STATELESS_VERSION);
    match head.method {
        Method::POST => {
            let body = read_body_within(body, server.settings().max_request, &inside.limits).await;
            let body = body.map_err(|refusal| door.refuse(refusal))?;
            let size = body.len();
            inside.fairness.wait(&door.client.caller.session().id, size).await;
            let message = Message::parse(&body, inside.limits.max_depth.get());
            drop(body);
            door.post(head, message, size).await
        }
        Method::GET if has_sessions && names_media_type(head.headers.get(ACCEPT), EVENT_STREAM) => {
            inside.engine.check_room(&door.client.caller, os::now())?;
            let (stream, mut notices) = mpsc::channel(UNREAD);
            server.open_stream(door.client, stream)?;
            Ok(reply::events(stream::poll_fn(move |context| notices.poll_recv(context))))
        }
        Method::DELETE if has_sessions => {
            server.forget(&door.client);
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        _ => Ok(([(ALLOW, "POST, GET, DELETE")], wrong_method().await).into_response()),
    }
}

struct Door<'a> {
    inside: &'a AppState,
    server: &'a Arc<Server>,
    client: Client,
}

impl Door<'_> {
    fn refuse(&self, refusal: Refusal) -> Refusal {
        let target = &self.server.settings().name;
        self.inside.engine.refuse(&self.client.caller, target, "request", refusal, os::now())
    }

    fn fail(&self, fault: &Fault, data: Option<Value>) -> Response {
        self.refuse(fault.refusal.clone());
        reply::fault(StatusCode::BAD_REQUEST, fault, data)
    }

    fn invalid(&self, id: Option<Value>, message: &'static str) -> Response {
        let (id, refusal) = (id.unwrap_or_default(), Refusal::invalid(message));
        self.fail(&Fault { number: INVALID_REQUEST, id, refusal }, None)
    }

    async fn post(
        self,
        head: Parts,
        message: Result<Message, Fault>,
        size: usize,
    ) -> Result<Response, Refusal> {
        let message = match message {
            Ok(message) if names_media_type(head.headers.get(CONTENT_TYPE), "application/json") => {
                message
            }
            Ok(message) => {
                return Ok(self.invalid(message.id, "Content-Type must be application/json."));
            }
            Err(fault) => return Ok(self.fail(&fault, None)),
        };
        let Some(id) = message.id.clone() else { return Ok(self.notification(&message)) };
        self.inside.engine.check_room(&self.client.caller, os::now())?;
        let era = match envelope::era_of(&head.headers, &id, &message) {
            Ok(era) => era,
            Err(mismatch) => return Ok(self.fail(&mismatch.0, mismatch.1)),
        };
        let has_sessions =
            era == ProtocolVersion::Handshake && self.server.settings().profile.is_none();
        let opens_session = has_sessions && message.method == "initialize";
        let is_listen = message.method == "subscriptions/listen";
        let takes_stream = is_listen || names_media_type(head.headers.get(ACCEPT), EVENT_STREAM);
        let is_mirrored =
            era == ProtocolVersion::Stateless && !head.headers.contains_key(BRIDGED_HEADER);
        let durations =
            self.inside.metrics.request_duration.with_label_values(&[&self.server.settings().name]);
        let _timer = (!is_listen).then(|| durations.start_timer());

        let (sender, notices) = mpsc::channel(UNREAD);
        let mirrored = is_mirrored.then_some(head.headers);
        let exchange =
            Exchange { client: self.client, era, id, message, size, mirrored, notices: sender };
        let replies = Replies { notices, task: self.server.exchange(exchange), _timer };
        let mut response = replies.into_response(era, takes_stream).await;
        if opens_session {
            let label = HeaderValue::try_from(hex::encode(random::<16>()?));
            response.headers_mut().extend(label.map(|label| (SESSION_HEADER, label)));
        }
        Ok(response)
    }

    /// None is passed on: a server would run a `tools/call` even without an id.
    fn notification(&self, message: &Message) -> Response {
        if message.method == CANCELLED {
            self.server.cancel_for(&self.client, message);
        }
        match message.method.starts_with("notifications/") {
            true => StatusCode::ACCEPTED.into_response(),
            false => self.invalid(None, "A request needs an `id`."),
        }
    }
}

/// What comes back for one request.
struct Replies {
    notices: mpsc::Receiver<String>,
    task: JoinHandle<Option<Answer>>,
    _timer: Option<HistogramTimer>,
}

enum Next {
    Notice(String),
    End(Option<Answer>),
}

impl Replies {
    async fn next(&mut self) -> Next {
        tokio::select! {
            biased;
            Some(notice) = self.notices.recv() => Next::Notice(notice),
            answer = &mut self.task => Next::End(answer.ok().flatten()),
        }
    }

    /// Plain JSON unless a notification comes first: some clients take only small events.
    async fn into_response(mut self, era: ProtocolVersion, takes_stream: bool) -> Response {
        let first = loop {
            match self.next().await {
                Next::Notice(notice) if takes_stream => break notice,
                Next::Notice(_) => {}
                Next::End(Some(answer)) => {
                    return json_text(status(era, answer.number), Bytes::from_owner(answer));
                }
                // A cancelled request gets no answer.
                Next::End(None) => return reply::events(stream::empty()),
            }
        };
        let rest = stream::unfold(Some(self), async |replies| {
            let mut replies = replies?;
            match replies.next().await {
                Next::Notice(notice) => Some((notice, Some(replies))),
                Next::End(answer) => Some((answer?.text, None)),
            }
        });
        reply::events(stream::iter([first]).chain(rest))
    }
}

fn status(era: ProtocolVersion, number: Option<i64>) -> StatusCode {
    match (era, number) {
        (ProtocolVersion::Stateless, Some(METHOD_NOT_FOUND)) => StatusCode::NOT_FOUND,
        (ProtocolVersion::Stateless, Some(HEADER_MISMATCH | MISSING_CAPABILITY)) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}

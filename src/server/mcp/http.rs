//! `/mcp/TARGET`: MCP over Streamable HTTP.

use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{ACCEPT, ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use prometheus::HistogramTimer;
use serde_json::Value;

use super::backend::{Exchange, McpBackend};
use super::exchange::{Answer, start_exchange, take_notification, take_response};
use super::notifier::{Notifications, Notifier};
use super::{envelope, reply};
use crate::domain::{Code, Refusal, random};
use crate::engine::Caller;
use crate::policy::{self, OVERVIEW};
use crate::protocol::budget::Charged;
use crate::protocol::mcp::{
    EVENT_STREAM, ProtocolVersion, RESPONSE, SESSION_HEADER, STATELESS_VERSION, VERSION_HEADER,
    names_media_type,
};
use crate::protocol::number::INVALID_REQUEST;
use crate::protocol::{Fault, Json, JsonBuf, Message};
use crate::server::http::{
    bearer_token, charged_to, in_flight, json_text, read_body, wrong_method,
};
use crate::server::{AppState, Pipeline};

/// Requests beyond `max_calls` that are read far enough to see if they cancel one.
const SPARE_CALLS: usize = 8;
const MAX_SESSION_ID_LEN: usize = 128;

pub async fn serve(
    state: &Arc<AppState>,
    backend: Option<&Arc<dyn McpBackend>>,
    request: Request,
) -> Result<Response, Refusal> {
    let (pipeline, (head, body)) = (&state.pipeline, request.into_parts());
    let spare = if backend.is_some_and(|it| !it.options().is_builtin) { SPARE_CALLS } else { 0 };
    let caller = Arc::new(pipeline.authenticate_with_spare(&bearer_token(&head.headers)?, spare)?);
    let arrived = Instant::now();
    let unknown = || {
        let message = "No such target. GET /v1/session lists the ones that this session may use.";
        Refusal::new(Code::NotFound, message)
    };
    let backend = backend.ok_or_else(unknown)?;
    let options = backend.options();
    let overview = policy::Request::new(options.name, OVERVIEW);
    if !options.is_builtin && !caller.session().authority().allows(&overview) {
        pipeline.reject(&caller, options.name, Refusal::new(Code::Denied, "No rule opens it."));
        return Err(unknown());
    }

    let client = head.headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
    let client = client.filter(|id| id.len() <= MAX_SESSION_ID_LEN).unwrap_or_default().to_owned();
    let has_sessions = options.has_sessions
        && head.headers.get(VERSION_HEADER).is_none_or(|version| version != STATELESS_VERSION);
    let share = pipeline.share(caller.session());
    share.begin_request().await;
    let response = match head.method {
        Method::POST => {
            let limit = options.max_request.unwrap_or(state.limits.max_request.0);
            let body = read_body(body, limit, &state.limits, &share).await;
            let body = body.map_err(|refusal| pipeline.reject(&caller, options.name, refusal))?;

            post(state, backend, (caller, arrived), client, head.headers, body).await?
        }
        Method::GET if has_sessions && names_media_type(head.headers.get(ACCEPT), EVENT_STREAM) => {
            pipeline.check_room(&caller)?;
            let (sender, mut receiver) = Notifier::new(share.clone());
            let open = |context, _| {
                ready(
                    Arc::clone(backend).open_stream(context, client, sender).map(|()| Value::Null),
                )
            };
            pipeline.run(Arc::clone(&caller), options.name, Json::NULL.into(), open).await?;
            let (all, pipeline) =
                (stream::poll_fn(move |cx| receiver.poll_recv(cx)), Arc::clone(pipeline));
            reply::events(all.map(move |notification| redacted(&pipeline, &caller, notification)))
        }
        Method::DELETE if has_sessions => {
            backend.forget(caller.session(), &client);
            StatusCode::NO_CONTENT.into_response()
        }
        _ => {
            let methods = if options.is_builtin { "POST" } else { "POST, GET, DELETE" };
            ([(ALLOW, methods)], wrong_method().await).into_response()
        }
    };
    Ok(charged_to(share, response))
}

fn redacted(
    pipeline: &Pipeline,
    caller: &Arc<Caller>,
    Charged(json, held): Charged<JsonBuf>,
) -> Bytes {
    in_flight(Charged(pipeline.redact_json(json).between("", ""), held), caller)
}

async fn post(
    state: &Arc<AppState>,
    backend: &Arc<dyn McpBackend>,
    (caller, arrived): (Arc<Caller>, Instant),
    client: String,
    headers: HeaderMap,
    Charged(body, held): Charged<Vec<u8>>,
) -> Result<Response, Refusal> {
    let options = backend.options();
    let fail = |fault: Fault, data| {
        state.pipeline.reject(&caller, options.name, fault.refusal.clone());
        Ok(reply::fault(&fault, data))
    };
    let (share, max_depth) = (state.pipeline.share(caller.session()), state.limits.max_depth.get());
    let (size, naming) = (body.len(), Arc::clone(backend));
    // All that reads through the message is done at once, since a large one goes to a worker.
    let read = move || {
        let message = Message::parse(&body, max_depth)?;
        let (version, name) =
            (envelope::version_of(&headers, &message), naming.audit_name(&message));
        Ok((message, headers, version, name))
    };
    let (message, headers, version, name) = match share.scan(size, read).await {
        Ok(read) if names_media_type(read.1.get(CONTENT_TYPE), "application/json") => read,
        Ok((Message { id, .. }, ..)) => {
            let refusal = Refusal::invalid("Content-Type must be application/json.");
            return fail(
                Fault { number: INVALID_REQUEST, id: id.unwrap_or_default(), refusal },
                None,
            );
        }
        Err(fault) => return fail(fault, None),
    };
    if message.id.is_none() && message.method == RESPONSE {
        let response = message.params.unwrap_or(Json::NULL.into());
        Box::pin(take_response(&state.pipeline, &**backend, caller, &client, response)).await?;
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    let Some(id) = message.id.clone() else {
        let taken = take_notification(&**backend, &caller, &client, &message);
        return taken
            .map_or_else(|fault| fail(fault, None), |()| Ok(StatusCode::ACCEPTED.into_response()));
    };
    state.pipeline.check_room(&caller)?;
    let protocol = match version {
        Ok(protocol) => protocol,
        Err(mismatch) => return fail(mismatch.0, mismatch.1),
    };

    let opens_session = options.has_sessions
        && protocol == ProtocolVersion::Handshake
        && message.method == "initialize";
    let suffix = opens_session.then(|| backend.client_suffix(&message));
    let is_listen = message.method == "subscriptions/listen";
    let takes_stream = is_listen || names_media_type(headers.get(ACCEPT), EVENT_STREAM);
    let _timer = (!is_listen).then(|| state.time_request(options.name));
    let (notifications, receiver) = Notifier::new(share);
    let exchange = Exchange { client, protocol, id, message, headers, notifications, arrived };
    let call = Some(start_exchange(state, backend, Arc::clone(&caller), (exchange, name), held));
    let replies = Replies { pipeline: Arc::clone(&state.pipeline), caller, receiver, call, _timer };
    let mut response = replies.into_response(takes_stream).await;
    if let Some(suffix) = suffix {
        let client = HeaderValue::try_from(hex::encode(random::<16>()?) + &suffix);
        response.headers_mut().extend(client.map(|client| (SESSION_HEADER, client)));
    }
    Ok(response)
}

/// What comes back for one request.
struct Replies {
    pipeline: Arc<Pipeline>,
    caller: Arc<Caller>,
    receiver: Notifications,
    /// It runs in the connection's task for as long as that polls it, which saves a spawn.
    call: Option<BoxFuture<'static, Option<Answer>>>,
    _timer: Option<HistogramTimer>,
}

enum Next {
    Notification(Bytes),
    End(Option<Answer>),
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.call.take().map(tokio::spawn);
    }
}

impl Replies {
    async fn next(&mut self) -> Next {
        tokio::select! {
            biased;
            Some(text) = self.receiver.recv() => {
                Next::Notification(redacted(&self.pipeline, &self.caller, text))
            }
            answer = OptionFuture::from(self.call.as_mut()) => {
                self.call = None;
                Next::End(answer.flatten())
            }
        }
    }

    /// Answers in plain JSON unless a notification comes first: some clients take only small events.
    async fn into_response(mut self, takes_stream: bool) -> Response {
        let first = loop {
            match self.next().await {
                Next::Notification(text) if takes_stream => break text,
                Next::Notification(_) => {}
                Next::End(Some(answer)) => {
                    return json_text(answer.status, Bytes::from_owner(answer));
                }
                // A cancelled request gets no answer.
                Next::End(None) => return reply::events(stream::empty()),
            }
        };
        // A client that reads slowly must not hold up the call or its timeout.
        self.call = self.call.take().map(|call| tokio::spawn(call).map(|done| done.ok()?).boxed());
        let rest = stream::unfold(Some(self), async |replies| {
            let mut replies = replies?;
            match replies.next().await {
                Next::Notification(text) => Some((text, Some(replies))),
                Next::End(answer) => Some((Bytes::from_owner(answer?), None)),
            }
        });
        reply::events(stream::iter([first]).chain(rest))
    }
}

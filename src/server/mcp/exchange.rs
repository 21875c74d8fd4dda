//! One MCP request on its way through the pipeline, whatever carried it here.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::StatusCode;
use serde_json::{Map, Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::backend::{Exchange, Failure, McpBackend, Outcome, OutcomeKind};
use crate::domain::{Code, Refusal, TraceParent};
use crate::engine::Caller;
use crate::protocol::budget::Reservation;
use crate::protocol::mcp::{CANCELLED, ProtocolVersion, ROOTS_CHANGED};
use crate::protocol::number::{
    HEADER_MISMATCH, INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY,
};
use crate::protocol::{Fault, Json, JsonBuf, Message, error_response, id_in};
use crate::server::pipeline::Redact;
use crate::server::{AppState, Pipeline};

pub struct Answer {
    /// A whole JSON-RPC response, on one line.
    pub text: String,
    pub(super) status: StatusCode,
    /// These are kept until the text is sent, so that unread answers count as calls in flight.
    _held: (Arc<Caller>, Option<OwnedSemaphorePermit>, Reservation),
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Redact for Outcome {
    fn size(&self) -> usize {
        if matches!(self.kind, OutcomeKind::Redacted(_)) { 0 } else { self.json.size() }
    }

    fn redact(&mut self, pipeline: &Pipeline) {
        if !matches!(self.kind, OutcomeKind::Redacted(_)) {
            self.json = pipeline.redact_json(std::mem::replace(&mut self.json, Json::NULL.into()));
        }
    }
}

/// The future gives `None` if the request was cancelled. Run it to its end even if the client hangs
/// up, or a request could be sent and its outcome never recorded.
pub fn start_exchange(
    state: &Arc<AppState>,
    backend: &Arc<dyn McpBackend>,
    caller: Arc<Caller>,
    (mut exchange, audit_name): (Exchange, &'static str),
    request: Reservation,
) -> BoxFuture<'static, Option<Answer>> {
    let (own, backend) = (Arc::clone(state), Arc::clone(backend));
    let in_flight = state.pipeline.calls.token();
    Box::pin(async move {
        let _in_flight = (in_flight, request);
        let (options, protocol, id) = (backend.options(), exchange.protocol, exchange.id.clone());
        let names = (options.name, audit_name);
        let is_tool_call = exchange.message.method == "tools/call";
        let in_header = exchange.headers.get(TraceParent::NAME).and_then(|it| it.to_str().ok());
        caller
            .note_trace(exchange.message.meta().string(TraceParent::NAME).as_deref().or(in_header));
        let input = exchange.message.params.take().unwrap_or_else(|| Json::NULL.into());
        let handle = |context, input: JsonBuf| {
            exchange.message.params = Some(input).filter(|it| it.json().is_object());
            Arc::clone(&backend).answer(context, exchange)
        };
        let outcome = own.pipeline.run_as(Arc::clone(&caller), names, input, handle).await;

        let (mut status, mut turn, mut held) = (None, None, Reservation::default());
        let (text, number) = match outcome {
            Ok(Outcome { kind: OutcomeKind::Cancelled, .. }) => return None,
            Ok(Outcome { kind, json, turn: its_turn, held: its_bytes }) => {
                (turn, held) = (its_turn, its_bytes);
                match kind {
                    OutcomeKind::Error(number) => (wrap(&id, "error", json), Some(number)),
                    _ => (wrap(&id, "result", json), None),
                }
            }
            Err(mut failure) => {
                let refusal = failure.as_mut();
                own.metrics.count_refusal(refusal.code);
                let (is_secret, shape) = (refusal.code == Code::SecretInContent, refusal.to_json());
                if let Failure::WithStatus(given, ..) = failure {
                    status = Some(given);
                }
                match failure {
                    Failure::Numbered(number, _) | Failure::WithStatus(_, number, _)
                        if !(is_secret && is_tool_call) =>
                    {
                        (error_response(&id, number, &shape).to_string(), Some(number))
                    }
                    _ => {
                        (wrap(&id, "result", tool_error(shape, protocol, options.is_builtin)), None)
                    }
                }
            }
        };
        let status = status.unwrap_or(match (protocol, number) {
            (ProtocolVersion::Stateless, Some(METHOD_NOT_FOUND)) => StatusCode::NOT_FOUND,
            (ProtocolVersion::Stateless, Some(HEADER_MISMATCH | MISSING_CAPABILITY)) => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::OK,
        });
        held.settle(text.len(), &own.pipeline.share(caller.session()));
        Some(Answer { text, status, _held: (caller, turn, held) })
    })
}

fn wrap(id: &Value, member: &str, json: JsonBuf) -> String {
    json.between(&format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":"#), "}")
}

fn tool_error(shape: Value, protocol: ProtocolVersion, is_structured: bool) -> JsonBuf {
    let content = json!([{ "type": "text", "text": shape.to_string() }]);
    let mut result = Map::from_iter([("content".into(), content), ("isError".into(), true.into())]);
    result.extend(is_structured.then(|| ("structuredContent".into(), shape)));
    let is_stateless = protocol == ProtocolVersion::Stateless;
    result.extend(is_stateless.then(|| ("resultType".into(), "complete".into())));
    Value::Object(result).into()
}

/// Takes a client's response to a request of ours. One that holds a credential counts as an error.
pub async fn take_response(
    pipeline: &Arc<Pipeline>,
    backend: &dyn McpBackend,
    caller: Arc<Caller>,
    client: &str,
    response: JsonBuf,
) -> Result<(), Refusal> {
    let (id, session) = (
        response.json().string("id").unwrap_or_default().into_owned(),
        Arc::clone(caller.session()),
    );
    let deliver = async |_, screened: JsonBuf| {
        backend.take_response(&session, client, &id, screened.json().get("result"));
        Ok(Value::Null)
    };
    let taken = pipeline.run(caller, backend.options().name, response, deliver).await;
    taken.map(drop).inspect_err(|_| backend.take_response(&session, client, &id, None))
}

/// Takes a message without an id. None is passed on: a server would run a `tools/call` even so.
pub fn take_notification(
    backend: &dyn McpBackend,
    caller: &Caller,
    client: &str,
    message: &Message,
) -> Result<(), Fault> {
    if let Some(id) = message.params().get("requestId").filter(|_| message.method == CANCELLED) {
        backend.cancel(caller.session(), client, &id_in(id));
    }
    if message.method == ROOTS_CHANGED {
        backend.note_roots_changed(caller.session(), client);
    }
    let refusal = Refusal::invalid("A request needs an `id`.");
    let fault = Fault { number: INVALID_REQUEST, id: Value::Null, refusal };
    (backend.options().is_builtin || message.method.starts_with("notifications/"))
        .then_some(())
        .ok_or(fault)
}

//! The Nostr door: a relay's routes, for a program whose key is only its session's credential.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use http::header::{AUTHORIZATION, CONTENT_TYPE, UPGRADE};
use http::{HeaderValue, StatusCode};
use nostr::event::Event;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::proof::{self, UsedProofs};
use super::{conversation, socket};
use crate::domain::{Code, Refusal};
use crate::modules::custody::endpoint::{Visit, is_outside};
use crate::os;
use crate::policy::Limits;
use crate::protocol::parse_strict;
use crate::relay::MAX_ROWS;
use crate::server::AppState;
use crate::server::agent::no_route;
use crate::server::http::{json, read_body, wrong_method};
use crate::vault::BUZZ;

pub const POSTS: [&str; 3] = ["/events", "/query", "/count"];

/// What all its connections share.
pub struct Door {
    used_proofs: UsedProofs,
    pub sockets: Arc<Semaphore>,
}

impl Door {
    pub fn new(limits: &Limits) -> Self {
        Self {
            used_proofs: UsedProofs::default(),
            sockets: Semaphore::new(limits.max_connections.get()).into(),
        }
    }
}

/// Whether a refusal of this request should be in the relay's shape.
pub fn is_for_door(inside: &AppState, request: &Request) -> bool {
    let is_signed = request
        .headers()
        .get(AUTHORIZATION)
        .is_some_and(|value| value.as_bytes().starts_with(b"Nostr "));
    let path = request.uri().path();
    inside.engine.has_stand_ins() && (is_signed || path == "/" || POSTS.contains(&path))
}

pub async fn root(
    State(inside): State<Arc<AppState>>,
    request: Request,
) -> Result<Response, Refusal> {
    if !inside.engine.has_stand_ins() {
        return Err(no_route().await);
    }
    if request.method() != http::Method::GET {
        return Err(wrong_method().await);
    }
    if request.headers().contains_key(UPGRADE) {
        return socket::accept(inside, request);
    }
    let limitation = json!({
        "auth_required": true,
        "restricted_writes": true,
        "max_message_length": inside.limits.max_request.0,
        "max_subscriptions": conversation::MAX_SUBSCRIPTIONS,
        "max_limit": MAX_ROWS,
    });
    let information = json!({
        "name": "Keystile",
        "description": "Not a relay: it carries out what its policy allows, under a key that it keeps.",
        "version": env!("CARGO_PKG_VERSION"),
        "supported_nips": [1, 11, 42, 45, 50, 98],
        "limitation": limitation,
    });
    let mut response = json(StatusCode::OK, &information);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/nostr+json"));
    Ok(response)
}

pub async fn post(
    State(inside): State<Arc<AppState>>,
    request: Request,
) -> Result<Response, Refusal> {
    if !inside.engine.has_stand_ins() {
        return Err(no_route().await);
    }
    if request.method() != http::Method::POST {
        return Err(wrong_method().await);
    }
    // Its own task, so that a client who hangs up cannot stop it between posting and noting the id.
    let abandoned = CancellationToken::new();
    let _on_hang_up = abandoned.clone().drop_guard();
    let crashed = |_| Refusal::new(Code::OutcomeUnknown, "The request crashed.");
    inside.tasks.clone().spawn(serve(inside, request, abandoned)).await.map_err(crashed)?
}

async fn serve(
    inside: Arc<AppState>,
    request: Request,
    abandoned: CancellationToken,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let proof = proof::of_request(&head)?;
    let caller = inside.engine.authenticate_stand_in(&proof.pubkey, os::now())?;
    let _timer = inside.metrics.request_duration.with_label_values(&[BUZZ]).start_timer();
    let visit = Visit::new(&inside.dispatcher, caller, proof.pubkey, abandoned)?;
    let answer = async {
        inside.door.used_proofs.spend(&proof)?;
        let body = read_body(body, &inside.limits).await?;
        proof::check_payload(&proof, &body)?;
        answer(&visit, head.uri.path(), parse(&body, &inside.limits)?).await
    };
    Ok(json(StatusCode::OK, &answer.await.map_err(|refusal| visit.refuse(refusal))?))
}

async fn answer(visit: &Visit<'_>, route: &str, body: Value) -> Result<Value, Refusal> {
    if route == "/events" {
        let published = visit.publish(&event_in(body)?).await?;
        let message = if published.is_repeat { "duplicate:" } else { "" };
        return Ok(json!({ "event_id": published.id, "accepted": true, "message": message }));
    }
    let filters = body.as_array().ok_or_else(|| Refusal::invalid("Send an array of filters."))?;
    let (answer, nothing) = match route {
        "/count" => (visit.count(filters).await, json!({ "count": 0 })),
        _ => (visit.query(filters).await.map(|events| json!(events)), json!([])),
    };
    match answer {
        Err(refusal) if is_outside(&refusal) => {
            visit.refuse(refusal);
            Ok(nothing)
        }
        answer => answer,
    }
}

pub(super) fn parse(bytes: &[u8], limits: &Limits) -> Result<Value, Refusal> {
    let malformed =
        |_| Refusal::invalid("This is not JSON, or it repeats a key, or nests too deep.");
    parse_strict(bytes, limits.max_depth.get()).map(|json| json.to_value()).map_err(malformed)
}

pub(super) fn event_in(value: Value) -> Result<Event, Refusal> {
    serde_json::from_value(value).map_err(|_| Refusal::invalid("This is not a signed Nostr event."))
}

/// A refusal as a relay words it, and the status that Buzz gives its like.
pub(super) fn reason(refusal: &Refusal) -> (StatusCode, String) {
    let (status, prefix) = match refusal.code {
        Code::SessionExpired => {
            return (
                StatusCode::UNAUTHORIZED,
                "auth-required: this key's session has ended [session_expired]".into(),
            );
        }
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "auth-required"),
        Code::Denied | Code::Unsupported => (StatusCode::BAD_REQUEST, "restricted"),
        Code::RelayRejected if !refusal.retryable => (StatusCode::BAD_REQUEST, "restricted"),
        Code::SecretInContent => (StatusCode::BAD_REQUEST, "blocked"),
        Code::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "invalid"),
        Code::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "rate-limited"),
        Code::Overloaded | Code::RelayUnavailable | Code::RelayRejected => {
            (StatusCode::SERVICE_UNAVAILABLE, "error")
        }
        Code::OutcomeUnknown => {
            let message =
                "error: the relay did not confirm the event; send the same one again to find out";
            return (StatusCode::GATEWAY_TIMEOUT, format!("{message} [outcome_unknown]"));
        }
        Code::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "error"),
        _ => (StatusCode::BAD_REQUEST, "invalid"),
    };
    let wait =
        refusal.retry_after.map(|wait| format!("; retry in {}s", wait.as_millis().div_ceil(1_000)));
    (status, format!("{prefix}: {refusal} [{}]{}", refusal.code.as_str(), wait.unwrap_or_default()))
}

pub fn refuse(refusal: &Refusal) -> Response {
    let (status, reason) = reason(refusal);
    json(status, &json!({ "error": reason }))
}

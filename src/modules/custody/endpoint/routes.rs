//! A relay's routes, for a program whose key is only its session's credential.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::any;
use http::header::{AUTHORIZATION, CONTENT_TYPE, UPGRADE};
use http::{HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::conversation::MAX_SUBSCRIPTIONS;
use super::reads::Recent;
use super::reasons::{outside, refuse};
use super::request::{NostrEndpoint, NostrRequest};
use super::{proof, socket};
use crate::domain::{Code, Refusal};
use crate::protocol::budget::Charged;
use crate::relay::MAX_ROWS;
use crate::server::http::{charged_to, in_flight, json, json_text, no_route, wrong_method};
use crate::server::{AppState, ErrorFormat, Route};
use crate::vault::BUZZ;

const PATHS: [&str; 4] = ["/events", "/query", "/count", "/"];

pub fn routes(endpoint: &Arc<NostrEndpoint>) -> Vec<Route> {
    let route = |path| {
        let endpoint = Arc::clone(endpoint);
        (path, any(move |State(state), request| handle(Arc::clone(&endpoint), state, request)))
    };
    PATHS.map(route).into()
}

/// Returns the relay's shape of error for a request that is meant for a relay.
pub fn error_format(state: &AppState, request: &Request) -> Option<ErrorFormat> {
    let proof = request.headers().get(AUTHORIZATION);
    let is_signed = proof.is_some_and(|it| it.as_bytes().starts_with(b"Nostr "));
    let is_ours = is_signed || PATHS.contains(&request.uri().path());
    (is_ours && state.pipeline.has_stand_ins()).then_some(refuse)
}

async fn handle(
    endpoint: Arc<NostrEndpoint>,
    state: Arc<AppState>,
    request: Request,
) -> Result<Response, Refusal> {
    match (request.method(), request.uri().path() == "/") {
        _ if !state.pipeline.has_stand_ins() => Err(no_route()),
        (&Method::GET, true) if request.headers().contains_key(UPGRADE) => {
            socket::accept(endpoint, state, request)
        }
        (&Method::GET, true) => Ok(information(&state)),
        (&Method::POST, false) => {
            // It gets its own task, so that a client who hangs up cannot stop it between posting
            // and noting the id.
            let abandoned = CancellationToken::new();
            let _on_hang_up = abandoned.clone().drop_guard();
            let crashed = |_| Refusal::new(Code::OutcomeUnknown, "The request crashed.");
            let tasks = state.tasks.clone();
            tasks.spawn(post(endpoint, state, request, abandoned)).await.map_err(crashed)?
        }
        _ => Err(wrong_method().await),
    }
}

/// Returns the NIP-11 document.
fn information(state: &AppState) -> Response {
    let limitation = json!({
        "auth_required": true,
        "restricted_writes": true,
        "max_message_length": state.limits.max_request.0,
        "max_subscriptions": MAX_SUBSCRIPTIONS,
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
    response
}

async fn post(
    endpoint: Arc<NostrEndpoint>,
    state: Arc<AppState>,
    request: Request,
    abandoned: CancellationToken,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (proof, route) = (proof::of_request(&head)?, head.uri.path());
    let caller = Arc::new(state.pipeline.authenticate_stand_in(&proof.pubkey)?);
    let _timer = state.time_request(BUZZ);
    let share = state.pipeline.share(caller.session());
    let read = async {
        endpoint.used_proofs.spend(&proof)?;
        let Charged(body, held) = state.read_body(body, &share).await?;
        proof::check_payload(&proof, &body)?;
        Ok(Charged(state.parse(body, &share).await?, held))
    };
    let Charged(input, _held) =
        read.await.map_err(|refusal| state.pipeline.reject(&caller, BUZZ, refusal))?;
    let handle = |request, input| answer(request, route, input);
    let run = endpoint.run(
        &state.pipeline,
        (Arc::clone(&caller), proof.pubkey),
        abandoned,
        input,
        handle,
    );
    let Charged(answer, mut held) = match run.await {
        // Over HTTP, Buzz answers such a filter with no events.
        Err(refusal) if refusal == outside() => {
            let nothing = if route == "/count" { json!({ "count": 0 }) } else { json!([]) };
            return Ok(json(StatusCode::OK, &nothing));
        }
        answer => answer?,
    };
    let text = share.scan(held.size(), move || answer.to_string()).await;
    held.settle(text.len(), &share);
    Ok(charged_to(share, json_text(StatusCode::OK, in_flight(Charged(text, held), &caller))))
}

async fn answer(request: NostrRequest, route: &str, body: Value) -> Result<Value, Refusal> {
    match (route, body) {
        ("/events", event) => request.publish(event).await,
        ("/count", Value::Array(filters)) => request.count(&filters).await,
        (_, Value::Array(filters)) => {
            let filters = request.read_filters(&filters).await?;
            Ok(json!(request.stored(&filters, &Recent::default()).await?))
        }
        _ => Err(Refusal::invalid("Send an array of filters.")),
    }
}

//! The shapes of a response: an error of ours, one JSON answer, or a stream of events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use serde_json::Value;
use tokio::time::timeout;

use crate::protocol::Fault;
use crate::protocol::mcp::EVENT_STREAM;
use crate::server::http::json;

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// `data` replaces our error shape where the protocol prescribes another.
pub(super) fn fault(fault: &Fault, data: Option<Value>) -> Response {
    let mut body = fault.to_response();
    if let Some((ours, prescribed)) = body.pointer_mut("/error/data").zip(data) {
        *ours = prescribed;
    }
    let mut response = json(StatusCode::BAD_REQUEST, &body);
    response.extensions_mut().insert(fault.refusal.clone());
    response
}

/// Each message must be on one line.
pub(super) fn events(messages: impl Stream<Item = String> + Send + 'static) -> Response {
    let comment = || ":\n\n".to_owned();
    let chunks = stream::unfold(Box::pin(messages), move |mut messages| async move {
        let chunk = match timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => format!("event: message\ndata: {}\n\n", message?),
            Err(_) => comment(),
        };
        Some((Ok::<_, Infallible>(chunk), messages))
    });
    let headers = [
        (CONTENT_TYPE, EVENT_STREAM),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

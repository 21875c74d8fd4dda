//! The shapes of a response: an error of ours, one JSON answer, or a stream of events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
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
pub(super) fn events(messages: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let chunks = stream::unfold(Box::pin(messages), async |mut messages| {
        let parts = match timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => vec!["event: message\ndata: ".into(), message?, "\n\n".into()],
            Err(_) => vec![Bytes::from(":\n\n")],
        };
        Some((stream::iter(parts).map(Ok::<_, Infallible>), messages))
    });
    let headers = [
        (CONTENT_TYPE, EVENT_STREAM),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(chunks.flatten())).into_response()
}

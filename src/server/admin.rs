//! The admin listener: no secrets, no writes.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::{AppState, http::wrong_method};
use crate::domain::{Code, Refusal};
use crate::os;

pub fn router(inside: Arc<AppState>) -> Router {
    let no_route = async || {
        Refusal::new(
            Code::NotFound,
            "No such route. The routes are /metrics, /healthz and /readyz.",
        )
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .with_state(inside)
}

async fn metrics(State(inside): State<Arc<AppState>>) -> Result<impl IntoResponse, Refusal> {
    let live = inside.engine.live_sessions(os::now()).len();
    inside.metrics.sessions_active.set(i64::try_from(live).unwrap_or(i64::MAX));
    let text = inside.metrics.render();
    let text =
        text.map_err(|_| Refusal::new(Code::Internal, "The metrics could not be encoded."))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

async fn readiness(State(inside): State<Arc<AppState>>) -> impl IntoResponse {
    match !inside.draining.is_cancelled() && inside.dispatcher.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

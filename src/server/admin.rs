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

pub fn router(state: Arc<AppState>) -> Router {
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
        .with_state(state)
}

async fn metrics(State(state): State<Arc<AppState>>) -> Result<impl IntoResponse, Refusal> {
    let live = state.sessions.live(os::now()).len();
    state.metrics.sessions_active.set(i64::try_from(live).unwrap_or(i64::MAX));
    state.metrics.buffered.set(i64::try_from(state.pipeline.budget.used()).unwrap_or(i64::MAX));
    let text = state.metrics.registry.render();
    let text =
        text.map_err(|_| Refusal::new(Code::Internal, "The metrics could not be encoded."))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

async fn readiness(State(state): State<Arc<AppState>>) -> impl IntoResponse {
    match !state.draining.is_cancelled() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

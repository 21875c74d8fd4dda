//! The admin listener: no secrets, no writes.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::sync::Mutex;

use super::{AppState, http::wrong_method};
use crate::domain::{Code, Refusal};
use crate::os;
use crate::protocol::budget::let_others_run;

/// The latest text of the metrics, and when it was made.
type Scraped = Mutex<Option<(Instant, Bytes)>>;

pub fn router(state: Arc<AppState>) -> Router {
    let latest = Arc::new(Scraped::default());
    let no_route = async || {
        Refusal::new(
            Code::NotFound,
            "No such route. The routes are /metrics, /healthz and /readyz.",
        )
    };
    Router::new()
        .route(
            "/metrics",
            get(async move |State(state): State<Arc<_>>| metrics(&state, &latest).await),
        )
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .with_state(state)
}

/// Scrapes that wait together share one text, so a flood of them costs little. None gets an old one.
async fn metrics(state: &AppState, latest: &Scraped) -> Result<Response, Refusal> {
    let asked = Instant::now();
    let mut latest = latest.lock().await;
    let text = match latest.as_ref().filter(|(made, _)| *made > asked) {
        Some((_, text)) => text.clone(),
        None => {
            let_others_run().await;
            latest.insert((Instant::now(), render(state)?)).1.clone()
        }
    };
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

fn render(state: &AppState) -> Result<Bytes, Refusal> {
    let live = state.sessions.live(os::now()).len();
    state.metrics.sessions_active.set(i64::try_from(live).unwrap_or(i64::MAX));
    state.metrics.buffered.set(i64::try_from(state.pipeline.budget.used()).unwrap_or(i64::MAX));
    let text = state.metrics.registry.render().map(Bytes::from);
    text.map_err(|_| Refusal::new(Code::Internal, "The metrics could not be encoded."))
}

async fn readiness(State(state): State<Arc<AppState>>) -> impl IntoResponse {
    match !state.draining.is_cancelled() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

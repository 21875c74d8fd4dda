//! What every route has at hand, and the first steps of the pipeline for HTTP.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::Response;
use http::StatusCode;
use http::request::Parts;
use prometheus::HistogramTimer;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::fairness::Fairness;
use super::http::{bearer_token, json, read_body};
use super::mcp::McpBackend;
use super::pipeline::{Pipeline, RequestContext};
use crate::domain::Refusal;
use crate::engine::{Caller, Sessions};
use crate::policy::{Limits, TargetSchema};
use crate::protocol::{JsonBuf, parse_strict};
use crate::telemetry::Metrics;

pub struct AppState {
    pub pipeline: Arc<Pipeline>,
    pub metrics: Arc<Metrics>,
    pub limits: Limits,
    /// Cancelled when the sidecar begins to drain.
    pub draining: CancellationToken,
    /// Listeners, background work, and connections that outlive their request.
    pub tasks: TaskTracker,
    pub(super) sessions: Sessions,
    pub(super) schemas: Vec<Arc<TargetSchema>>,
    backends: BTreeMap<String, Arc<dyn McpBackend>>,
    /// For parsing. A backend has its own, for judging.
    pub(super) fairness: Fairness,
}

impl AppState {
    pub fn new(
        pipeline: Pipeline,
        sessions: Sessions,
        (metrics, limits): (Arc<Metrics>, Limits),
        schemas: Vec<Arc<TargetSchema>>,
        backends: impl Iterator<Item = Arc<dyn McpBackend>>,
    ) -> Self {
        let backends = backends.map(|one| (one.options().name.to_owned(), one)).collect();
        let (pipeline, (draining, tasks, fairness)) = (pipeline.into(), Default::default());
        Self { pipeline, metrics, limits, draining, tasks, sessions, schemas, backends, fairness }
    }

    pub fn backend(&self, target: &str) -> Option<&Arc<dyn McpBackend>> {
        self.backends.get(target)
    }

    /// The request's duration is recorded when the timer is dropped.
    pub fn time_request(&self, target: &str) -> HistogramTimer {
        self.metrics.request_duration.with_label_values(&[target]).start_timer()
    }

    pub fn parse(&self, bytes: &[u8]) -> Result<JsonBuf, Refusal> {
        let malformed =
            |_| Refusal::invalid("This is not JSON, or it repeats a key, or nests too deep.");
        parse_strict(bytes, self.limits.max_depth.get()).map_err(malformed)
    }

    /// Reads and parses a request's body. A failure is on record before it is returned.
    pub async fn read_json(
        &self,
        caller: &Caller,
        target: &str,
        body: Body,
    ) -> Result<JsonBuf, Refusal> {
        let parsed = read_body(body, &self.limits).await.and_then(|bytes| self.parse(&bytes));
        parsed.map_err(|refusal| self.pipeline.reject(caller, target, refusal))
    }

    /// Takes a request with a JSON body through the rest of the pipeline.
    pub async fn serve_json<F: Future<Output = Result<Value, Refusal>>>(
        &self,
        caller: Caller,
        target: &str,
        body: Body,
        handle: impl FnOnce(RequestContext, JsonBuf) -> F,
    ) -> Result<Response, Refusal> {
        let _timer = self.time_request(target);
        let input = self.read_json(&caller, target, body).await?;
        Ok(json(StatusCode::OK, &self.pipeline.run(caller, target, input, handle).await?))
    }
}

/// As a handler's argument, it authenticates the request before the body is read.
impl FromRequestParts<Arc<AppState>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<AppState>) -> Result<Self, Refusal> {
        state.pipeline.authenticate(&bearer_token(&parts.headers)?)
    }
}

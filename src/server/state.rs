//! What every route has at hand, and the first steps of the pipeline for HTTP.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::Response;
use http::StatusCode;
use http::request::Parts;
use prometheus::HistogramTimer;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::http::{bearer_token, json, read_body};
use super::mcp::McpBackend;
use super::pipeline::{Pipeline, RequestContext};
use crate::domain::{Refusal, lock};
use crate::engine::{Caller, Sessions};
use crate::policy::{Limits, TargetSchema};
use crate::protocol::budget::{Charged, Share};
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
    /// A reload replaces these two.
    pub(super) schemas: Mutex<Vec<Arc<TargetSchema>>>,
    backends: Mutex<BTreeMap<String, Arc<dyn McpBackend>>>,
}

impl AppState {
    pub fn new(
        pipeline: Pipeline,
        sessions: Sessions,
        (metrics, limits): (Arc<Metrics>, Limits),
    ) -> Self {
        let (pipeline, (draining, tasks, schemas, backends)) =
            (pipeline.into(), Default::default());
        Self { pipeline, metrics, limits, draining, tasks, sessions, schemas, backends }
    }

    pub fn set_targets(
        &self,
        schemas: Vec<Arc<TargetSchema>>,
        backends: impl Iterator<Item = Arc<dyn McpBackend>>,
    ) {
        schemas.iter().for_each(|it| self.metrics.announce_target(&it.name));
        *lock(&self.backends) = backends.map(|one| (one.options().name.to_owned(), one)).collect();
        *lock(&self.schemas) = schemas;
    }

    pub fn backend(&self, target: &str) -> Option<Arc<dyn McpBackend>> {
        lock(&self.backends).get(target).cloned()
    }

    /// The request's duration is recorded when the timer is dropped.
    pub fn time_request(&self, target: &str) -> HistogramTimer {
        self.metrics.request_duration.with_label_values(&[target]).start_timer()
    }

    pub async fn read_body(&self, body: Body, share: &Share) -> Result<Charged<Vec<u8>>, Refusal> {
        read_body(body, self.limits.max_request.0, &self.limits, share).await
    }

    /// Parses what will be read as a tree of values.
    pub async fn parse(
        &self,
        bytes: impl AsRef<[u8]> + Send + 'static,
        share: &Share,
    ) -> Result<JsonBuf, Refusal> {
        let (size, max_depth) = (bytes.as_ref().len(), self.limits.max_depth.get());
        let parse = move || {
            let malformed =
                |_| Refusal::invalid("This is not JSON, or it repeats a key, or nests too deep.");
            let json = parse_strict(bytes.as_ref(), max_depth).map_err(malformed)?;
            json.json().check_tree_size().map(drop).map(|()| json)
        };
        share.scan(size, parse).await
    }

    /// Reads and parses a request's body. A failure is on record before it is returned.
    pub async fn read_json(
        &self,
        caller: &Caller,
        target: &str,
        body: Body,
    ) -> Result<Charged<JsonBuf>, Refusal> {
        let share = self.pipeline.share(caller.session());
        let read = async {
            let Charged(bytes, held) = self.read_body(body, &share).await?;
            Ok(Charged(self.parse(bytes, &share).await?, held))
        };
        read.await.map_err(|refusal| self.pipeline.reject(caller, target, refusal))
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
        let Charged(input, _held) = self.read_json(&caller, target, body).await?;
        Ok(json(StatusCode::OK, &self.pipeline.run(caller, target, input, handle).await?))
    }
}

/// As a handler's argument, it authenticates the request before the body is read.
impl FromRequestParts<Arc<AppState>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<AppState>) -> Result<Self, Refusal> {
        let caller = state.pipeline.authenticate(&bearer_token(&parts.headers)?)?;
        state.pipeline.share(caller.session()).begin_request().await;
        Ok(caller)
    }
}

//! `/v1/activity` and `/v1/hooks/SOURCE`. Both answer at once, whatever the relay is doing.

use std::io;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use axum::routing::post;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use hyper::body::Body as _;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::hooks::{Payload, Source};
use super::report::{Report, parse_channel};
use super::state::{Activity, submit};
use crate::domain::{Code, Refusal};
use crate::engine::Caller;
use crate::policy::Limits;
use crate::server::http::json;
use crate::server::{AppState, Route};
use crate::vault::ACTIVITY;

/// A larger hook payload is parsed on one of a few threads of its own.
const SMALL_PAYLOAD: u64 = 64 << 10;
static PARSER_THREADS: Semaphore = Semaphore::const_new(4);

type Reports = Extension<Option<Arc<Activity>>>;

pub fn routes(activity: Option<Arc<Activity>>) -> Vec<Route> {
    let routes = [("/v1/activity", post(lifecycle)), ("/v1/hooks/{source}", post(hook))];
    routes.map(|(path, handler)| (path, handler.layer(Extension(activity.clone())))).into()
}

async fn lifecycle(
    State(state): State<Arc<AppState>>,
    Extension(activity): Reports,
    caller: Caller,
    body: Body,
) -> Result<Response, Refusal> {
    let _timer = state.time_request(ACTIVITY);
    let body = state.read_json(&caller, ACTIVITY, body).await?.json().to_value();
    let reject = |refusal| state.pipeline.reject(&caller, ACTIVITY, refusal);
    let report = Report::from_lifecycle(&body).map_err(reject)?;
    submit(activity.as_deref(), &state.pipeline, caller.into(), report)?;
    Ok(json(StatusCode::ACCEPTED, &json!({})))
}

/// An agent takes a hook's answer for a decision, so a refusal shows only in the audit trail.
async fn hook(
    State(state): State<Arc<AppState>>,
    Extension(activity): Reports,
    caller: Caller,
    source: Result<Path<String>, PathRejection>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Response, Refusal> {
    let source: Source = source.ok().and_then(|Path(name)| name.parse().ok()).ok_or_else(|| {
        Refusal::new(Code::NotFound, "No such source. The sources are hermes, claude and codex.")
    })?;
    let _timer = state.time_request(ACTIVITY);
    let query = query.unwrap_or_default();
    let read = async {
        let payload = read_payload(body, &state.limits).await;
        let payload = payload.ok_or_else(|| Refusal::invalid("Not a hook payload."))?;
        let mut pairs = url::form_urlencoded::parse(query.as_bytes());
        let channel = pairs.find(|(name, value)| name == "channel" && !value.is_empty());
        Ok(payload.into_reports(source, channel.map(|(_, text)| parse_channel(&text)).transpose()?))
    };
    let reports = read.await.map_err(|refusal| state.pipeline.reject(&caller, ACTIVITY, refusal));
    let caller = Arc::new(caller);
    let submit = |report| submit(activity.as_deref(), &state.pipeline, Arc::clone(&caller), report);
    let reported = reports.and_then(|all| all.into_iter().try_for_each(submit));
    let mut response = json(StatusCode::OK, &json!({}));
    if let Err(refusal) = reported {
        response.extensions_mut().insert(refusal);
    }
    Ok(response)
}

async fn read_payload(body: Body, limits: &Limits) -> Option<Payload> {
    let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL_PAYLOAD);
    let chunks =
        body.into_data_stream().map_err(io::Error::other).take_until(sleep(limits.read_timeout.0));
    if is_small {
        return Payload::read(chunks.try_collect::<Vec<_>>().await.ok()?.concat().as_slice());
    }
    let _slot = PARSER_THREADS.acquire().await;
    let reader = SyncIoBridge::new(StreamReader::new(Box::pin(chunks)));
    tokio::task::spawn_blocking(|| Payload::read(reader)).await.ok()?
}

//! `/v1/activity` and `/v1/hooks/SOURCE`. Both answer at once, whatever the relay is doing.

use std::io::Write;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use axum::routing::post;

use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body as _;
use serde_json::json;
use tokio::time::timeout;

use super::abridge::{Abridged, MAX_ABRIDGED};
use super::hooks::{MAX_PAYLOAD, Payload, Source};
use super::report::{Report, parse_channel};
use super::state::{Activity, submit};
use crate::domain::{Code, Refusal};
use crate::engine::Caller;
use crate::protocol::budget::Share;
use crate::server::http::json;
use crate::server::{AppState, Route};
use crate::vault::ACTIVITY;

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
    let body = state.read_json(&caller, ACTIVITY, body).await?.0.json().to_value();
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
        let share = state.pipeline.share(caller.session());
        let payload =
            timeout(state.limits.read_timeout.0, read_payload(body, &share)).await.ok().flatten();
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

/// Abridging so many bytes takes about a millisecond at worst.
const BURST: usize = 128 << 10;

async fn read_payload(body: Body, share: &Share) -> Option<Payload> {
    let size = body.size_hint().upper().and_then(|size| usize::try_from(size).ok());
    let (mut held, mut abridged) = (share.reservation(), Abridged::default());
    held.admit(size.unwrap_or(MAX_ABRIDGED).min(MAX_ABRIDGED)).await;
    let (mut body, mut since_yield) = (Limited::new(body, MAX_PAYLOAD as usize), 0);
    while let Some(Ok(frame)) = body.frame().await {
        let bytes = frame.into_data().unwrap_or_default();
        since_yield += bytes.len();
        if since_yield > BURST {
            since_yield = 0;
            share.make_way().await;
        }
        abridged.write_all(&bytes).ok()?;
    }
    Payload::parse(&abridged)
}

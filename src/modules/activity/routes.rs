//! `/v1/activity` and `/v1/hooks/SOURCE`. Both answer at once, whatever the relay is doing.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use hyper::body::Body as _;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::domain::{Code, Refusal};
use crate::engine::Caller;
use crate::modules::activity::hooks::{Payload, Source};
use crate::modules::activity::report::{Report, parse_channel};
use crate::os;
use crate::policy::Limits;
use crate::protocol::parse_strict;
use crate::server::AppState;
use crate::server::http::{json, read_body};
use crate::vault::ACTIVITY;

/// A larger hook payload is skimmed on one of a few threads of its own.
const SMALL_PAYLOAD: u64 = 64 << 10;
static SKIMMERS: Semaphore = Semaphore::const_new(4);

pub async fn lifecycle(
    State(inside): State<Arc<AppState>>,
    caller: Caller,
    body: Body,
) -> Result<Response, Refusal> {
    let _timer = inside.metrics.request_duration.with_label_values(&[ACTIVITY]).start_timer();
    let read = async {
        let event =
            parse_strict(&read_body(body, &inside.limits).await?, inside.limits.max_depth.get());
        Report::from_lifecycle(
            &event
                .map_err(|_| Refusal::invalid("Send one JSON object, with no key twice."))?
                .to_value(),
        )
    };
    let report = read.await.map_err(|refusal| refuse(&inside, &caller, refusal))?;
    inside.dispatcher.report(&caller, report)?;
    Ok(json(StatusCode::ACCEPTED, &json!({})))
}

/// An agent takes a hook's answer for a decision, so a refusal shows only in the audit trail.
pub async fn hook(
    State(inside): State<Arc<AppState>>,
    caller: Caller,
    source: Result<Path<String>, PathRejection>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Response, Refusal> {
    let source: Source = source.ok().and_then(|Path(name)| name.parse().ok()).ok_or_else(|| {
        Refusal::new(Code::NotFound, "No such source. The sources are hermes, claude and codex.")
    })?;
    let _timer = inside.metrics.request_duration.with_label_values(&[ACTIVITY]).start_timer();
    let read = async {
        let payload = skim(body, &inside.limits)
            .await
            .ok_or_else(|| Refusal::invalid("Not a hook payload."))?;
        let mut pairs =
            url::form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
        let channel = pairs.find(|(name, value)| name == "channel" && !value.is_empty());
        Ok(payload.into_reports(source, channel.map(|(_, text)| parse_channel(&text)).transpose()?))
    };
    let reports = read.await.map_err(|refusal| refuse(&inside, &caller, refusal));
    let reported = reports
        .and_then(|all| all.into_iter().try_for_each(|one| inside.dispatcher.report(&caller, one)));
    let mut response = json(StatusCode::OK, &json!({}));
    if let Err(refusal) = reported {
        response.extensions_mut().insert(refusal);
    }
    Ok(response)
}

async fn skim(body: Body, limits: &Limits) -> Option<Payload> {
    let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL_PAYLOAD);
    let chunks =
        body.into_data_stream().map_err(io::Error::other).take_until(sleep(limits.read_timeout.0));
    if is_small {
        return Payload::read(chunks.try_collect::<Vec<_>>().await.ok()?.concat().as_slice());
    }
    let _place = SKIMMERS.acquire().await;
    let reader = SyncIoBridge::new(StreamReader::new(Box::pin(chunks)));
    tokio::task::spawn_blocking(|| Payload::read(reader)).await.ok()?
}

fn refuse(inside: &AppState, caller: &Caller, refusal: Refusal) -> Refusal {
    inside.engine.refuse(caller, ACTIVITY, "request", refusal, os::now())
}

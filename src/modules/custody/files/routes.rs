//! `/v1/files`: the two file tools for a shell, with bodies that stream.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::store::TRANSFER_TIMEOUT;
use crate::domain::{Refusal, parse_event_id};
use crate::engine::Caller;
use crate::modules::custody::relay_client::RelayClient;
use crate::modules::custody::state::Custody;
use crate::modules::custody::tools::{GET_ATTACHMENT, UPLOAD_FILE};
use crate::os;
use crate::server::{AppState, Route, http::json};
use crate::vault::BUZZ;

pub const FILES_ROUTE: &str = "/v1/files";
const LEASE_INTERVAL: Duration = Duration::from_millis(200);

pub fn routes(custody: &Arc<Custody>) -> [Route; 2] {
    let [one, other] = [custody, custody].map(Arc::clone);
    let up = async move |State(state): State<Arc<AppState>>, caller, request| {
        upload(&one, &state, caller, request).await
    };
    let down = async move |State(state): State<Arc<AppState>>, caller, uri| {
        download(&other, &state, caller, uri).await
    };
    [(FILES_ROUTE, post(up)), ("/v1/files/{event}/{index}", get(down))]
}

async fn upload(
    custody: &Custody,
    state: &AppState,
    caller: Caller,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, mut body) = request.into_parts();
    let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let name =
        query.find(|(key, _)| key == "name").map(|(_, name)| name.into_owned()).unwrap_or_default();
    let (name, unread) = (&name, &mut body);
    let keep = |context| async move { custody.files.keep(&context, name, unread).await };
    let kept = state.pipeline.admit(caller.into(), (BUZZ, UPLOAD_FILE), name, keep).await;
    // A client that is still sending might otherwise miss the refusal.
    let _ =
        timeout(state.limits.read_timeout.0, body.into_data_stream().all(async |it| it.is_ok()))
            .await;
    Ok(json(StatusCode::OK, &json!({ "attachment": kept? })))
}

async fn download(
    custody: &Custody,
    state: &AppState,
    caller: Caller,
    uri: Uri,
) -> Result<Response, Refusal> {
    let mut segments = uri.path().rsplit('/');
    let named = segments
        .next()
        .and_then(|it| it.parse().ok())
        .zip(segments.next().and_then(parse_event_id));
    let fetch = |context| async move {
        let (index, id) =
            named.ok_or_else(|| Refusal::invalid("Ask for /v1/files/EVENT_ID/INDEX."))?;
        let abandoned = CancellationToken::new();
        let relay = RelayClient::new(custody, &context, GET_ATTACHMENT, &abandoned);
        let (attached, channel) = relay.attached(id, None, index).await?;
        relay.download(&attached, channel).await
    };
    let (file, place, permit) =
        state.pipeline.admit(caller.into(), (BUZZ, GET_ATTACHMENT), uri.path(), fetch).await?;
    let (size, mut left, mut mask) = (file.size, file.size, state.pipeline.mask());
    let mut parts = Box::pin(file.parts().map_ok(move |part| {
        left -= part.len() as u64;
        mask.push(&part, left == 0)
    }));
    // A task holds the file, so that a client which does not read cannot keep it.
    let (sender, mut receiver) = mpsc::channel(1);
    let send = async move {
        let sending = async {
            while let Some(part) = parts.next().await
                && sender.send(part).await.is_ok()
            {}
        };
        let lease = async {
            while permit.check_lease(os::now()).is_ok() {
                sleep(LEASE_INTERVAL).await;
            }
        };
        let _until_the_end = place;
        tokio::select! {
            () = sending => {}
            () = lease => {}
        }
    };
    tokio::spawn(timeout(TRANSFER_TIMEOUT, send));
    let parts = stream::poll_fn(move |context| receiver.poll_recv(context));
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CACHE_CONTROL, "no-store"),
        (CONTENT_LENGTH, &size.to_string()),
    ];
    Ok((headers, Body::from_stream(parts)).into_response())
}

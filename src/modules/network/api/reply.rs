//! Rebuilding an API's response, without any secret.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, SEC_WEBSOCKET_EXTENSIONS};
use http::{HeaderValue, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;

use super::{settings::Api, websocket};
use crate::domain::{Code, Refusal, text::MIN_SECRET_LEN};
use crate::modules::network::{flow::Flow, headers};
use crate::server::{Pipeline, listener::Slot};

/// A cookie can be a credential of its own, and `alt-svc` would lead a client around us.
const DROPPED: [&str; 4] = ["accept-ranges", "set-cookie", "alt-svc", "transfer-encoding"];

/// The client's side of a WebSocket that it has asked for.
pub struct Switch {
    pub client: OnUpgrade,
    pub slot: Option<Slot>,
}

pub fn pass_on(
    mut theirs: http::Response<Incoming>,
    (api, switch): (&Api, Option<Switch>),
    flow: &Arc<Flow>,
    pipeline: &Pipeline,
) -> Result<Response, Refusal> {
    let unreadable = |what| {
        let message = format!(
            "The API answered {what}, which cannot be checked for secrets. It may have acted on the request."
        );
        Refusal::new(Code::UpstreamFailed, message).retryable(false)
    };
    let is_plain = |coding: &HeaderValue| {
        coding.is_empty() || coding.as_bytes().eq_ignore_ascii_case(b"identity")
    };
    let is_readable = theirs.headers().get_all(CONTENT_ENCODING).iter().all(is_plain)
        && headers::is_plainly_framed(theirs.headers());
    if !is_readable && !theirs.body().is_end_stream() {
        return Err(unreadable("in a compressed form"));
    }
    if theirs.status() == StatusCode::PARTIAL_CONTENT {
        return Err(unreadable("with part of a file"));
    }
    if theirs.status() == StatusCode::SWITCHING_PROTOCOLS {
        let is_bare = headers::is_websocket(theirs.headers())
            && !theirs.headers().contains_key(SEC_WEBSOCKET_EXTENSIONS);
        let Switch { client, slot } =
            switch.filter(|_| is_bare).ok_or_else(|| unreadable("in another protocol"))?;
        slot.inspect(Slot::release_as_tunnel);
        let (server, masks) = (hyper::upgrade::on(&mut theirs), [pipeline.mask(), pipeline.mask()]);
        tokio::spawn(websocket::relay((client, server), Arc::clone(flow), masks));
    }
    let (mut head, body) = theirs.into_parts();
    headers::remove_hop_by_hop(&mut head.headers);
    // The server may have written its length twice.
    head.headers.extend(
        body.size_hint().exact().filter(|it| *it > 0).map(|size| (CONTENT_LENGTH, size.into())),
    );
    let mut ours =
        Response::new(flow.download(&head.headers, Body::new(body), Some(pipeline.mask())));
    *ours.status_mut() = head.status;
    let mut mask = pipeline.mask();
    for (name, value) in &head.headers {
        let is_clean = mask.push(name.as_ref(), true) == name.as_str().as_bytes()
            && !repeats_credential(name.as_str(), api);
        if is_clean && !DROPPED.contains(&name.as_str()) {
            let value = HeaderValue::from_bytes(&mask.push(value.as_bytes(), true));
            value.into_iter().for_each(|value| _ = ours.headers_mut().append(name, value));
        }
    }
    Ok(ours)
}

/// A header's name has lost its case, so the mask would not know a secret in it.
fn repeats_credential(name: &str, api: &Api) -> bool {
    let headers = api.headers.get();
    let words = headers.values().filter_map(|it| it.to_str().ok()?.rsplit(' ').next());
    words
        .filter(|it| (MIN_SECRET_LEN..=name.len()).contains(&it.len()))
        .any(|it| name.contains(&it.to_ascii_lowercase()))
}

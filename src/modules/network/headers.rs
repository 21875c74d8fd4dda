//! What any request that we pass on must be like, and which of its headers are only for us.

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::host;
use crate::domain::{HostPort, Refusal};
use crate::server::http::only_header;
use crate::server::listener::TwoLengths;

const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];

/// Refuses a request that two servers could frame in two ways.
pub fn check_framing(request: &Request) -> Result<(), Refusal> {
    let headers = request.headers();
    if request.extensions().get::<TwoLengths>().is_some() || !is_plainly_framed(headers) {
        let message =
            "Give a body's length in one way: Content-Length, or Transfer-Encoding: chunked.";
        return Err(Refusal::invalid(message));
    }
    let has_body = !hyper::body::Body::is_end_stream(request.body());
    match has_body && (is_websocket(headers) || request.method() == Method::CONNECT) {
        true => Err(Refusal::invalid("A request that switches protocols has no body.")),
        false => Ok(()),
    }
}

pub fn is_plainly_framed(headers: &HeaderMap) -> bool {
    let is_chunked = |coding: &str| coding.eq_ignore_ascii_case("chunked");
    !headers.contains_key(TRANSFER_ENCODING)
        || only_header(headers, TRANSFER_ENCODING).is_some_and(is_chunked)
}

/// Checks that `Host`, and the URI if it has one, name the host that was dialled.
pub fn check_host(request: &Request, to: &HostPort, default_port: u16) -> Result<(), Refusal> {
    let is_right = |text: &str| host::parse(text, Some(default_port)).as_ref() == Some(to);
    let in_uri = request.uri().authority().is_none_or(|it| is_right(it.as_str()));
    match in_uri
        && only_header(request.headers(), HOST).is_some_and(is_right)
        && request.method() != Method::CONNECT
    {
        true => check_framing(request),
        false => {
            Err(Refusal::invalid("Send one Host header, which names the host that you connect to."))
        }
    }
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    only_header(headers, UPGRADE).is_some_and(|it| it.eq_ignore_ascii_case("websocket"))
}

/// Removes what concerns only one connection. A WebSocket's upgrade is the only one that stays.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_upgrade = is_websocket(headers);
    let listed = headers.get_all(CONNECTION).iter().filter_map(|it| it.to_str().ok());
    let listed =
        listed.flat_map(|it| it.split(',')).filter_map(|it| it.trim().parse::<HeaderName>().ok());
    let listed: Vec<_> =
        listed.filter(|name| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name)).collect();
    remove_all(headers, listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP));
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Returns all that the head will tell the server, as one text to screen.
pub fn as_text(target: &str, headers: &HeaderMap) -> String {
    let lines = headers
        .iter()
        .map(|(name, value)| format!(" {name} {}", String::from_utf8_lossy(value.as_bytes())));
    let decoded = percent_encoding::percent_decode_str(target).decode_utf8_lossy().into_owned();
    lines.fold(decoded, |all, line| all + &line)
}

/// Reads a bearer token, or the password of `Basic`. With no password, the user stands for it.
pub fn credential(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    let (scheme, value) = only_header(headers, name)?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return Some(value.trim().to_owned());
    }
    let pair = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    Some(if password.is_empty() { user } else { password }.to_owned())
}

/// git shows the body of an error only if it is plain text.
pub fn as_plain_text(refusal: Refusal) -> Response {
    let text = format!("keystile: {refusal}\n");
    let mut response = refusal.into_response().map(|_| text.into());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// Clients of APIs often show only a `message` at the top.
pub fn as_json(refusal: Refusal) -> Response {
    let mut body = refusal.to_json();
    body.as_object_mut()
        .map(|members| members.insert("message".into(), format!("keystile: {refusal}").into()));
    refusal.into_response().map(|_| body.to_string().into())
}

pub fn remove_all(
    headers: &mut HeaderMap,
    names: impl IntoIterator<Item: http::header::AsHeaderName>,
) {
    names.into_iter().for_each(|name| drop(headers.remove(name)));
}

//! What all HTTP routes share: reading a body or a header, and the shape of an error.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::domain::{Code, Refusal, Token};
use crate::engine::Caller;
use crate::policy::Limits;
use crate::protocol::budget::{Charged, SMALL, Share, out_of_memory};

pub fn json(status: StatusCode, body: &Value) -> Response {
    json_text(status, body.to_string())
}

pub fn json_text(status: StatusCode, body: impl Into<Body>) -> Response {
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
    (status, headers, body.into()).into_response()
}

/// Tells the listener whose memory a large answer holds while it is unread.
pub fn charged_to(share: Share, mut response: Response) -> Response {
    if response.body().size_hint().upper().is_none_or(|size| size > SMALL as u64) {
        response.extensions_mut().insert(share);
    }
    response
}

/// Makes the request count toward `max_calls` until this part of its answer has been written.
pub fn in_flight(text: Charged<String>, caller: &Arc<Caller>) -> Bytes {
    Bytes::from_owner(InFlight { text, _caller: Arc::clone(caller) })
}

struct InFlight {
    text: Charged<String>,
    _caller: Arc<Caller>,
}

impl AsRef<[u8]> for InFlight {
    fn as_ref(&self) -> &[u8] {
        self.text.as_ref()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::Unauthenticated | Code::SessionExpired => StatusCode::UNAUTHORIZED,
            Code::Denied | Code::ApprovalRejected => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict | Code::ApprovalPending => StatusCode::CONFLICT,
            Code::Unsupported => StatusCode::METHOD_NOT_ALLOWED,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Code::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Code::UpstreamFailed | Code::PinMismatch | Code::BindingMismatch => {
                StatusCode::BAD_GATEWAY
            }
            Code::UpstreamTimeout => StatusCode::GATEWAY_TIMEOUT,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        let mut response = json(status, &self.to_json());
        let header = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, r#"Bearer realm="keystile""#)),
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(header.map(|(name, v)| (name, HeaderValue::from_static(v))));
        // For the guard, which counts it, and may have to put it in another protocol's shape.
        response.extensions_mut().insert(self);
        response
    }
}

/// Reads a request's body, but no more than a small one until the share has room for all of it.
pub async fn read_body(
    mut body: Body,
    limit: usize,
    limits: &Limits,
    share: &Share,
) -> Result<Charged<Vec<u8>>, Refusal> {
    let too_large = || {
        let message =
            format!("The body is over the limit of {limit} bytes (max_request). Send less.");
        Refusal::new(Code::TooLarge, message)
    };
    let late =
        || Refusal::invalid(format!("The body must arrive whole within {}.", limits.read_timeout));
    let announced =
        body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    let (mut bytes, mut held, mut is_admitted) = (Vec::new(), share.reservation(), false);
    let mut deadline = Instant::now() + limits.read_timeout.0;
    while announced.unwrap_or(0).max(bytes.len()) <= limit {
        if !is_admitted && announced.unwrap_or(bytes.len()) > SMALL {
            timeout_at(deadline, held.admit(announced.unwrap_or(limit)))
                .await
                .map_err(|_| out_of_memory())?;
            (is_admitted, deadline) = (true, Instant::now() + limits.read_timeout.0);
            bytes.reserve_exact(announced.unwrap_or(0));
        }
        match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Ok(None) => {
                held.admit(bytes.len()).await;
                return Ok(Charged(bytes, held));
            }
            Ok(Some(Err(_))) | Err(_) => return Err(late()),
        }
    }
    Err(too_large())
}

pub fn no_route() -> Refusal {
    let message = "No such route. MCP is at /mcp/TARGET, and GET /v1/session lists the targets.";
    Refusal::new(Code::NotFound, message)
}

pub async fn wrong_method() -> Refusal {
    Refusal::new(Code::Unsupported, "This route does not take that method. See the Allow header.")
}

/// Returns the header's value, if it has exactly one.
pub fn only_header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Result<Token, Refusal> {
    let message = "Send your session's token as `Authorization: Bearer kst_…`.";
    only_header(headers, AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .and_then(|(_, token)| Token::parse(token))
        .ok_or_else(|| Refusal::new(Code::Unauthenticated, message))
}

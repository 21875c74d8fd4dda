//! The agent listener, and the guard in front of its routes.

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::{Inside, activity, http::wrong_method, mcp, nostr, session};
use crate::domain::{Code, HostPort, Refusal, Token};
use crate::engine::Caller;
use crate::os;

pub fn router(inside: Arc<Inside>) -> Router {
    let door = nostr::POSTS
        .into_iter()
        .fold(Router::new(), |door, path| door.route(path, any(nostr::post)));
    door.route("/", any(nostr::root))
        .route("/mcp/{target}", any(mcp::handle))
        .route("/v1/activity", post(activity::lifecycle))
        .route("/v1/hooks/{source}", post(activity::hook))
        .route("/v1/session", get(session::describe).delete(session::end))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(from_fn_with_state(Arc::clone(&inside), guard))
        .with_state(inside)
}

pub(super) async fn no_route() -> Refusal {
    let message = "No such route. The routes are /mcp/TARGET, /v1/activity, /v1/hooks/SOURCE and \
        /v1/session, and with a `stand_in_key_file`, /, /events, /query and /count.";
    Refusal::new(Code::NotFound, message)
}

async fn guard(State(inside): State<Arc<Inside>>, request: Request, next: Next) -> Response {
    let is_for_door = nostr::is_for_door(&inside, &request);
    let response = match keep_browsers_out(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let Some(refusal) = response.extensions().get::<Refusal>() else { return response };
    inside.metrics.count_refusal(refusal.code);
    if is_for_door { nostr::refuse(refusal) } else { response }
}

/// A web page can reach loopback, also under a name of its own that it rebinds.
fn keep_browsers_out(request: &Request) -> Result<(), Refusal> {
    let is_loopback = |host| HostPort::from_authority(host).is_some_and(|host| host.is_loopback());
    if request.headers().contains_key(ORIGIN) {
        return Err(Refusal::new(
            Code::Denied,
            "Requests from web pages are refused. Send no Origin.",
        ));
    }
    let in_target = request.uri().authority().map(|authority| authority.as_str());
    if !only(request.headers(), HOST).is_some_and(is_loopback) || !in_target.is_none_or(is_loopback)
    {
        return Err(Refusal::new(Code::Denied, "Host must be localhost or a loopback address."));
    }
    Ok(())
}

/// The header's value, if it has exactly one.
pub(super) fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// As a handler's argument, it authenticates the request before the body is read.
impl FromRequestParts<Arc<Inside>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, inside: &Arc<Inside>) -> Result<Self, Refusal> {
        inside.engine.authenticate(&bearer_token(&parts.headers)?, os::now())
    }
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Result<Token, Refusal> {
    only(headers, AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .and_then(|(_, token)| Token::parse(token))
        .ok_or_else(|| {
            let message = "Send your session's token as `Authorization: Bearer kst_…`.";
            Refusal::new(Code::Unauthenticated, message)
        })
}

//! The agent listener, and the guard in front of its routes.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::listener::Routes;
use super::{AppState, http::wrong_method, mcp, session};
use crate::domain::{Code, HostPort, Refusal, Token};
use crate::engine::Caller;
use crate::modules::activity::routes as activity;
use crate::modules::custody::endpoint::routes as nostr;
use crate::os;

pub fn routes(inside: Arc<AppState>) -> Routes {
    let others = Routes::from(router(Arc::clone(&inside)));
    Routes(Arc::new(move |request| Box::pin(guard(Arc::clone(&inside), others.clone(), request))))
}

/// All but `/mcp/TARGET`, which is in the path of every call and goes without a router's cost.
fn router(inside: Arc<AppState>) -> Router {
    let door = nostr::POSTS
        .into_iter()
        .fold(Router::new(), |door, path| door.route(path, any(nostr::post)));
    door.route("/", any(nostr::root))
        .route("/v1/activity", post(activity::lifecycle))
        .route("/v1/hooks/{source}", post(activity::hook))
        .route("/v1/session", get(session::describe).delete(session::end))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .with_state(inside)
}

pub async fn no_route() -> Refusal {
    let message = "No such route. The routes are /mcp/TARGET, /v1/activity, /v1/hooks/SOURCE and \
        /v1/session, and with a `stand_in_key_file`, /, /events, /query and /count.";
    Refusal::new(Code::NotFound, message)
}

async fn guard(inside: Arc<AppState>, others: Routes, request: Request) -> Response {
    let is_for_door = nostr::is_for_door(&inside, &request);
    let target = request
        .uri()
        .path()
        .strip_prefix("/mcp/")
        .filter(|name| !name.is_empty() && !name.contains('/'));
    let response = match (keep_browsers_out(&request), target.map(str::to_owned)) {
        (Ok(()), Some(target)) => mcp::handle(&inside, target, request).await.into_response(),
        (Ok(()), None) => others.0(request).await,
        (Err(refusal), _) => refusal.into_response(),
    };
    let Some(refusal) = response.extensions().get::<Refusal>() else { return response };
    inside.metrics.count_refusal(refusal.code);
    if is_for_door { nostr::refuse(refusal) } else { response }
}

/// A web page can reach loopback, also under a name of its own that it rebinds.
fn keep_browsers_out(request: &Request) -> Result<(), Refusal> {
    let is_loopback = |host: &str| match host.parse::<SocketAddr>() {
        Ok(address) => address.ip().is_loopback(),
        Err(_) => HostPort::from_authority(host).is_some_and(|host| host.is_loopback()),
    };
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
pub fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// As a handler's argument, it authenticates the request before the body is read.
impl FromRequestParts<Arc<AppState>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        inside: &Arc<AppState>,
    ) -> Result<Self, Refusal> {
        inside.engine.authenticate(&bearer_token(&parts.headers)?, os::now())
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Result<Token, Refusal> {
    only(headers, AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .and_then(|(_, token)| Token::parse(token))
        .ok_or_else(|| {
            let message = "Send your session's token as `Authorization: Bearer kst_…`.";
            Refusal::new(Code::Unauthenticated, message)
        })
}

//! The agent listener, and the guard in front of its routes.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::{HOST, ORIGIN};

use super::http::{no_route, only_header, wrong_method};
use super::listener::Routes;
use super::{AppState, Target, mcp, session};
use crate::domain::{Code, HostPort, Refusal};

pub const SESSION_ROUTE: &str = "/v1/session";

struct Guard {
    state: Arc<AppState>,
    targets: Vec<Arc<dyn Target>>,
    /// All but `/mcp/TARGET`, which is in the path of every call and goes without a router's cost.
    router: Routes,
}

pub fn routes(state: &Arc<AppState>, targets: &[Arc<dyn Target>]) -> Routes {
    let own = Router::new().route(SESSION_ROUTE, get(session::describe).delete(session::end));
    let routes = targets.iter().flat_map(|target| Arc::clone(target).routes());
    let router = routes
        .fold(own, |router, (path, handler)| router.route(path, handler))
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || no_route())
        .with_state(Arc::clone(state));
    let guard = Arc::new(Guard {
        state: Arc::clone(state),
        targets: targets.into(),
        router: router.into(),
    });
    Routes::new(move |request| Arc::clone(&guard).handle(request))
}

impl Guard {
    async fn handle(self: Arc<Self>, request: Request) -> Response {
        let state = &self.state;
        if request.uri().authority().is_some()
            && let Some(proxy) = self.targets.iter().find_map(|it| it.proxy(request.uri()))
        {
            return proxy(Arc::clone(state), request).await;
        }
        let format = self.targets.iter().find_map(|target| target.error_format(state, &request));
        let target = request.uri().path().strip_prefix("/mcp/");
        let target = target.filter(|name| !name.is_empty() && !name.contains('/'));
        let response = match (keep_browsers_out(&request), target) {
            (Ok(()), Some(name)) => {
                mcp::serve(state, state.backend(name).as_ref(), request).await.into_response()
            }
            (Ok(()), None) => self.router.answer(request).await,
            (Err(refusal), _) => refusal.into_response(),
        };
        let Some(refusal) = response.extensions().get::<Refusal>() else { return response };
        state.metrics.count_refusal(refusal.code);
        format.map(|format| format(refusal)).unwrap_or(response)
    }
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
    if !only_header(request.headers(), HOST).is_some_and(is_loopback)
        || !in_target.is_none_or(is_loopback)
    {
        return Err(Refusal::new(Code::Denied, "Host must be localhost or a loopback address."));
    }
    Ok(())
}

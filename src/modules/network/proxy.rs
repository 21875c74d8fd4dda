//! The HTTP proxy at the agent listener: `CONNECT`, and requests whose URI is whole.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, StatusCode};
use hyper_util::rt::TokioIo;

use super::client::Client;
use super::host::{self, HTTP, HTTPS};
use super::session::SessionClient;
use super::{headers, plain, state::Network, tunnel::Tunnel};
use crate::domain::{Code, HostPort, Refusal, Token};
use crate::os::net::Stream;
use crate::server::{AppState, Place, listener::Slot};

/// A request has this extension if it came by a listener that only one launch can reach.
#[derive(Clone)]
pub struct Launched(pub Arc<Token>);

pub async fn serve(network: Arc<Network>, state: Arc<AppState>, request: Request) -> Response {
    let mut response = answer(network, state, request).await.into_response();
    // Only our own refusals are of the token. A 401 from a host passes as it is.
    if response.status() == StatusCode::UNAUTHORIZED
        && response.extensions().get::<Refusal>().is_some()
    {
        *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        response.headers_mut().remove(WWW_AUTHENTICATE);
        response
            .headers_mut()
            .insert(PROXY_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="keystile""#));
    }
    response
}

async fn answer(
    network: Arc<Network>,
    state: Arc<AppState>,
    request: Request,
) -> Result<Response, Refusal> {
    let password = headers::credential(request.headers(), PROXY_AUTHORIZATION)
        .and_then(|it| Token::parse(&it));
    let token = request
        .extensions()
        .get()
        .map(|Launched(token)| Arc::clone(token))
        .or_else(|| password.map(Arc::new));
    let missing =
        "Give your session's token as the proxy's password: http://keystile:kst_…@HOST:PORT.";
    let token = token.ok_or_else(|| Refusal::new(Code::Unauthenticated, missing))?;
    let client = Arc::new(SessionClient { network, state, token });
    // While it waits for a place, it counts as a call.
    let caller = client
        .state
        .pipeline
        .authenticate_with_spare(&client.token, client.state.limits.max_calls.get());
    let caller = caller.inspect_err(|refusal| client.state.metrics.count_refusal(refusal.code))?;
    let (to, is_secure) = destination(&request).map_err(|why| client.reject(None, why))?;
    if client.is_intercepted(&to) && !client.network.first_hosts.contains(&to) {
        let message = "This host is that of an API which a reload added. Until the sidecar restarts, use /api/NAME for it.";
        return Err(client.reject(Some(&to), Refusal::new(Code::Denied, message)));
    }
    let place = client.egress().place(caller.own_session_id().as_str()).await;
    drop(caller);
    let place = place.map_err(|why| client.reject(Some(&to), why))?;
    if request.method() == Method::CONNECT {
        connect(client, to, place, request).await
    } else if client.is_intercepted(&to) {
        Ok(client.serve_api((&to, is_secure), place.into(), request).await)
    } else {
        plain::forward(&*client, (&to, is_secure), place.into(), request).await
    }
}

/// Returns the host, and whether the URI's scheme is https.
fn destination(request: &Request) -> Result<(HostPort, bool), Refusal> {
    headers::check_framing(request)?;
    let (uri, is_connect) = (request.uri(), request.method() == Method::CONNECT);
    match (uri.authority(), uri.scheme_str(), is_connect) {
        (Some(host), None, true) => Ok((host::of_authority(host, None)?, false)),
        (Some(host), Some("http"), false) => Ok((host::of_authority(host, Some(HTTP))?, false)),
        (Some(host), Some("https"), false) => Ok((host::of_authority(host, Some(HTTPS))?, true)),
        _ => {
            Err(Refusal::invalid("Send CONNECT HOST:PORT, or a request for an http or https URL."))
        }
    }
}

async fn connect(
    client: Arc<SessionClient>,
    to: HostPort,
    place: Place,
    request: Request,
) -> Result<Response, Refusal> {
    // On these connections each request is decided by itself.
    let is_http = client.is_intercepted(&to) || to.port == HTTP && client.is_listed(&to);
    let tunnel = if is_http { None } else { Some(Tunnel::open(&*client, to.clone()).await?) };
    request.extensions().get::<Slot>().inspect(|slot| slot.release_as_tunnel());
    client.state.tasks.clone().spawn(async move {
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
        let stream: Stream = Box::new(TokioIo::new(upgraded));
        match tunnel {
            Some(tunnel) => {
                _ = client.state.draining.run_until_cancelled(tunnel.run(&*client, stream)).await
            }
            None if client.is_intercepted(&to) => client.intercept(stream, to, place).await,
            None => client.converse(stream, plain::routes(client.clone(), to, place)).await,
        }
    });
    Ok(StatusCode::OK.into_response())
}

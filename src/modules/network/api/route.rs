//! An API at the agent listener, with no proxy.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue};

use super::exchange::{self, Arrival};
use super::{placeholders::Placeholders, settings::Api};
use crate::domain::{Code, Refusal, Token};
use crate::modules::network::{egress::Egress, headers};
use crate::server::{AppState, http::only_header};

/// Answers at `/api/NAME/PATH`.
pub async fn serve_by_name(
    state: &AppState,
    (apis, egress): (&[Arc<Api>], &Egress),
    placeholders: &Placeholders,
    request: Request,
) -> Result<Response, Refusal> {
    let name = request.uri().path().split('/').nth(2).unwrap_or_default().to_owned();
    let api = apis.iter().find(|api| api.name == name).map(Arc::as_ref);
    serve(
        state,
        (api, egress),
        &format!("/api/{name}"),
        |text| placeholders.find(&name, text),
        request,
    )
    .await
}

/// The API's own path follows `start`.
pub(super) async fn serve(
    state: &AppState,
    (api, egress): (Option<&Api>, &Egress),
    start: &str,
    by_placeholder: impl Fn(&str) -> Option<Arc<Token>>,
    request: Request,
) -> Result<Response, Refusal> {
    let key =
        only_header(request.headers(), HeaderName::from_static("x-api-key")).map(str::to_owned);
    let mut given = headers::credential(request.headers(), AUTHORIZATION).into_iter().chain(key);
    let Some(token) =
        given.find_map(|it| Token::parse(&it).map(Arc::new).or_else(|| by_placeholder(&it)))
    else {
        return Ok(challenge());
    };
    let caller = state.pipeline.authenticate(&token)?;
    state.pipeline.share(caller.session()).begin_request().await;
    let api =
        api.ok_or(Refusal::new(Code::NotFound, "No such API. GET /v1/session lists the targets."))?;
    let place = egress.place(caller.own_session_id().as_str()).await;
    let place = place.map_err(|why| state.pipeline.reject(&caller, &api.name, why))?.into();
    let path = format!(
        "{}{}",
        api.remote.prefix,
        request.uri().path().strip_prefix(start).unwrap_or_default()
    );
    let path = if path.is_empty() { "/".into() } else { path };
    Ok(exchange::serve(api, state, Arrival { caller, path, place }, request).await)
}

/// git sends a password only once it is asked for one in this way.
fn challenge() -> Response {
    let message = "Send your session's token or this API's placeholder: as a bearer token, an x-api-key or a Basic password.";
    let mut response = Refusal::new(Code::Unauthenticated, message).into_response();
    response
        .headers_mut()
        .insert(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="keystile""#));
    response
}

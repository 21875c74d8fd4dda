//! `/mcp/TARGET`: MCP over Streamable HTTP, for our own tools and for servers behind the gateway.

mod builtin;
mod envelope;
mod proxied;
mod reply;

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::Method;
use http::header::ALLOW;

use super::AppState;
use super::agent::bearer_token;
use super::http::wrong_method;
use crate::domain::{Code, Refusal};
use crate::os;
use crate::policy::Ask;

/// Requests beyond `max_calls` that are read far enough to see if they cancel one.
const SPARE_CALLS: usize = 8;

pub(super) async fn handle(
    inside: &Arc<AppState>,
    target: String,
    request: Request,
) -> Result<Response, Refusal> {
    let token = bearer_token(request.headers())?;
    let caller = inside.engine.authenticate_with_spare(&token, SPARE_CALLS, os::now())?;
    let unknown = || {
        let message = "No such target. GET /v1/session lists the ones that this session may use.";
        Refusal::new(Code::NotFound, message)
    };
    if let Some(server) = inside.dispatcher.server(&target) {
        if caller.session().authority().may(&target, Ask::Overview) {
            return proxied::handle(inside, server, caller, request).await;
        }
        let denial = Refusal::new(Code::Denied, "No rule opens this server.");
        inside.engine.refuse(&caller, &target, "request", denial, os::now());
        return Err(unknown());
    }
    inside.engine.check_room(&caller, os::now())?;
    match !inside.dispatcher.all_tools(&target).is_empty() {
        true if request.method() == Method::POST => {
            // Boxed, or its size would be copied with every proxied call.
            Box::pin(builtin::handle(Arc::clone(inside), caller, target, request)).await
        }
        true => Ok(([(ALLOW, "POST")], wrong_method().await).into_response()),
        false => Err(unknown()),
    }
}

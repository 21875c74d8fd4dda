//! The control socket: mint, list and revoke. Whoever reaches it can mint any role.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{delete, post};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::AppState;
use super::http::json;
use crate::domain::{Code, Refusal};
use crate::engine::NewSession;
use crate::os;
use crate::policy::{Roles, Vars};

pub const SESSIONS: &str = "/v1/sessions";

/// A session as an operator asks for it.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SessionRequest {
    pub role: Option<String>,
    pub vars: Vec<(String, String)>,
    pub ttl: Option<String>,
}

impl SessionRequest {
    pub fn check(&self, roles: &Roles) -> Result<NewSession, String> {
        let role = roles.select(self.role.as_deref())?;
        let mut vars = Vars::new();
        self.vars.iter().try_for_each(|(name, value)| role.bind(&mut vars, name, value))?;
        let ttl =
            self.ttl.as_deref().map(str::parse).transpose().map_err(|why| format!("ttl: {why}"))?;
        Ok(NewSession { ttl, ..NewSession::new(Arc::clone(role), vars) })
    }
}

pub fn router(state: Arc<AppState>) -> Router {
    Router::new()
        .route(SESSIONS, post(mint).get(list))
        .route(&format!("{SESSIONS}/{{id}}"), delete(revoke))
        .with_state(state)
}

async fn mint(State(state): State<Arc<AppState>>, body: Body) -> Result<Response, Refusal> {
    let body = state.read_body(body, &state.pipeline.budget.share(SESSIONS)).await?;
    let request: SessionRequest = serde_json::from_slice(&body.0)
        .map_err(|_| Refusal::invalid("the request is not one that this version understands"))?;
    let new = request.check(&state.sessions.roles()).map_err(Refusal::invalid)?;
    let minted = state.sessions.mint(new, os::now())?;
    let session = &minted.session;
    let answer = json!({
        "id": session.id,
        "token": minted.token.expose(),
        "expires_at": session.expires().rfc3339(),
        "unset": session.role().unset(session.vars()).collect::<Vec<_>>(),
    });
    Ok(json(StatusCode::CREATED, &answer))
}

async fn list(State(state): State<Arc<AppState>>) -> Response {
    let sessions = state.sessions.live(os::now()).into_iter().map(|session| {
        json!({
            "id": session.id,
            "name": session.name(),
            "role": session.role().name,
            "vars": session.vars(),
            "expires_at": session.expires().rfc3339(),
        })
    });
    json(StatusCode::OK, &sessions.collect())
}

async fn revoke(
    State(state): State<Arc<AppState>>,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    match id.parse().is_ok_and(|id| state.sessions.revoke(&id, os::now())) {
        true => Ok(json(StatusCode::OK, &json!({ "id": id, "revoked": true }))),
        false => Err(Refusal::new(Code::NotFound, "no live session has that id")),
    }
}

//! `/v1/session`: what may I do, and end me.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use serde_json::{Value, json};

use super::{Inside, http::json};
use crate::engine::{Caller, Channels};
use crate::os;

pub(super) async fn describe(State(inside): State<Arc<Inside>>, caller: Caller) -> Response {
    let mut grants: Vec<Value> = Vec::new();
    for target in inside.dispatcher.targets() {
        for tool in inside.dispatcher.tools(&caller, target) {
            grants.push(match caller.channels(target, tool.name) {
                Channels::Only(listed) => {
                    json!({ "target": target, "tool": tool.name, "channels": listed })
                }
                Channels::AllBut(denied) => {
                    json!({ "target": target, "tool": tool.name, "channels": ["*"], "except": denied })
                }
            });
        }
    }
    let session = caller.session();
    let description = json!({
        "id": session.id,
        "role": session.role.name,
        "vars": session.vars,
        "expires_at": caller.expires().rfc3339(),
        "grants": grants,
    });
    json(StatusCode::OK, &description)
}

pub(super) async fn end(State(inside): State<Arc<Inside>>, caller: Caller) -> StatusCode {
    inside.engine.revoke(&caller.session().id, os::now());
    StatusCode::NO_CONTENT
}

//! `/v1/session`: what may I do, and end me.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::{AppState, http::json};
use crate::engine::{Authority, Caller, Channels};
use crate::os;
use crate::policy::{Ask, Callable, Effect, NO_TOOL};

pub(super) async fn describe(State(inside): State<Arc<AppState>>, caller: Caller) -> Response {
    let mut grants: Vec<Value> = Vec::new();
    for target in inside.dispatcher.targets() {
        grants.extend(server_grants(&caller.session().authority(), target));
        let tools = inside.dispatcher.tools(&caller, target).into_iter().map(|tool| tool.name);
        for tool in tools.chain(caller.can_see(target, NO_TOOL).then_some(NO_TOOL)) {
            let mut grant = Map::from_iter([("target".into(), json!(target))]);
            grant.extend((tool != NO_TOOL).then(|| ("tool".into(), json!(tool))));
            grant.extend(reach(&caller, target, tool).into_iter().map(|(k, v)| (k.to_owned(), v)));
            grants.push(grant.into());
        }
    }
    let session = caller.session();
    let description = json!({
        "id": session.id,
        "role": session.role().name,
        "vars": session.vars(),
        "expires_at": caller.expires().rfc3339(),
        "grants": grants,
    });
    json(StatusCode::OK, &description)
}

/// The slugs or the channels for which one of our own tools is allowed.
fn reach(caller: &Caller, target: &str, tool: &str) -> Vec<(&'static str, Value)> {
    let holder = caller.session().authority();
    let slugs = |effect| {
        let patterns = holder.slugs(target, tool, effect);
        patterns.map(|pattern| &pattern.written).collect::<Vec<_>>()
    };
    match (slugs(Effect::Allow), caller.channels(target, tool)) {
        (allowed, _) if !allowed.is_empty() => {
            vec![("slugs", json!(allowed)), ("except", json!(slugs(Effect::Deny)))]
        }
        (_, Channels::Only(listed)) => vec![("channels", json!(listed))],
        (_, Channels::AllBut(denied)) => {
            vec![("channels", json!(["*"])), ("except", json!(denied))]
        }
    }
}

/// Each entry of each `allow`, as the policy spells it.
fn server_grants(holder: &Authority<'_>, target: &str) -> Vec<Value> {
    let mut grants = Vec::new();
    for rule in holder.grants(target).filter(|_| holder.may(target, Ask::Overview)) {
        let named = |kind: Callable| {
            rule.names(kind).iter().map(move |name| (kind.as_str(), name.written.get_ref()))
        };
        let resources = rule.resources.iter().map(|uri| ("resource", &uri.written));
        let all = named(Callable::Tool).chain(named(Callable::Prompt)).chain(resources);
        grants.extend(all.map(|(kind, written)| json!({ "target": target, kind: written })));
    }
    grants
}

pub(super) async fn end(State(inside): State<Arc<AppState>>, caller: Caller) -> StatusCode {
    inside.engine.revoke(&caller.session().id, os::now());
    StatusCode::NO_CONTENT
}

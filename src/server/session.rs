//! `/v1/session`: what may I do, and end me.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use serde_json::{Value, json};

use super::AppState;
use super::http::json_text;
use crate::domain::lock;
use crate::engine::{Authority, Caller, UuidSet};
use crate::os;
use crate::policy::{Effect, MatchKind, OVERVIEW, Operation, Request, TargetSchema};

/// Describing a rule takes about as long as reading so many bytes through.
const RULE_COST: usize = 512;

pub(super) async fn describe(State(state): State<Arc<AppState>>, caller: Caller) -> Response {
    let (share, role) = (state.pipeline.share(caller.session()), caller.session().role());
    let text = share.scan(role.rules.len() * RULE_COST, move || description(&state, &caller)).await;
    json_text(StatusCode::OK, text)
}

fn description(state: &AppState, caller: &Caller) -> String {
    let (session, mut grants) = (caller.session(), Vec::new());
    let authority = &session.authority();
    let schemas = lock(&state.schemas).clone();
    for target in &schemas {
        match target.operations_selector().is_some() || target.operations.len() == 1 {
            true => grants.extend(
                target
                    .operations
                    .iter()
                    .chain(&target.keyed)
                    .filter_map(|one| grant(authority, target, one)),
            ),
            false => grants.extend(listed_patterns(authority, target)),
        }
    }
    let description = json!({
        "id": session.id,
        "role": session.role().name,
        "vars": session.vars(),
        "expires_at": caller.expires().rfc3339(),
        "grants": grants,
    });
    state.pipeline.redact_json(description.into()).to_string()
}

/// Returns the values for which one operation is allowed, if lists show it.
fn grant(authority: &Authority<'_>, target: &TargetSchema, operation: &Operation) -> Option<Value> {
    let request = target.open_request(operation);
    authority.lists(&request).then_some(())?;
    let mut members = vec![("target", json!(target.name))];
    let is_keyed = target.keyed.is_some_and(|it| it.name == operation.name);
    members.extend(
        target
            .operations_selector()
            .filter(|_| !is_keyed)
            .map(|one| (one.attribute, json!(operation.name))),
    );
    for selector in target.selectors_of(operation) {
        let patterns = |effect| -> Value {
            let rules = authority.role.candidates(&request).filter(|rule| rule.effect == effect);
            let written = rules.flat_map(|rule| match rule.patterns(selector.attribute) {
                [] => vec!["*"],
                listed => listed.iter().map(|(text, _)| text.get_ref().as_str()).collect(),
            });
            written.collect()
        };
        members.extend(match (&selector.kind, authority.allowed_uuids(&request)) {
            (MatchKind::Uuids, UuidSet::Only(listed)) => vec![(selector.key, json!(listed))],
            (MatchKind::Uuids, UuidSet::AllBut(denied)) => {
                vec![(selector.key, json!(["*"])), ("except", json!(denied))]
            }
            (MatchKind::Patterns(_), _) if is_keyed => {
                vec![(selector.key, patterns(Effect::Allow))]
            }
            (MatchKind::Patterns(_), _) => {
                vec![(selector.key, patterns(Effect::Allow)), ("except", patterns(Effect::Deny))]
            }
            (MatchKind::Operations | MatchKind::Arguments, _) => Vec::new(),
        });
    }
    Some(members.into_iter().collect())
}

/// Returns each entry of each `allow`, as the policy spells it.
fn listed_patterns(authority: &Authority<'_>, target: &TargetSchema) -> Vec<Value> {
    let is_open = authority.allows(&Request::new(&target.name, OVERVIEW));
    let rules = authority.role.rules_for(&target.name);
    let mut grants = Vec::new();
    for rule in rules.filter(|rule| is_open && rule.effect == Effect::Allow) {
        for attribute in target.selectors.iter().map(|selector| selector.attribute) {
            let written = rule.patterns(attribute).iter().map(|(text, _)| text.get_ref());
            grants.extend(written.map(|text| json!({ "target": target.name, attribute: text })));
        }
    }
    grants
}

pub(super) async fn end(State(state): State<Arc<AppState>>, caller: Caller) -> StatusCode {
    state.sessions.revoke(caller.own_session_id(), os::now());
    StatusCode::NO_CONTENT
}

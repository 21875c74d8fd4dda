//! The routes by which the terminal lists and answers questions. They can do nothing else.

use axum::Router;
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post};
use http::StatusCode;
use serde_json::json;

use super::http::json_text;
use crate::domain::Refusal;
use crate::engine::{Answer, Approvals, Question};
use crate::os;
use crate::protocol::{JsonBuf, object};

pub const APPROVALS: &str = "/v1/approvals";
/// The name of this way to answer, in `approvals.via` and in the audit trail.
pub const TERMINAL: &str = "cli";

pub fn router(approvals: Approvals) -> Router {
    let add = |router: Router<Approvals>, given: Answer| {
        let route = format!("{APPROVALS}/{{id}}/{}", given.as_str());
        router.route(
            &route,
            post(async move |State(all), Path(id): Path<String>| answer(&all, &id, given)),
        )
    };
    [Answer::Approve, Answer::Reject]
        .into_iter()
        .fold(Router::new().route(APPROVALS, get(list)), add)
        .with_state(approvals)
}

async fn list(State(approvals): State<Approvals>) -> Response {
    let all = JsonBuf::from_iter(approvals.waiting(os::now()).iter().map(|it| describe(it)));
    json_text(StatusCode::OK, all.to_string())
}

fn answer(approvals: &Approvals, id: &str, answer: Answer) -> Result<Response, Refusal> {
    let question =
        approvals.answer(id.parse().map_err(Refusal::invalid)?, answer, TERMINAL, os::now())?;
    Ok(json_text(StatusCode::OK, describe(&question).to_string()))
}

/// The arguments stay text, so their numbers keep their digits, and their escapes stay.
fn describe(Question { id, session, asked, arguments, expires, .. }: &Question) -> JsonBuf {
    let members = [
        ("id", json!(id)),
        ("session", json!(session.id)),
        ("role", json!(session.role().name)),
        ("target", json!(asked.target)),
        ("action", json!(asked.action)),
        ("expires_at", json!(expires.rfc3339())),
    ];
    object(members).with("arguments", arguments.json()).to_json()
}

//! Refusals in a relay's words.

use axum::response::Response;
use http::StatusCode;
use serde_json::json;

use crate::domain::{Code, Refusal};
use crate::server::http::json;

/// Returns the refusal of a filter that names only channels that the session cannot read.
pub fn outside() -> Refusal {
    let message = "not a channel member, or the policy does not allow this session there.";
    Refusal::new(Code::Denied, message)
}

pub fn lacks(tool: &str) -> Refusal {
    let message =
        format!("This needs the tool {tool}, which the policy does not give this session.");
    Refusal::new(Code::Denied, message)
}

/// Returns the status that Buzz would give a refusal, and a relay's wording of it.
pub fn reason(refusal: &Refusal) -> (StatusCode, String) {
    let (status, prefix) = match refusal.code {
        Code::SessionExpired => {
            let reason = "auth-required: this key's session has ended [session_expired]";
            return (StatusCode::UNAUTHORIZED, reason.into());
        }
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "auth-required"),
        // Some clients take `restricted` for final.
        Code::Denied if refusal.retryable => (StatusCode::SERVICE_UNAVAILABLE, "error"),
        Code::Denied | Code::Unsupported => (StatusCode::BAD_REQUEST, "restricted"),
        Code::RelayRejected if !refusal.retryable => (StatusCode::BAD_REQUEST, "restricted"),
        Code::SecretInContent => (StatusCode::BAD_REQUEST, "blocked"),
        Code::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "invalid"),
        Code::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "rate-limited"),
        Code::Overloaded | Code::RelayUnavailable | Code::RelayRejected => {
            (StatusCode::SERVICE_UNAVAILABLE, "error")
        }
        Code::OutcomeUnknown => {
            let message =
                "error: the relay did not confirm the event; send the same one again to find out";
            return (StatusCode::GATEWAY_TIMEOUT, format!("{message} [outcome_unknown]"));
        }
        Code::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "error"),
        _ => (StatusCode::BAD_REQUEST, "invalid"),
    };
    let wait =
        refusal.retry_after.map(|wait| format!("; retry in {}s", wait.as_millis().div_ceil(1_000)));
    (status, format!("{prefix}: {refusal} [{}]{}", refusal.code.as_str(), wait.unwrap_or_default()))
}

pub fn refuse(refusal: &Refusal) -> Response {
    let (status, reason) = reason(refusal);
    json(status, &json!({ "error": reason }))
}

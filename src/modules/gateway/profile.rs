//! A profile: what is known of one kind of server, which no rule can loosen.

use std::sync::Arc;

use super::upstream::{Description, Listing, Transport};
use crate::domain::{Code, Period, Refusal};
use crate::policy::{Ceiling, Vars};
use crate::protocol::{Json, JsonBuf, Members, parse_strict};

/// A server with a profile is trusted with less. Its notifications are dropped, its errors are
/// restated, none of its text or paths is logged, and its first failure or timeout is final.
pub trait Profile: Ceiling {
    /// Returns the tools that lists show, whether or not they may be called.
    fn listed_tools(&self) -> &[&str];

    fn carries(&self, method: &str) -> bool;

    /// Checks that a session with these variables may use the server at all.
    fn admit(&self, vars: &Vars) -> Result<(), Refusal>;

    /// Checks what the server says that it is, and gives what clients are told.
    fn present(&self, actual: &Description) -> Result<Description, Refusal>;

    /// Such reads take turns, so that only one is in memory.
    fn is_large(&self, uri: &str) -> bool;

    /// A read passes whole or not at all.
    fn vet_read(&self, uri: &str, result: &Members<'_>) -> Result<(), Refusal>;

    /// These two give the result that the client gets.
    fn vet_call(&self, result: &Members<'_>) -> Result<JsonBuf, Refusal>;
    fn vet_list(&self, listing: Listing, shown: &Members<'_>) -> Result<JsonBuf, Refusal>;
}

pub struct Preset {
    pub profile: Arc<dyn Profile>,
    /// It is set if the server is behind another Keystile.
    pub link: Option<Arc<dyn Transport>>,
    /// The keys of the server's table that it was made from.
    pub keys: &'static [&'static str],
    pub environment: Vec<(String, String)>,
    pub timeout: Period,
    pub max_response: usize,
    pub max_uri: usize,
}

/// What we say for each code with which a guest may refuse.
const RESTATED: [(Code, &str); 9] = [
    (Code::Denied, "The guest's policy does not allow this."),
    (Code::RateLimited, "The guest's rate is used up. Try again later."),
    (Code::Overloaded, "The guest is busy. Try again later."),
    (Code::TooLarge, "The request or its answer is over one of the guest's limits."),
    (Code::SessionExpired, "The guest's session has expired. Start a new run."),
    (Code::UpstreamTimeout, "The server in the guest did not answer in time."),
    (
        Code::UpstreamFailed,
        "The server in the guest failed, or its answer was withheld. The guest's log says why.",
    ),
    (Code::PinMismatch, "The server in the guest differs from its pin."),
    (Code::BindingMismatch, "The server in the guest is not the one in the binding."),
];

/// Returns the same code in our own words, if the error has our shape, as the guest's do.
pub fn restate(error: Json<'_>) -> Option<Refusal> {
    let error =
        (error.text().len() < 4096).then(|| parse_strict(error.text().as_bytes(), 8).ok())??;
    let shape = error.json().get("data")?.get("error")?;
    let given = shape.get("code")?.as_str()?;
    let (code, message) = RESTATED.into_iter().find(|(code, _)| code.as_str() == given)?;
    let retryable = matches!(code, Code::RateLimited | Code::Overloaded);
    let wait = shape.get("retry_after_ms").and_then(|wait| wait.text().parse().ok());
    let retry_after = wait.filter(|_| retryable).map(std::time::Duration::from_millis);
    let is_final =
        code == Code::SessionExpired || shape.get("final").and_then(Json::as_bool) == Some(true);
    Some(Refusal {
        code,
        message: message.into(),
        retryable,
        retry_after,
        is_final,
        approval: None,
    })
}

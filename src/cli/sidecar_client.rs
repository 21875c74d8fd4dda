//! The agent's side of the agent listener, as its environment describes it.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, Request};
use serde_json::Value;
use tokio::time::timeout;

use super::Failure;
use crate::domain::{Address, Code, Refusal, Token};
use crate::egress::http::exchange;
use crate::os::{files, net};

pub const URL_VARIABLE: &str = "KEYSTILE_URL";
pub const TOKEN_VARIABLE: &str = "KEYSTILE_TOKEN";
pub const TOKEN_FILE_VARIABLE: &str = "KEYSTILE_TOKEN_FILE";

/// The sidecar has deadlines of its own. This one is for a sidecar that hangs.
const LONGEST_CALL: Duration = Duration::from_secs(10 * 60);
const LARGEST_ANSWER: usize = 16 << 20;

enum Credential {
    Fixed(String),
    /// Read for each request, since the sidecar replaces the token in it.
    File(PathBuf),
}

pub struct SidecarClient {
    address: Address,
    credential: Credential,
}

impl SidecarClient {
    pub fn from_environment() -> Result<Self, Failure> {
        let filled = |name| env::var_os(name).filter(|value| !value.is_empty());
        let address = filled(URL_VARIABLE).and_then(|url| Address::from_url(url.to_str()?));
        let address = address.ok_or_else(|| {
            Failure::Usage(format!(
                "set {URL_VARIABLE} to the sidecar's agent listener, with no path: a loopback \
                address such as http://127.0.0.1:7450, or unix:PATH"
            ))
        })?;
        let credential = match (filled(TOKEN_VARIABLE), filled(TOKEN_FILE_VARIABLE)) {
            (Some(token), None) => Credential::Fixed(token.to_string_lossy().into()),
            (None, Some(path)) => Credential::File(path.into()),
            _ => {
                let message = format!("set one of {TOKEN_VARIABLE} and {TOKEN_FILE_VARIABLE}");
                return Err(Failure::Usage(message));
            }
        };
        Ok(Self { address, credential })
    }

    fn token(&self) -> Result<Token, Refusal> {
        let unusable =
            |why| Refusal::new(Code::Unauthenticated, format!("{why}. Tell your operator."));
        let (variable, token) = match &self.credential {
            Credential::Fixed(text) => (TOKEN_VARIABLE, Token::parse(text)),
            Credential::File(path) => match files::read_text(path, 1024) {
                Ok(text) => (TOKEN_FILE_VARIABLE, Token::parse(&text)),
                // The sidecar may be starting, and about to write it.
                Err(error) => {
                    let why = format!("Cannot read {TOKEN_FILE_VARIABLE}: {error}");
                    return Err(unusable(why).retryable(true));
                }
            },
        };
        token.ok_or_else(|| unusable(format!("{variable} does not give a token (kst_…)")))
    }

    /// Posts JSON. The answer is its body, whatever the status; `Null` if that is empty.
    pub async fn post(
        &self,
        route: &str,
        headers: HeaderMap,
        body: &Value,
    ) -> Result<Value, Refusal> {
        let mut request = Request::post(route)
            .header(HOST, "localhost")
            .header(AUTHORIZATION, format!("Bearer {}", self.token()?.expose()))
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, text/event-stream")
            .body(Bytes::from(body.to_string()))
            .map_err(|_| Refusal::invalid("The request cannot be sent over HTTP."))?;
        request.headers_mut().extend(headers);
        let stream = net::connect(&self.address).await.map_err(|error| {
            let message = format!("Cannot reach the sidecar, so nothing was sent: {error}.");
            Refusal::new(Code::UpstreamFailed, message)
        })?;
        let unanswered = || {
            let message = "The sidecar gave no answer that can be read. The call may have been \
                carried out, so repeating it could do it twice.";
            Refusal::new(Code::OutcomeUnknown, message)
        };
        let response = timeout(LONGEST_CALL, exchange(stream, request, LARGEST_ANSWER)).await;
        let response = response.ok().and_then(Result::ok).ok_or_else(unanswered)?;
        match response.status().is_success() && response.body().is_empty() {
            true => Ok(Value::Null),
            false => serde_json::from_slice(response.body()).map_err(|_| unanswered()),
        }
    }
}

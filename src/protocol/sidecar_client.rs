//! The agent's side of the agent listener, as its environment describes it.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request};
use hyper::body::Incoming;
use serde_json::Value;

use crate::domain::{
    Address, Code, Refusal, TOKEN_FILE_VARIABLE, TOKEN_VARIABLE, Token, URL_VARIABLE,
};
use crate::os::console::Failure;
use crate::os::files;
use crate::os::net::Stream;
use crate::protocol::http::{Client, Connector, Messages, SendError};

/// The most that a `max_response` can be, and room for what the sidecar adds.
const MAX_RESPONSE: usize = (1 << 30) + (1 << 20);

enum Credential {
    Fixed(String),
    /// Read for each request, since the sidecar replaces the token in it.
    File(PathBuf),
}

pub struct SidecarClient {
    /// Not pooled: the sidecar may close an idle connection at any moment.
    http: Client,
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
        Ok(Self { http: Client::new(Connector::Listener(address)), credential })
    }

    /// Returns a client of a sidecar in this process. Each call of `open` makes one connection.
    pub fn in_process(open: impl Fn() -> Stream + Send + Sync + 'static, token: &Token) -> Self {
        let http = Client::new(Connector::InProcess(Arc::new(open)));
        Self { http, credential: Credential::Fixed(token.expose().into()) }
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

    pub(super) async fn send(
        &self,
        method: Method,
        route: &str,
        headers: HeaderMap,
        body: String,
    ) -> Result<Response, Refusal> {
        let json = HeaderValue::from_static("application/json");
        let usual = [
            (CONTENT_TYPE, json),
            (ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
        ];
        let mut all = HeaderMap::from_iter(usual);
        all.extend(headers);
        let response = self.exchange(method, route, all, body.into()).await?;
        let head = response.headers().clone();
        Ok(Response { head, messages: Messages::of(response, MAX_RESPONSE) })
    }

    /// Sends bytes of any kind. Both bodies stream.
    pub async fn stream(
        &self,
        method: Method,
        route: &str,
        body: Body,
    ) -> Result<http::Response<Incoming>, Refusal> {
        self.exchange(method, route, HeaderMap::new(), body).await
    }

    async fn exchange(
        &self,
        method: Method,
        route: &str,
        headers: HeaderMap,
        body: Body,
    ) -> Result<http::Response<Incoming>, Refusal> {
        let mut request = Request::builder()
            .method(method)
            .uri(route)
            .header(AUTHORIZATION, format!("Bearer {}", self.token()?.expose()))
            .body(body)
            .map_err(|_| Refusal::invalid("The request cannot be sent over HTTP."))?;
        request.headers_mut().extend(headers);
        self.http.send(request).await.map_err(|error| match error {
            SendError::NotSent(cause) => {
                let message = format!("Cannot reach the sidecar, so nothing was sent: {cause}.");
                Refusal::new(Code::UpstreamFailed, message)
            }
            SendError::Broken(_) => unanswered(),
        })
    }

    /// Posts JSON. Returns the response's body, whatever the status.
    pub async fn post(&self, route: &str, body: &Value) -> Result<Value, Refusal> {
        let mut response =
            self.send(Method::POST, route, HeaderMap::new(), body.to_string()).await?;
        serde_json::from_str(&response.next().await?.unwrap_or_default()).map_err(|_| unanswered())
    }
}

/// The sidecar's response. Dropping it hangs up.
pub(super) struct Response {
    pub head: HeaderMap,
    messages: Messages,
}

impl Response {
    pub fn is_stream(&self) -> bool {
        matches!(self.messages, Messages::Stream(_))
    }

    pub async fn next(&mut self) -> Result<Option<String>, Refusal> {
        let bytes = self.messages.next().await.map_err(|_| unanswered())?;
        bytes.map(String::from_utf8).transpose().map_err(|_| unanswered())
    }
}

pub(super) fn unanswered() -> Refusal {
    let message = "The sidecar gave no answer that can be read. The call may have been carried \
        out, so repeating it could do it twice.";
    Refusal::new(Code::OutcomeUnknown, message)
}

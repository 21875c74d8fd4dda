//! The HTTP requests of one session with a remote server: their headers, credentials and redirects.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;

use crate::domain::{Refusal, ServerUrl, lock};
use crate::modules::gateway::{Remote, WireMessage, failed};
use crate::protocol::budget::Share;
use crate::protocol::http::{Client, SendError};
use crate::protocol::mcp::{EVENT_STREAM, SESSION_HEADER};

const MAX_REDIRECTS: usize = 5;
const JSON_OR_EVENTS: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

type Outcome = Result<Response<Incoming>, Refusal>;

pub struct Session {
    remote: Arc<Remote>,
    client: Client,
    pub share: Share,
    /// The session id and the version, once the handshake has settled them.
    headers: Mutex<HeaderMap>,
}

/// It lends its text to each request that carries it.
#[derive(Clone)]
struct Posted(Arc<WireMessage>);

impl AsRef<[u8]> for Posted {
    fn as_ref(&self) -> &[u8] {
        self.0.text.as_bytes()
    }
}

impl Session {
    pub fn new(remote: Arc<Remote>, share: Share) -> Self {
        Self {
            client: Client::pooled(remote.connector.clone()),
            remote,
            share,
            headers: Mutex::default(),
        }
    }

    pub fn has_id(&self) -> bool {
        lock(&self.headers).contains_key(SESSION_HEADER)
    }

    pub fn keep_headers(&self, more: HeaderMap) {
        lock(&self.headers).extend(more);
    }

    pub async fn post(&self, message: WireMessage) -> Outcome {
        let (mut headers, is_initialize) =
            (message.headers.clone(), message.method == "initialize");
        let json = HeaderValue::from_static("application/json");
        headers.extend([
            (ACCEPT, JSON_OR_EVENTS),
            (CONTENT_TYPE, json),
            (CONTENT_LENGTH, message.text.len().into()),
        ]);
        let response = self.send(Method::POST, headers, Some(Posted(message.into()))).await?;
        let id = response
            .headers()
            .get(SESSION_HEADER)
            .filter(|_| is_initialize && response.status().is_success());
        if let Some(mut id) = id.cloned() {
            id.set_sensitive(true);
            lock(&self.headers).insert(SESSION_HEADER, id);
        }
        Ok(response)
    }

    pub async fn open_stream(&self, after: Option<HeaderValue>) -> Outcome {
        let headers = [(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]
            .into_iter()
            .chain(after.map(|id| (LAST_EVENT_ID, id)));
        self.send(Method::GET, headers.collect(), None).await
    }

    pub async fn end(&self) {
        if self.has_id() {
            let _ = self
                .send(Method::DELETE, HeaderMap::from_iter([(ACCEPT, JSON_OR_EVENTS)]), None)
                .await;
        }
    }

    /// It sends a request again only after a status which says that the server has not acted on it.
    async fn send(&self, method: Method, own: HeaderMap, message: Option<Posted>) -> Outcome {
        let (mut url, mut credentials) = (self.remote.url.clone(), self.credentials(None).await?);
        let (mut redirects, mut is_renewed) = (0, false);
        loop {
            let session = lock(&self.headers).clone();
            let mut headers = credentials.clone();
            [session, own.clone()].into_iter().for_each(|more| headers.extend(more));
            let response = self.send_once((method.clone(), &url), headers, message.clone()).await?;
            let location =
                || url.join_within_origin(response.headers().get(LOCATION)?.to_str().ok()?);
            match response.status().as_u16() {
                401 if !is_renewed => {
                    let renewed = self.credentials(Some(&credentials)).await?;
                    if renewed == credentials {
                        return Ok(response);
                    }
                    (credentials, is_renewed) = (renewed, true);
                }
                301 | 307 | 308
                    if redirects < MAX_REDIRECTS
                        && let Some(next) = location() =>
                {
                    (url, redirects) = (next, redirects + 1)
                }
                _ => return Ok(response),
            }
        }
    }

    /// `refused` are those to which the server has just said 401.
    async fn credentials(&self, refused: Option<&HeaderMap>) -> Result<HeaderMap, Refusal> {
        if refused.is_some() {
            self.remote.headers.read_again().await;
        }
        let mut all = self.remote.headers.get();
        if let Some(login) = &self.remote.login {
            let bearer =
                login.bearer(refused.and_then(|it| it.get(AUTHORIZATION)).cloned()).await?;
            all.extend(bearer.map(|value| (AUTHORIZATION, value)));
        }
        Ok(all)
    }

    async fn send_once(
        &self,
        (method, url): (Method, &ServerUrl),
        headers: HeaderMap,
        message: Option<Posted>,
    ) -> Outcome {
        let body = message.clone().map_or_else(Body::empty, |it| Bytes::from_owner(it).into());
        let request = Request::builder()
            .method(method)
            .uri(url.path_and_query())
            .header(HOST, url.authority());
        let mut request = request.body(body).map_err(|_| failed("Its URL cannot be used."))?;
        request.headers_mut().extend(headers);
        let check_lease = || async {
            let Some(Posted(message)) = &message else { return Ok(()) };
            message.check_lease(&self.share).await
        };
        self.client.send_checked(request, check_lease).await?.map_err(|error| match error {
            SendError::NotSent(cause) => {
                failed(format!("Cannot reach the server, so nothing was sent: {cause}."))
                    .retryable(true)
            }
            SendError::Broken(_) => broken(),
        })
    }

    /// The body is not passed on: it is not MCP, and may quote the credential.
    pub fn refusal_for(&self, status: StatusCode) -> Refusal {
        let Remote { name, login, headers, .. } = &*self.remote;
        let advice = match status.as_u16() {
            300..400 => {
                "Only 301, 307 and 308 are followed, and only within the same scheme, host and port. Its `url` must be the final one."
            }
            401 if login.is_some() => {
                &format!("It needs a login. Ask your operator to run `keystile login {name}`.")
            }
            401 if headers.get().is_empty() => &format!(
                "It needs a credential. Ask your operator to give it a `bearer`, or to set `oauth = true` and run `keystile login {name}`."
            ),
            401 => "Its `bearer` or `headers` need renewing.",
            403 if login.is_some() => &format!(
                "A firewall may have refused it, or the login may lack a scope. For that, ask your operator to list `oauth.scopes` and run `keystile login {name}`."
            ),
            403 | 407 => {
                "A firewall may have refused it, or its credential may lack the right to do this."
            }
            429 | 503 => "Try again later.",
            400 if self.has_id() => "The request may have been carried out.",
            400..500 => "Its `url` must be a Streamable HTTP endpoint.",
            _ => "The request may have been carried out.",
        };
        failed(format!("The server answered HTTP {}. {advice}", status.as_u16()))
            .retryable(matches!(status.as_u16(), 429 | 503))
    }
}

pub fn broken() -> Refusal {
    failed("The server's response ended without an answer. The request may have been carried out.")
}

//! An MCP server at a URL, over Streamable HTTP in either era.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::domain::{Code, Refusal, lock};
use crate::modules::gateway::settings::{Remote, Settings};
use crate::modules::gateway::upstream::{Ends, Incoming, Outbound, Transport, WireMessage};
use crate::protocol::http::{Client, Connector, Messages, SendError};
use crate::protocol::mcp::{CANCELLED, EVENT_STREAM, INITIALIZED, ProtocolVersion, SESSION_HEADER};
use crate::protocol::salvage_id;

/// For a stream to end after its answer, so that its connection can be used again.
const LINGER: Duration = Duration::from_millis(50);
const FOR_A_NOTIFICATION: Duration = Duration::from_secs(10);
const FOR_A_FAREWELL: Duration = Duration::from_millis(800);
/// A server that floods us with requests gets no more answers at once than this.
const MAX_UNAWAITED: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct RemoteServer {
    pub settings: Arc<Settings>,
    pub remote: Arc<Remote>,
}

impl Transport for RemoteServer {
    fn carry(&self, Ends { outgoing, incoming, .. }: Ends) -> BoxFuture<'static, ()> {
        let (server, tls) = (self.remote.url.host_port(), self.remote.url.is_secure());
        let client = Client::pooled(Connector::Remote { server, tls, connect_to: None });
        let link =
            Link { server: self.clone(), incoming, client, session_headers: Mutex::default() };
        async move {
            tokio::select! {
                () = link.incoming.closed() => {}
                () = link.dispatch(outgoing) => {}
            }
            if lock(&link.session_headers).contains_key(SESSION_HEADER) {
                let _ = timeout(
                    FOR_A_FAREWELL,
                    link.send(Method::DELETE, HeaderMap::new(), String::new()),
                )
                .await;
            }
        }
        .boxed()
    }
}

struct Link {
    server: RemoteServer,
    incoming: mpsc::Sender<Incoming>,
    client: Client,
    /// The session id and the version, once the handshake has settled them.
    session_headers: Mutex<HeaderMap>,
}

impl Link {
    async fn dispatch(&self, mut outgoing: Outbound) {
        let (mut requests, mut unawaited) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            let mut message = tokio::select! {
                Some(()) = requests.next() => continue,
                Some(()) = unawaited.next() => continue,
                Some(message) = outgoing.next() => message,
                else => return,
            };
            if let Some((id, over)) = message.awaited.take() {
                requests.push(async move {
                    let abandoned = async {
                        over.cancelled().await;
                        sleep(LINGER).await;
                    };
                    tokio::select! {
                        () = abandoned => {}
                        () = self.request(id, message), if !over.is_cancelled() => {}
                    }
                });
            } else if message.method == INITIALIZED {
                lock(&self.session_headers).extend(message.headers.clone());
                // No request may overtake it.
                self.notify(message).await;
                unawaited.push(self.listen().boxed());
            } else if message.method == CANCELLED && message.protocol == ProtocolVersion::Stateless
            {
                // Closing the request's stream has said so.
            } else if unawaited.len() < MAX_UNAWAITED {
                unawaited.push(self.notify(message).boxed());
            }
        }
    }

    async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: String,
    ) -> Result<Response<hyper::body::Incoming>, Refusal> {
        let Remote { url, headers: configured } = &*self.server.remote;
        let accept = if method == Method::GET {
            EVENT_STREAM
        } else {
            "application/json, text/event-stream"
        };
        let request = Request::builder().method(method).uri(url.path_and_query());
        let request = request.header(HOST, url.authority()).header(ACCEPT, accept);
        let request = if body.is_empty() {
            request
        } else {
            request.header(CONTENT_TYPE, "application/json")
        };
        let mut request = request.body(body).map_err(|_| failed("Its URL cannot be used."))?;
        for more in [configured.clone(), lock(&self.session_headers).clone(), headers] {
            request.headers_mut().extend(more);
        }
        self.client.send(request).await.map_err(|error| match error {
            SendError::NotSent(cause) => {
                failed(format!("Cannot reach the server, so nothing was sent: {cause}."))
                    .retryable(true)
            }
            SendError::Broken(_) => broken(),
        })
    }

    async fn notify(&self, message: WireMessage) {
        let sent = self.send(Method::POST, message.headers, message.text);
        let _ = timeout(FOR_A_NOTIFICATION, sent).await;
    }

    async fn request(&self, id: u64, message: WireMessage) {
        let last =
            self.try_request(id, message).await.unwrap_or_else(|why| Incoming::Over(id, why));
        let _ = self.incoming.send(last).await;
    }

    /// Passes on the response's messages, and gives what is to follow them.
    async fn try_request(&self, id: u64, message: WireMessage) -> Result<Incoming, Refusal> {
        let had_session = lock(&self.session_headers).contains_key(SESSION_HEADER);
        let response = self.send(Method::POST, message.headers, message.text).await?;
        let status = response.status();
        if status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 407) {
            return Err(refused_with(status));
        }
        if let Some(session) =
            response.headers().get(SESSION_HEADER).filter(|_| message.method == "initialize")
        {
            let mut session: HeaderValue = session.clone();
            session.set_sensitive(true);
            lock(&self.session_headers).insert(SESSION_HEADER, session);
        }
        let mut messages = Messages::of(response, self.server.settings.max_response);
        let mut is_forgotten = status == StatusCode::NOT_FOUND;
        loop {
            match messages.next().await {
                Ok(Some(bytes)) => {
                    // The reference servers say 400 where the specification has 404.
                    is_forgotten |= status == StatusCode::BAD_REQUEST
                        && memchr::memmem::find(&bytes.to_ascii_lowercase(), b"session id")
                            .is_some();
                    if status.is_success()
                        || !(had_session && is_forgotten) && salvage_id(&bytes) == id
                    {
                        let _ =
                            self.incoming.send(Incoming::Message { bytes, during: Some(id) }).await;
                    }
                }
                Ok(None) => break,
                Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                    return Ok(Incoming::Overflowed(id));
                }
                Err(_) => return Err(broken()),
            }
        }
        match status {
            _ if had_session && is_forgotten => {
                let forgotten =
                    failed("The server had forgotten our session, so it did nothing. Try again.");
                let _ = self.incoming.send(Incoming::Over(id, forgotten.retryable(true))).await;
                Ok(Incoming::Lost(Code::UpstreamFailed, "it has forgotten our session".into()))
            }
            _ if status.is_success() => Err(broken()),
            _ => Err(refused_with(status)),
        }
    }

    /// The handshake era's stream for what belongs to no request, if the server has one.
    async fn listen(&self) {
        let (mut pause, mut is_first) = (Duration::from_secs(1), true);
        loop {
            let began = Instant::now();
            match self.send(Method::GET, HeaderMap::new(), String::new()).await {
                Ok(response) if response.status().is_success() => {
                    if !is_first {
                        let _ = self.incoming.send(Incoming::Reopened).await;
                    }
                    let mut messages = Messages::of(response, self.server.settings.max_response);
                    while let Ok(Some(bytes)) = messages.next().await {
                        let _ = self.incoming.send(Incoming::Message { bytes, during: None }).await;
                    }
                }
                Ok(response)
                    if !response.status().is_server_error()
                        && response.status() != StatusCode::CONFLICT =>
                {
                    return;
                }
                _ => {}
            }
            pause = if began.elapsed() > LONGEST_PAUSE {
                Duration::from_secs(1)
            } else {
                LONGEST_PAUSE.min(pause * 2)
            };
            is_first = false;
            sleep(pause).await;
        }
    }
}

fn failed(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::UpstreamFailed, message.into()).retryable(false)
}

fn broken() -> Refusal {
    failed("The server's response ended without an answer. The request may have been carried out.")
}

/// The body is not passed on: it is not MCP, and may quote the credential.
fn refused_with(status: StatusCode) -> Refusal {
    let (advice, retryable) = match status.as_u16() {
        300..400 => ("Redirects are not followed; its `url` must be the final one.", false),
        401 | 403 | 407 => ("Its `bearer` or `headers` need renewing.", false),
        429 | 503 => ("Try again later.", true),
        400..500 => ("Its `url` must be a Streamable HTTP endpoint.", false),
        _ => ("The request may have been carried out.", false),
    };
    failed(format!("The server answered HTTP {}. {advice}", status.as_u16())).retryable(retryable)
}

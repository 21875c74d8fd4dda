//! An MCP server at a URL, over Streamable HTTP in any protocol version.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::domain::{Refusal, lock};
use crate::modules::gateway::{Ends, Incoming, Outbound, Remote, ServerError, WireMessage, failed};
use crate::protocol::budget::{Charged, Share};
use crate::protocol::http::{Client, Messages, SendError};
use crate::protocol::mcp::{
    CANCELLED, EVENT_STREAM, INITIALIZED, ProtocolVersion::Stateless, SESSION_HEADER,
};
use crate::protocol::salvage_id;

/// The time for a stream to end after its answer, so that its connection can be used again.
const LINGER: Duration = Duration::from_millis(50);
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);
const DELETE_TIMEOUT: Duration = Duration::from_millis(800);
/// A server that floods us with requests gets no more answers at once than this.
const MAX_UNAWAITED: usize = 64;
const MAX_UNASKED: usize = 256 << 10;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const JSON_OR_EVENTS: &str = "application/json, text/event-stream";

pub async fn run(remote: Arc<Remote>, Ends { outgoing, incoming, max_response, share, .. }: Ends) {
    let client = Client::pooled(remote.connector.clone());
    let link =
        Link { remote, max_response, share, incoming, client, session_headers: Mutex::default() };
    tokio::select! {
        () = link.incoming.closed() => {}
        () = link.dispatch(outgoing) => {}
    }
    if link.has_session() {
        let delete = link.send(Method::DELETE, None);
        let _ = timeout(DELETE_TIMEOUT, delete).await;
    }
}

struct Link {
    remote: Arc<Remote>,
    max_response: usize,
    share: Share,
    incoming: mpsc::Sender<Incoming>,
    client: Client,
    /// The session id and the version, once the handshake has settled them.
    session_headers: Mutex<HeaderMap>,
}

impl Link {
    fn has_session(&self) -> bool {
        lock(&self.session_headers).contains_key(SESSION_HEADER)
    }

    fn messages(&self, response: Response<hyper::body::Incoming>) -> Messages {
        let mut messages = Messages::of(response, self.max_response);
        *messages.held() = self.share.reservation();
        messages
    }

    async fn pass_on(&self, message: Incoming) {
        let _ = self.incoming.send(message).await;
    }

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
                    let abandoned = over.cancelled().then(|()| sleep(LINGER));
                    let request = async {
                        let last = self.request(id, message).await;
                        self.pass_on(last.unwrap_or_else(|why| Incoming::Over(id, why))).await;
                    };
                    tokio::select! {
                        () = abandoned => {}
                        () = request, if !over.is_cancelled() => {}
                    }
                });
            } else if message.method == INITIALIZED {
                lock(&self.session_headers).extend(message.headers.clone());
                // No request may overtake it.
                self.notify(message).await;
                unawaited.push(self.listen().boxed());
            } else if message.method == CANCELLED && message.protocol == Stateless {
                // Closing the request's stream has said so.
            } else if unawaited.len() < MAX_UNAWAITED {
                unawaited.push(self.notify(message).boxed());
            }
        }
    }

    async fn send(
        &self,
        method: Method,
        message: Option<WireMessage>,
    ) -> Result<Response<hyper::body::Incoming>, Refusal> {
        let Remote { url, headers: configured, .. } = &*self.remote;
        let accept = if method == Method::GET { EVENT_STREAM } else { JSON_OR_EVENTS };
        let request = Request::builder().method(method).uri(url.path_and_query());
        let mut request = request.header(HOST, url.authority()).header(ACCEPT, accept);
        let (mut headers, mut body) = (HeaderMap::new(), Body::empty());
        if let Some(mut message) = message {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .header(CONTENT_LENGTH, message.text.len());
            headers = std::mem::take(&mut message.headers);
            let share = self.share.clone();
            // It is first polled when a connection is ready, which may be long from now.
            let text = async move {
                let checked = message.check_lease(&share).await;
                checked.map(|()| message.text).map_err(|_| "its lease has ended")
            };
            body = Body::from_stream(stream::once(text));
        }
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
        let sent = self.send(Method::POST, Some(message));
        let _ = timeout(NOTIFY_TIMEOUT, sent).await;
    }

    /// Passes on the response's messages, and gives what is to follow them.
    async fn request(&self, id: u64, message: WireMessage) -> Result<Incoming, Refusal> {
        let had_session = self.has_session();
        let is_initialize = message.method == "initialize";
        let response = self.send(Method::POST, Some(message)).await?;
        let status = response.status();
        if status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 407) {
            return Err(refused_with(status));
        }
        let session = response.headers().get(SESSION_HEADER);
        if let Some(mut session) = session.filter(|_| is_initialize).cloned() {
            session.set_sensitive(true);
            lock(&self.session_headers).insert(SESSION_HEADER, session);
        }
        let mut messages = self.messages(response);
        let mut is_forgotten = status == StatusCode::NOT_FOUND;
        loop {
            let bytes = match messages.next().await {
                Ok(Some(bytes)) => bytes,
                Ok(None) => break,
                Err(error) if error.kind() != ErrorKind::FileTooLarge => return Err(broken()),
                Err(_) => return Ok(Incoming::Overflowed(id)),
            };
            // The reference servers say 400 where the specification has 404.
            is_forgotten |= status == StatusCode::BAD_REQUEST
                && memchr::memmem::find(&bytes.to_ascii_lowercase(), b"session id").is_some();
            if status.is_success() || !(had_session && is_forgotten) && salvage_id(&bytes) == id {
                self.pass_on(Incoming::Message(Charged(bytes, messages.held().take()), Some(id)))
                    .await;
            }
        }
        if !(had_session && is_forgotten) {
            return Err(if status.is_success() { broken() } else { refused_with(status) });
        }
        let message = "The server had forgotten our session, so it did nothing. Try again.";
        self.pass_on(Incoming::Over(id, failed(message).retryable(true))).await;
        Ok(Incoming::Lost(ServerError::failed("it has forgotten our session")))
    }

    /// Reads the handshake versions' stream for what belongs to no request, if the server has one.
    async fn listen(&self) {
        let (mut pause, mut is_first) = (FIRST_PAUSE, true);
        let is_temporary = |it: StatusCode| it.is_server_error() || it == StatusCode::CONFLICT;
        loop {
            let began = Instant::now();
            match self.send(Method::GET, None).await {
                Ok(response) if response.status().is_success() => {
                    if !is_first {
                        self.pass_on(Incoming::Reopened).await;
                    }
                    // Nothing ends this stream, so a message on it must not come to need the overdraft.
                    let mut messages = Messages::of(response, self.max_response.min(MAX_UNASKED));
                    while let Ok(Some(bytes)) = messages.next().await {
                        self.pass_on(Incoming::Message(
                            Charged(bytes, messages.held().take()),
                            None,
                        ))
                        .await;
                    }
                }
                Ok(response) if !is_temporary(response.status()) => return,
                _ => {}
            }
            let has_lasted = began.elapsed() > MAX_PAUSE;
            pause = if has_lasted { FIRST_PAUSE } else { MAX_PAUSE.min(pause * 2) };
            is_first = false;
            sleep(pause).await;
        }
    }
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

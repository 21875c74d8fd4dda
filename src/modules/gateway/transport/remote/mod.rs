//! An MCP server at a URL, over Streamable HTTP in any protocol version.

mod http;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use ::http::{Response, StatusCode};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use self::http::{Session, broken};
use crate::domain::Refusal;
use crate::modules::gateway::{Ends, Incoming, Outbound, Remote, ServerError, WireMessage, failed};
use crate::protocol::budget::Charged;
use crate::protocol::http::Messages;
use crate::protocol::mcp::{CANCELLED, INITIALIZED, ProtocolVersion::Stateless};
use crate::protocol::{Resumption, is_response, salvage_id};

/// The time for a stream to end after its answer, so that its connection can be used again.
const LINGER: Duration = Duration::from_millis(50);
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);
const DELETE_TIMEOUT: Duration = Duration::from_millis(800);
/// A server that floods us with requests gets no more answers at once than this.
const MAX_UNAWAITED: usize = 64;
const MAX_UNASKED: usize = 256 << 10;
const MIN_PAUSE: Duration = Duration::from_millis(50);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub async fn run(remote: Arc<Remote>, Ends { outgoing, incoming, max_response, share, .. }: Ends) {
    let link = Link { session: Session::new(remote, share), max_response, incoming };
    tokio::select! {
        () = link.incoming.closed() => {}
        () = link.dispatch(outgoing) => {}
    }
    let _ = timeout(DELETE_TIMEOUT, link.session.end()).await;
}

struct Link {
    session: Session,
    max_response: usize,
    incoming: mpsc::Sender<Incoming>,
}

impl Link {
    fn messages(&self, response: Response<hyper::body::Incoming>) -> Messages {
        let mut messages = Messages::of(response, self.max_response);
        *messages.held() = self.session.share.reservation();
        messages
    }

    async fn pass_on(&self, message: Incoming) {
        let _ = self.incoming.send(message).await;
    }

    async fn dispatch(&self, mut outgoing: Outbound) {
        let (mut requests, mut unawaited) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            let message = tokio::select! {
                Some(()) = requests.next() => continue,
                Some(()) = unawaited.next() => continue,
                Some(message) = outgoing.next() => message,
                else => return,
            };
            if let Some((id, over)) = message.awaited.clone() {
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
                self.session.keep_headers(message.headers.clone());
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

    async fn notify(&self, message: WireMessage) {
        let _ = timeout(NOTIFY_TIMEOUT, self.session.post(message)).await;
    }

    /// Passes on the response's messages, and gives what is to follow them.
    async fn request(&self, id: u64, message: WireMessage) -> Result<Incoming, Refusal> {
        let (had_session, method, protocol) =
            (self.session.has_id(), message.method, message.protocol);
        let response = self.session.post(message).await?;
        let status = response.status();
        match status.as_u16() {
            // The answer will come on the stream for what belongs to no request.
            202 if protocol != Stateless => std::future::pending().await,
            200..300 => self.read_answer(id, response, protocol != Stateless).await,
            401 if ["initialize", "server/discover"].contains(&method) => Ok(Incoming::Lost(
                ServerError::unauthorized(self.session.refusal_for(status).message),
            )),
            300..400 | 401 | 403 | 407 => Err(self.session.refusal_for(status)),
            404 if had_session => {
                let message = "The server had forgotten our session, so it did nothing. Try again.";
                self.pass_on(Incoming::Over(id, failed(message).retryable(true))).await;
                Ok(Incoming::Lost(ServerError::failed("it has forgotten our session")))
            }
            // The reference servers say 400 where the specification has 404. So does a server that
            // has run the call and failed, and only a ping can tell the two apart.
            400 if had_session && method == "ping" => {
                Ok(Incoming::Lost(ServerError::failed("it has forgotten our session")))
            }
            code => {
                let mut messages = self.messages(response);
                if let Some(bytes) =
                    messages.next().await.ok().flatten().filter(|it| salvage_id(it) == id)
                {
                    self.pass_on(charged(bytes, &mut messages, Some(id))).await;
                }
                if code == 400 && had_session {
                    self.pass_on(Incoming::Doubt).await;
                }
                Err(self.session.refusal_for(status))
            }
        }
    }

    /// A stream that ends before the answer is taken up again, until the call's time is up.
    async fn read_answer(
        &self,
        id: u64,
        mut response: Response<hyper::body::Incoming>,
        may_resume: bool,
    ) -> Result<Incoming, Refusal> {
        let mut known = Resumption::default();
        loop {
            let (mut messages, mut is_answered) = (self.messages(response), false);
            loop {
                let bytes = match messages.next().await {
                    Ok(Some(bytes)) => bytes,
                    Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                        return Ok(Incoming::Overflowed(id));
                    }
                    Ok(None) | Err(_) => break,
                };
                let is_resumable =
                    known.last_id.is_some() || messages.resumption().last_id.is_some();
                is_answered |= is_resumable && is_response(&bytes);
                self.pass_on(charged(bytes, &mut messages, Some(id))).await;
            }
            let Resumption { last_id, delay } = messages.resumption();
            known = Resumption { last_id: last_id.or(known.last_id), delay: delay.or(known.delay) };
            if is_answered || !may_resume || known.last_id.is_none() {
                return Err(broken());
            }
            sleep(known.delay.unwrap_or(FIRST_PAUSE).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            let resumed = self.session.open_stream(known.last_id.clone()).await;
            response = resumed.ok().filter(|it| it.status().is_success()).ok_or_else(broken)?;
        }
    }

    /// Reads the handshake versions' stream for what belongs to no request, if the server has one.
    async fn listen(&self) {
        let (mut pause, mut is_first, mut last_id) = (FIRST_PAUSE, true, None);
        let is_temporary =
            |it: StatusCode| it.is_server_error() || [408, 409, 429].contains(&it.as_u16());
        loop {
            let began = Instant::now();
            match self.session.open_stream(last_id.clone()).await {
                Ok(response) if response.status().is_success() => {
                    if !is_first {
                        self.pass_on(Incoming::Reopened).await;
                    }
                    // Nothing ends this stream, so a message on it must not come to need the overdraft.
                    let mut messages = Messages::of(response, self.max_response.min(MAX_UNASKED));
                    let ended = loop {
                        match messages.next().await {
                            Ok(Some(bytes)) => {
                                self.pass_on(charged(bytes, &mut messages, None)).await
                            }
                            ended => break ended,
                        }
                    };
                    // A message that was too large would come again.
                    let is_stuck = ended.is_err_and(|it| it.kind() == ErrorKind::FileTooLarge);
                    last_id = messages.resumption().last_id.or(last_id).filter(|_| !is_stuck);
                }
                // The server may have forgotten that event, and not the session.
                Ok(_) if last_id.is_some() => last_id = None,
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

/// Joins the message that was just read to the reservation that covers it.
fn charged(bytes: Vec<u8>, from: &mut Messages, during: Option<u64>) -> Incoming {
    Incoming::Message(Charged(bytes, from.held().take()), during)
}

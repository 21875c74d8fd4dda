//! The HTTP/1.1 client. It follows no redirect.

use std::error::Error as _;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyDataStream, BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use hyper_util::client::legacy::{self, connect};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::AsyncBufRead;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::budget::Reservation;
use super::dial::{Dialer, STREAM_BUFFER};
use super::mcp::{EVENT_STREAM, names_media_type};
use super::{Events, Resumption, tls::Trust};
use crate::domain::{Address, HostPort};
use crate::os::net::{self, Stream};

/// Some firewalls refuse a request that has no `User-Agent`.
pub const OUR_NAME: HeaderValue =
    HeaderValue::from_static(concat!("keystile/", env!("CARGO_PKG_VERSION")));

/// Well under the five seconds after which common servers close an idle connection. A request
/// that met such a close could not be repeated safely.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_IDLE: usize = 8;
/// Callers have their own deadlines, but the pool lets a dial outlive the request that began it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);

/// Where every connection of a client goes. Nothing in a request can change it.
#[derive(Clone)]
pub enum Connector {
    /// `connect_to` changes only the address that is dialled: the certificate must be `server`'s.
    Remote { server: HostPort, tls: Option<Trust>, connect_to: Option<HostPort>, dialer: Dialer },
    /// A listener of ours, on TCP or a Unix socket.
    Listener(Address),
    /// A server in this process. Each call opens one connection.
    InProcess(Arc<dyn Fn() -> Stream + Send + Sync>),
}

impl Connector {
    pub async fn connect(self) -> io::Result<Stream> {
        match self {
            Self::Remote { server, tls, connect_to, dialer } => {
                let stream = dialer.connect(connect_to.as_ref().unwrap_or(&server)).await?;
                match tls {
                    Some(trust) => trust.secure(stream, &server.host).await,
                    None => Ok(stream),
                }
            }
            Self::Listener(address) => net::connect(&address).await,
            Self::InProcess(open) => Ok(open()),
        }
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let connecting = timeout(CONNECT_TIMEOUT, self.clone().connect());
        Box::pin(async { connecting.await?.map(TokioIo::new) })
    }
}

impl connect::Connection for Stream {
    fn connected(&self) -> connect::Connected {
        connect::Connected::new()
    }
}

/// Why a request has no response. Each variant holds the cause, for display.
#[derive(Debug)]
pub enum SendError {
    /// No connection was made, so nothing was sent.
    NotSent(String),
    /// The exchange broke off. The server may have acted on the request.
    Broken(String),
}

/// A client of one server. It never resends a request of which any part may have been written.
#[derive(Clone)]
pub struct Client(legacy::Client<Connector, Body>);

impl Client {
    /// Returns a client that opens a connection for each request.
    pub fn new(connector: Connector) -> Self {
        Self(builder(0).build(connector))
    }

    /// Returns a client that reuses connections which were in use a moment ago.
    pub fn pooled(connector: Connector) -> Self {
        Self(builder(MAX_IDLE).build(connector))
    }

    /// The same, with small buffers, for bodies that are passed on as they arrive.
    pub fn streaming(connector: Connector) -> Self {
        Self(builder(MAX_IDLE).http1_max_buf_size(STREAM_BUFFER).build(connector))
    }

    /// Sends a request to its URI's path and query. Without a `Host` header, that is `localhost`.
    /// Both bodies stream. Dropping the future, or a response that has not ended, hangs up.
    pub async fn send(
        &self,
        request: Request<impl Into<Body>>,
    ) -> Result<Response<Incoming>, SendError> {
        let mut request = request.map(Into::into);
        request.headers_mut().entry(USER_AGENT).or_insert(OUR_NAME);
        // hyper-util wants an absolute URI, by which it keys its pool.
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme("http").authority("localhost").path_and_query(path).build();
        *request.uri_mut() = uri.map_err(|error| SendError::NotSent(error.to_string()))?;
        self.0.request(request).await.map_err(|error| {
            let cause = error.source().unwrap_or(&error).to_string();
            if error.is_connect() { SendError::NotSent(cause) } else { SendError::Broken(cause) }
        })
    }

    /// The same, unless `check` fails while the request waits for a connection. Nothing is then sent.
    pub async fn send_checked<E, F: Future<Output = Result<(), E>>>(
        &self,
        mut request: Request<Body>,
        check: impl Fn() -> F,
    ) -> Result<Result<Response<Incoming>, SendError>, E> {
        // hyper drops a request's extensions when it writes the head, and keeps them if it must dial again.
        let marker = Arc::new(());
        let unwritten = Arc::downgrade(&marker);
        request.extensions_mut().insert(marker);
        let mut sending = pin!(self.send(request));
        while unwritten.strong_count() > 0 {
            match check().await {
                Err(error) if unwritten.strong_count() > 0 => return Err(error),
                _ => {}
            }
            if let Some(sent) = poll_until_woken(sending.as_mut()).await {
                return Ok(sent);
            }
        }
        Ok(sending.await)
    }

    /// Sends a request and reads the whole response, within a size and a time.
    pub async fn fetch(
        &self,
        request: Request<impl Into<Body>>,
        max_bytes: usize,
        within: Duration,
    ) -> io::Result<Response<Bytes>> {
        let fetching = async {
            let (head, body) = match self.send(request).await {
                Ok(response) => response.into_parts(),
                Err(SendError::NotSent(why) | SendError::Broken(why)) => {
                    Err(io::Error::other(why))?
                }
            };
            let body = Limited::new(body, max_bytes).collect().await.map_err(io::Error::other)?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        timeout(within, fetching).await?
    }
}

/// Polls the future once. If it is not ready, this returns `None` when the task is next woken.
async fn poll_until_woken<F: Future>(future: Pin<&mut F>) -> Option<F::Output> {
    let mut future = Some(future);
    poll_fn(|context| future.take().map_or(Poll::Ready(None), |it| it.poll(context).map(Some)))
        .await
}

fn builder(max_idle: usize) -> legacy::Builder {
    let mut builder = legacy::Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
    builder.pool_max_idle_per_host(max_idle);
    builder
}

/// The JSON-RPC messages of a response: its whole body, or each of its events.
pub enum Messages {
    Whole { body: Incoming, limit: usize, held: Reservation },
    Stream(Events<Box<dyn AsyncBufRead + Send + Unpin>>),
}

impl Messages {
    pub fn of(response: Response<Incoming>, limit: usize) -> Self {
        let (head, body) = response.into_parts();
        if !names_media_type(head.headers.get(CONTENT_TYPE), EVENT_STREAM) {
            return Self::Whole { body, limit, held: Reservation::default() };
        }
        let reader = StreamReader::new(BodyDataStream::new(body).map_err(io::Error::other));
        Self::Stream(Events::new(Box::new(reader), limit))
    }

    /// Returns what the stream has said so far about going on after a break.
    pub fn resumption(&self) -> Resumption {
        if let Self::Stream(events) = self {
            events.resumption.clone()
        } else {
            Resumption::default()
        }
    }

    /// Returns what covers the last message. Reading waits for it.
    pub fn held(&mut self) -> &mut Reservation {
        match self {
            Self::Whole { held, .. } => held,
            Self::Stream(events) => &mut events.lines.held,
        }
    }

    /// Returns the next message. One that is over the limit is a `FileTooLarge` error.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (body, limit, held) = match self {
            Self::Stream(events) => return events.next().await,
            Self::Whole { body, limit, held } => (body, *limit, held),
        };
        let mut bytes = Vec::new();
        loop {
            let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
            if bytes.len().saturating_add(announced) > limit {
                return Err(ErrorKind::FileTooLarge.into());
            }
            held.grow((bytes.len() + announced).saturating_sub(held.size())).await;
            bytes.reserve(announced);
            match body.frame().await.transpose().map_err(io::Error::other)? {
                Some(frame) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None => return Ok((!bytes.is_empty()).then_some(bytes)),
            }
        }
    }
}

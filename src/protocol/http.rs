//! HTTP/1.1 on a stream that the caller dialled. No redirects and no proxies.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyDataStream, BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncBufRead;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use crate::os::net::Stream;
use crate::protocol::Events;
use crate::protocol::mcp::{EVENT_STREAM, names_media_type};

/// Dropping it closes the stream, which tells the server that nobody is waiting.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub async fn open(stream: Stream) -> io::Result<Self> {
        let (sender, driver) = handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        Ok(Self { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    /// Whether it is open, and its last response was read to the end.
    pub fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    pub async fn send(&mut self, request: Request<Bytes>) -> io::Result<Response<Incoming>> {
        self.sender.send_request(request.map(Full::new)).await.map_err(io::Error::other)
    }
}

pub async fn exchange(
    stream: Stream,
    request: Request<Bytes>,
    max_response: usize,
) -> io::Result<Response<Bytes>> {
    let mut connection = Connection::open(stream).await?;
    let (head, body) = connection.send(request).await?.into_parts();
    let body = Limited::new(body, max_response).collect().await.map_err(io::Error::other)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

/// The JSON-RPC messages of a response: its whole body, or each of its events.
pub enum Messages {
    Whole { body: Incoming, limit: usize },
    Stream(Events<Box<dyn AsyncBufRead + Send + Unpin>>),
}

impl Messages {
    pub fn of(response: Response<Incoming>, limit: usize) -> Self {
        let (head, body) = response.into_parts();
        if !names_media_type(head.headers.get(CONTENT_TYPE), EVENT_STREAM) {
            return Self::Whole { body, limit };
        }
        let reader = StreamReader::new(BodyDataStream::new(body).map_err(io::Error::other));
        Self::Stream(Events::new(Box::new(reader), limit))
    }

    /// One over the limit is `FileTooLarge`.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (body, limit) = match self {
            Self::Stream(events) => return events.next().await,
            Self::Whole { body, limit } => (body, *limit),
        };
        let mut bytes = Vec::new();
        loop {
            let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
            if bytes.len().saturating_add(announced) > limit {
                return Err(ErrorKind::FileTooLarge.into());
            }
            bytes.reserve(announced);
            match body.frame().await.transpose().map_err(io::Error::other)? {
                Some(frame) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None => return Ok((!bytes.is_empty()).then_some(bytes)),
            }
        }
    }
}

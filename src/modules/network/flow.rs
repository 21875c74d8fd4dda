//! Bodies that are passed on as they arrive, within a lease and a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{any::Any, io};

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::{Instant, timeout};

use super::tunnel::CHECK_INTERVAL;
use crate::domain::{Code, Refusal, lock};
use crate::engine::LeaseError;
use crate::protocol::budget::Share;
use crate::protocol::mcp::{EVENT_STREAM, names_media_type};
use crate::server::StreamMask;

/// One request and its response.
pub struct Flow {
    check_lease: Box<dyn Fn() -> Result<(), LeaseError> + Send + Sync>,
    /// It is kept until both bodies have ended.
    _kept: Box<dyn Any + Send + Sync>,
    has_bad_upload: AtomicBool,
    pub share: Share,
    /// How long neither body may move.
    max_silence: Duration,
    moved: Mutex<Instant>,
}

impl Flow {
    pub fn new(
        share: Share,
        max_silence: Duration,
        kept: impl Any + Send + Sync,
        check_lease: impl Fn() -> Result<(), LeaseError> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (check_lease, _kept, moved) =
            (Box::new(check_lease), Box::new(kept), Instant::now().into());
        Arc::new(Self {
            check_lease,
            _kept,
            has_bad_upload: false.into(),
            share,
            max_silence,
            moved,
        })
    }

    pub fn check_lease(&self) -> Result<(), LeaseError> {
        (self.check_lease)()
    }

    pub fn is_live(&self) -> bool {
        self.check_lease().is_ok()
    }

    /// Whether the client's own body was malformed, or broke off.
    pub fn has_bad_upload(&self) -> bool {
        self.has_bad_upload.load(Relaxed)
    }

    /// Awaits the work, unless the exchange falls silent or its session ends. With `needs_lease`, the
    /// end of its turn or rule stops it too.
    pub async fn watch<T>(
        &self,
        needs_lease: bool,
        work: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        let mut work = std::pin::pin!(work);
        loop {
            let done = timeout(CHECK_INTERVAL.min(self.max_silence), &mut work).await;
            if self.check_lease().is_err_and(|why| needs_lease || why == LeaseError::SessionEnded) {
                return Err(Refusal::new(
                    Code::Denied,
                    "The session, its turn or its rule has ended. The server may have acted on the request.",
                ));
            }
            let mut moved = lock(&self.moved);
            match done {
                Ok(done) => {
                    *moved = Instant::now();
                    return Ok(done);
                }
                Err(_) if moved.elapsed() < self.max_silence => {}
                Err(_) => {
                    let message = "The server was silent for too long (timeout). It may have acted on the request.";
                    return Err(Refusal::new(Code::UpstreamTimeout, message));
                }
            }
        }
    }

    /// Passes a request's body on. Trailers are dropped.
    pub fn upload(self: &Arc<Self>, start: Bytes, rest: Body) -> Body {
        match rest.is_end_stream() {
            true => start.into(),
            false => {
                let start = stream::iter((!start.is_empty()).then_some(Ok(start)));
                let own = Arc::clone(self);
                let rest = rest.map_err(move |error| {
                    own.has_bad_upload.store(true, Relaxed);
                    error
                });
                Body::from_stream(futures_util::StreamExt::chain(
                    start,
                    self.pass(Body::new(rest), true, None),
                ))
            }
        }
    }

    /// Passes a response's body on. Events, or a body of unknown length, are a stream that needs
    /// the lease. Any other is a call that finishes.
    pub fn download(
        self: &Arc<Self>,
        headers: &HeaderMap,
        body: Body,
        mask: Option<StreamMask>,
    ) -> Body {
        let is_stream = body.size_hint().exact().is_none()
            || names_media_type(headers.get(CONTENT_TYPE), EVENT_STREAM);
        if body.is_end_stream() {
            body
        } else {
            Body::from_stream(self.pass(body, is_stream, mask))
        }
    }

    fn pass(
        self: &Arc<Self>,
        body: Body,
        needs_lease: bool,
        mask: Option<StreamMask>,
    ) -> impl stream::Stream<Item = io::Result<Bytes>> + use<> {
        stream::try_unfold(Some((Arc::clone(self), body, mask)), move |state| async move {
            let Some((flow, mut body, mask)) = state else { return Ok(None) };
            let frame = flow.watch(needs_lease, body.frame()).await.map_err(io::Error::other)?;
            let frame = frame.transpose().map_err(io::Error::other)?;
            let is_last = frame.is_none() || body.is_end_stream();
            let bytes = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            let (bytes, mask) = match mask {
                Some(mut mask) => {
                    let size = bytes.len();
                    flow.share
                        .scan(size, move || (mask.push(&bytes, is_last).into(), Some(mask)))
                        .await
                }
                None => (bytes, None),
            };
            Ok(Some((bytes, (!is_last).then_some((flow, body, mask)))))
        })
    }
}

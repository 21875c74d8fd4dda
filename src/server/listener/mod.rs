//! Accepting HTTP connections, within limits, until told to stop.

mod capacity;
mod framing;
mod limiter;
mod slot;
mod write_timeout;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use crate::domain::{Code, Refusal};
use crate::os::net::{Duplex, Listener, Stream};
pub use capacity::{Capacity, Room};
pub use framing::TwoLengths;
use http::header::{AUTHORIZATION, CONNECTION, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderValue, Method, StatusCode};
use limiter::ConnectionLimiter;
pub use slot::Slot;
use slot::{Busy, Priority};
use write_timeout::WriteTimeout;

const LARGEST_HEAD: usize = 64 << 10;
const BRIEFLY: Duration = Duration::from_secs(1);

type Answer = dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync;

/// What a listener answers with.
#[derive(Clone)]
pub struct Routes(Arc<Answer>);

impl Routes {
    pub fn new<F: Future<Output = Response> + Send + 'static>(
        answer: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |request| answer(request).boxed()))
    }

    pub fn answer(&self, request: Request) -> BoxFuture<'static, Response> {
        self.0(request)
    }
}

impl From<Router> for Routes {
    fn from(router: Router) -> Self {
        let router = TowerToHyperService::new(router);
        Self::new(move |request| router.call(request).map(|Ok(response)| response))
    }
}

/// Returns once `stop` is cancelled and every request under way has been answered.
pub async fn serve(
    listener: Listener,
    routes: Routes,
    room: Room,
    read_timeout: Duration,
    stop: CancellationToken,
) {
    let limit = room.connections;
    let (mut limiter, turned_away) =
        (ConnectionLimiter::new(room), Arc::new(Semaphore::new(room.turned_away)));
    let full =
        Refusal::new(Code::Overloaded, format!("All {limit} connections are in use. Try again."));
    let turn_away =
        Routes::from(Router::new().fallback(async move || ([("connection", "close")], full)));
    // The connections that were accepted or evicted get to run after so many.
    let batch = (limit / 2).clamp(1, 32);
    let (connections, mut count) = (TaskTracker::new(), (1..=batch).cycle());

    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let stream = match accepted {
            Ok(stream) => stream,
            Err(error) => {
                // Usually no descriptor is free, and an immediate retry would spin.
                warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        if count.next() == Some(batch) {
            limiter.let_connections_run().await;
        }
        let (has_room, slot) = (limiter.make_room().await, Slot::default());
        let talk = |routes: &Routes, limit| {
            converse(
                WriteTimeout::new(stream, limit, slot.clone()),
                routes.clone(),
                limit,
                slot.clone(),
                stop.clone(),
            )
        };
        if has_room {
            let task = connections.spawn(talk(&routes, read_timeout));
            limiter.add(slot, task.abort_handle());
        } else if let Ok(place) = Arc::clone(&turned_away).try_acquire_owned() {
            connections.spawn(talk(&turn_away, BRIEFLY).map(|()| drop(place)));
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Serves one connection that did not come from a listener of [`serve`].
pub async fn serve_one(stream: Stream, routes: Routes, limit: Duration, stop: CancellationToken) {
    let slot = Slot::default();
    converse(WriteTimeout::new(stream, limit, slot.clone()), routes, limit, slot, stop).await;
}

/// Boxed here, where the compiler can still see that an upgradeable connection is `Send`.
pub fn converse(
    stream: impl Duplex + 'static,
    routes: Routes,
    limit: Duration,
    slot: Slot,
    stop: CancellationToken,
) -> BoxFuture<'static, ()> {
    Box::pin(answer_all(stream, routes, limit, slot, stop))
}

async fn answer_all(
    stream: impl Duplex + 'static,
    routes: Routes,
    limit: Duration,
    slot: Slot,
    stop: CancellationToken,
) {
    let answer = |mut request: http::Request<Incoming>| {
        let (busy, has_credential) =
            (slot.begin_request(), request.headers().contains_key(AUTHORIZATION));
        if request.headers().contains_key(UPGRADE) || request.method() == Method::CONNECT {
            request.extensions_mut().insert(slot.clone());
        }
        if busy.has_content_length && request.headers().contains_key(TRANSFER_ENCODING) {
            request.extensions_mut().insert(TwoLengths);
        }
        routes.0(request.map(Body::new)).map(move |response| {
            Ok::<_, Infallible>(while_it_streams(response, busy, has_credential))
        })
    };
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limit)
        .max_buf_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service_fn(answer))
        .with_upgrades();
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        Pin::new(&mut connection).graceful_shutdown();
        let _ = connection.await;
        return;
    }
    // There is no stream if it has become a WebSocket.
    let Some(mut stream) = connection.into_parts().map(|parts| parts.io.into_inner()) else {
        return;
    };
    // Closing on a client that is still sending resets the connection, and loses our refusal.
    let discard = async { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await };
    stop.run_until_cancelled(timeout(BRIEFLY, discard)).await;
}

fn while_it_streams(mut response: Response, mut busy: Busy, has_credential: bool) -> Response {
    let priority = match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => Priority::New,
        status if status.is_success() && has_credential && !busy.is_last => Priority::Served,
        _ => Priority::Answered,
    };
    busy.answer(priority, response.extensions_mut().remove());
    if busy.is_last {
        response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    }
    response.map(|body| match body.size_hint().exact() {
        Some(_) => body,
        None => Body::new(body.map_frame(move |frame| {
            let _until_the_end = &busy;
            frame
        })),
    })
}

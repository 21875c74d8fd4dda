//! Puts a relay's behaviour on a socket: NIP-11, WebSocket and its other routes on one port.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};
use tokio_tungstenite::{tungstenite::handshake::derive_accept_key, tungstenite::protocol::Role};

use crate::domain::{lock, random};
use crate::os;
use crate::os::net::{Listener, Stream};

/// A client that falls this many frames behind is dropped.
const BACKLOG: usize = 4_096;

pub type ClientId = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Frame(ClientId, Value),
    Close(ClientId),
}

pub trait Behaviour: Send + 'static {
    /// Returns the NIP-11 document.
    fn information(&self) -> Option<Value>;
    fn connect(&mut self, client: ClientId, challenge: &str) -> Vec<Output>;
    fn handle(&mut self, client: ClientId, text: &str, now: u64) -> Vec<Output>;
    fn disconnect(&mut self, client: ClientId);

    /// Answers a request for files or git.
    fn handle_http(&mut self, _request: http::Request<Bytes>, _now: u64) -> Response {
        StatusCode::NOT_FOUND.into_response()
    }
}

pub struct Hub<B> {
    behaviour: Mutex<B>,
    clients: Mutex<HashMap<ClientId, mpsc::Sender<Value>>>,
    next_client: AtomicU64,
}

impl<B: Behaviour> Hub<B> {
    pub fn new(behaviour: B) -> Arc<Self> {
        let (clients, next_client) = Default::default();
        Arc::new(Self { behaviour: Mutex::new(behaviour), clients, next_client })
    }

    pub fn with<T>(&self, use_it: impl FnOnce(&mut B) -> T) -> T {
        use_it(&mut lock(&self.behaviour))
    }

    pub fn deliver(&self, outputs: Vec<Output>) {
        let mut clients = lock(&self.clients);
        for output in outputs {
            let (client, stays) = match output {
                Output::Frame(client, frame) => {
                    (client, clients.get(&client).is_some_and(|to| to.try_send(frame).is_ok()))
                }
                Output::Close(client) => (client, false),
            };
            if !stays {
                clients.remove(&client);
            }
        }
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) {
        while let Ok(stream) = listener.accept().await {
            tokio::spawn(Arc::clone(&self).serve_connection(stream));
        }
    }

    pub async fn serve_connection(self: Arc<Self>, stream: Stream) {
        let upgrade = Mutex::new(None);
        let service = service_fn(|mut request: http::Request<Incoming>| {
            *lock(&upgrade) = Some(hyper::upgrade::on(&mut request));
            self.answer(request)
        });
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        let _ = connection.with_upgrades().await;
        let Some(upgrade) = lock(&upgrade).take() else { return };
        if let Ok(upgraded) = upgrade.await {
            let socket =
                WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, None);
            self.serve_websocket(socket.await).await;
        }
    }

    async fn answer(&self, request: http::Request<Incoming>) -> hyper::Result<Response> {
        let (head, body) = request.into_parts();
        if !["/git/", "/media/", "/upload"].iter().any(|it| head.uri.path().starts_with(it)) {
            return Ok(self.answer_at_root(&head.headers));
        }
        let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
        Ok(self.with(|behaviour| behaviour.handle_http(request, os::now().unix_seconds())))
    }

    fn answer_at_root(&self, headers: &HeaderMap) -> Response {
        match (headers.get(SEC_WEBSOCKET_KEY), self.with(|behaviour| behaviour.information())) {
            (Some(key), _) => {
                let accept = [(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))];
                let upgrade = [(CONNECTION, "upgrade"), (UPGRADE, "websocket")];
                (StatusCode::SWITCHING_PROTOCOLS, upgrade, accept).into_response()
            }
            (None, Some(document)) => {
                ([(CONTENT_TYPE, "application/json")], document.to_string()).into_response()
            }
            (None, None) => StatusCode::NOT_FOUND.into_response(),
        }
    }

    async fn serve_websocket(&self, mut socket: WebSocketStream<TokioIo<Upgraded>>) {
        let Ok(challenge) = random::<32>().map(hex::encode) else { return };
        let client = self.next_client.fetch_add(1, Ordering::Relaxed);
        let (sender, mut outbox) = mpsc::channel(BACKLOG);
        lock(&self.clients).insert(client, sender);
        self.with(|behaviour| self.deliver(behaviour.connect(client, &challenge)));
        loop {
            tokio::select! {
                biased;
                frame = outbox.recv() => match frame {
                    Some(frame) if socket.send(Message::text(frame.to_string())).await.is_ok() => {}
                    _ => break,
                },
                message = socket.next() => match message {
                    Some(Ok(Message::Text(text))) => {
                        let now = os::now().unix_seconds();
                        self.with(|behaviour| self.deliver(behaviour.handle(client, &text, now)));
                    }
                    Some(Ok(_)) => {}
                    _ => break,
                },
            }
        }
        lock(&self.clients).remove(&client);
        self.with(|behaviour| behaviour.disconnect(client));
    }
}

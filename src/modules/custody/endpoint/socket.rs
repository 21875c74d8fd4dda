//! Serving one client's WebSocket, until it leaves, its session ends or we drain.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};
use http::StatusCode;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};

use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::conversation::Conversation;
use super::intake::Metered;
use super::proof::own_url;
use super::request::NostrEndpoint;
use crate::domain::{Refusal, random};
use crate::os::{self, net::Stream};
use crate::protocol::budget::Charged;
use crate::server::{AppState, listener::Slot};

const MAX_UNHANDLED: usize = 16;
/// These are no longer charged to anyone.
const MAX_UNWRITTEN: usize = 2;
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(10);
const SESSION_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

type Socket = WebSocketStream<Stream>;

pub fn accept(
    endpoint: Arc<NostrEndpoint>,
    state: Arc<AppState>,
    request: Request,
) -> Result<Response, Refusal> {
    let key = request.headers().get(SEC_WEBSOCKET_KEY);
    let key = key.ok_or_else(|| Refusal::invalid("Only WebSocket is spoken here."))?;
    let (accept, url) = (derive_accept_key(key.as_bytes()), own_url(request.headers(), "/"));
    let slot = request.extensions().get::<Slot>().cloned().unwrap_or_default();
    let challenge = hex::encode(random::<32>()?);
    state.tasks.clone().spawn(async move {
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
        let limit = Some(state.limits.max_request.0);
        let config = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_message_size(limit)
            .max_frame_size(limit);
        let (outgoing, to_write) = mpsc::channel(MAX_UNWRITTEN);
        let conversation =
            Conversation::new(&endpoint, &state, (url, challenge), slot.clone(), outgoing);
        let (reader, writer) = tokio::io::split(TokioIo::new(upgraded));
        let stream =
            Box::new(tokio::io::join(Metered(reader, conversation.intake.clone()), writer));
        let socket = Socket::from_raw_socket(stream, Role::Server, Some(config)).await;
        // Until it has signed in, it makes way for a new connection as an idle one does.
        slot.until_evicted(serve(socket, &conversation, to_write)).await;
    });
    let upgrade = [(CONNECTION, "upgrade"), (UPGRADE, "websocket")];
    Ok((StatusCode::SWITCHING_PROTOCOLS, upgrade, [(SEC_WEBSOCKET_ACCEPT, accept)]).into_response())
}

async fn serve(
    socket: Socket,
    conversation: &Conversation<'_>,
    mut to_write: mpsc::Receiver<Value>,
) {
    let (mut sink, mut source) = socket.split();
    let (incoming, to_handle) = mpsc::channel(MAX_UNHANDLED);
    let (write_timeout, opened) = (conversation.state.limits.read_timeout.0, Instant::now());
    let connected = async {
        // It goes on while a message is being handled, so that pings are answered.
        let reading = async move {
            while let Some(Ok(message)) = source.next().await {
                conversation.intake.end_message();
                if let Message::Text(text) = message {
                    let mut held = conversation.share().reservation();
                    held.admit(text.len()).await;
                    let _ = incoming.send(Charged(text, held)).await;
                }
            }
        };
        let writing = async {
            while let Some(frame) = to_write.recv().await.filter(|_| conversation.is_live()) {
                let write = timeout(write_timeout, sink.send(Message::text(frame.to_string())));
                let Ok(Ok(())) = write.await else { return };
            }
        };
        tokio::select! {
            biased;
            () = writing => {}
            () = reading => {}
        }
        // The events that it sent before it left are still posted.
        to_write.close();
        std::future::pending().await
    };
    let watching = async {
        let mut ticks = interval(SESSION_CHECK_INTERVAL);
        while conversation.is_live()
            && (conversation.is_signed_in() || os::now().steady < opened + SIGN_IN_TIMEOUT)
        {
            ticks.tick().await;
        }
    };
    tokio::select! {
        biased;
        () = connected => {}
        () = conversation.handle_all(to_handle) => {}
        () = watching => {}
    }
    let answers =
        std::iter::from_fn(|| to_write.try_recv().ok()).filter(|_| conversation.is_live());
    let last_frames: Vec<Value> = answers.chain(conversation.end()).collect();
    let close = async {
        for frame in last_frames {
            sink.feed(Message::text(frame.to_string())).await?;
        }
        sink.close().await
    };
    let _ = timeout(CLOSE_TIMEOUT, close).await;
}

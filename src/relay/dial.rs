//! Reaching the relay: its NIP-11 document, and its WebSocket.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use http::Request;
use http::header::{ACCEPT, DATE, HOST, USER_AGENT};
use serde_json::Value;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{Error, client::IntoClientRequest, protocol::WebSocketConfig};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::os;
use crate::os::net::Stream;
use crate::protocol::http::{Client, OUR_NAME};
use crate::relay::RelaySettings;

const INFORMATION_TIMEOUT: Duration = Duration::from_secs(3);
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DOCUMENT: usize = 64 << 10;
const DEFAULT_MAX_FRAME: usize = 65_536;
/// Buzz stores 256 KiB of text, which escaping can make six times as long.
const MAX_INCOMING_FRAME: usize = 2 << 20;

pub type WebSocket = WebSocketStream<Stream>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Information {
    pub max_frame: usize,
    pub auth_required: bool,
    pub wants_identity: bool,
    /// By how many seconds our clock is ahead of the relay's.
    pub clock_ahead: Option<i64>,
}

/// Returns the relay's limits, or the defaults if it does not say.
pub async fn ask_information(settings: &RelaySettings) -> Information {
    let ask = async {
        let mut request = Request::get(settings.relay.path_and_query())
            .header(HOST, settings.relay.authority())
            .header(ACCEPT, "application/nostr+json")
            .body(())
            .ok()?;
        request.headers_mut().extend(settings.headers().unwrap_or_default());
        let client = Client::new(settings.connector());
        client.fetch(request, MAX_DOCUMENT, INFORMATION_TIMEOUT).await.ok()
    };
    let response = ask.await.unwrap_or_default();
    let document: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let clock_ahead = response.headers().get(DATE).and_then(|date| {
        let time = httpdate::parse_http_date(date.to_str().ok()?).ok()?;
        let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
        os::now().unix_seconds().checked_signed_diff(seconds)
    });
    let limit = document.pointer("/limitation/max_message_length").and_then(Value::as_u64);
    let limit = limit.and_then(|bytes| usize::try_from(bytes).ok()).filter(|bytes| *bytes > 0);
    let auth_required = document.pointer("/limitation/auth_required").is_some_and(|is| *is == true);
    let wants_identity = document
        .pointer("/limitation/federated_identity")
        .is_some_and(|it| !it.is_null() && *it != false);
    Information {
        max_frame: limit.unwrap_or(DEFAULT_MAX_FRAME),
        auth_required,
        wants_identity,
        clock_ahead,
    }
}

/// The error is `PermissionDenied` if the relay answers 401.
pub async fn open(settings: &RelaySettings) -> io::Result<WebSocket> {
    let config = WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .max_message_size(Some(MAX_INCOMING_FRAME))
        .max_frame_size(Some(MAX_INCOMING_FRAME));
    let open = async {
        let mut request =
            settings.relay.as_str().into_client_request().map_err(io::Error::other)?;
        request.headers_mut().insert(USER_AGENT, OUR_NAME);
        request.headers_mut().extend(settings.headers()?);
        let stream = settings.connector().connect().await?;
        let opened = client_async_with_config(request, stream, Some(config)).await;
        opened.map(|(socket, _)| socket).map_err(|error| match &error {
            Error::Http(answer) if answer.status() == 401 => {
                io::Error::new(io::ErrorKind::PermissionDenied, error)
            }
            _ => io::Error::other(error),
        })
    };
    timeout(DIAL_TIMEOUT, open).await.map_err(|_| io::ErrorKind::TimedOut)?
}

//! Requests as bytes, for clients that do not behave.

use std::io;

use keystile::domain::Address;
use keystile::os::net::{Stream, connect};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub const UPGRADE: &str = "GET / HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
    sec-websocket-version: 13\r\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// After its answer the connection is closed.
pub fn post(route: &str, token: &str, body: &str) -> Vec<u8> {
    format!(
        "POST {route} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\nconnection: close\r\n\
        content-type: application/json\r\naccept: application/json, text/event-stream\r\n\
        content-length: {}\r\n\r\n{body}",
        body.len()
    )
    .into()
}

pub fn rpc(method: &str, params: impl std::fmt::Display) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#)
}

pub fn tool(name: &str, arguments: impl std::fmt::Display) -> String {
    rpc("tools/call", format_args!(r#"{{"name":{},"arguments":{arguments}}}"#, Value::from(name)))
}

/// Returns a client's text frame, whose mask changes nothing.
pub fn frame(text: &str) -> Vec<u8> {
    [&[0x81, 0xff][..], &(text.len() as u64).to_be_bytes(), &[0; 4], text.as_bytes()].concat()
}

pub async fn send(address: &Address, bytes: &[u8]) -> io::Result<Stream> {
    let mut stream = connect(address).await?;
    stream.write_all(bytes).await.map(|()| stream)
}

/// Reads until the other end closes.
pub async fn discard(mut stream: Stream) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while stream.read(&mut buffer).await? > 0 {}
    Ok(())
}

//! One HTTP/1.1 exchange on a stream that the caller dialled. No redirects, no proxies, no pool.

use std::io;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;

use crate::os::net::Stream;

/// Dropping the future closes the stream, which tells the server that nobody is waiting.
pub async fn exchange(
    stream: Stream,
    request: Request<Bytes>,
    max_response: usize,
) -> io::Result<Response<Bytes>> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let exchange = async {
        let response = sender.send_request(request.map(Full::new)).await;
        let (head, body) = response.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, max_response).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    // A connection that ends first has left its result or its error with `exchange`.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        response = exchange => response,
        never = drive => never,
    }
}

//! What callers rely on in the HTTP client, seen from the server's end of each connection.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http::Request;
use keystile::domain::Address;
use keystile::protocol::http::{Client, Connector, SendError};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::in_time;

const END_OF_HEAD: &str = "\r\n\r\n";
const EMPTY_RESPONSE: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";

fn pooled_client() -> (Client, UnboundedReceiver<DuplexStream>) {
    let (opened, connections) = unbounded_channel();
    let connector = Connector::InProcess(Arc::new(move || {
        let (ours, theirs) = duplex(4096);
        opened.send(theirs).unwrap();
        Box::new(ours)
    }));
    (Client::pooled(connector), connections)
}

fn get() -> Request<()> {
    Request::get("/").body(()).unwrap()
}

async fn read_until(connection: &mut DuplexStream, end: &str) {
    let mut text = Vec::new();
    while !text.ends_with(end.as_bytes()) {
        text.push(in_time(connection.read_u8()).await.unwrap());
    }
}

/// Makes one request, which must open a connection, and returns that connection.
async fn exchange(
    client: &Client,
    connections: &mut UnboundedReceiver<DuplexStream>,
) -> DuplexStream {
    let (response, connection) = tokio::join!(client.send(get()), async {
        let mut connection = in_time(connections.recv()).await.unwrap();
        read_until(&mut connection, END_OF_HEAD).await;
        connection.write_all(EMPTY_RESPONSE).await.unwrap();
        connection
    });
    assert_eq!(response.unwrap().status(), 204);
    tokio::task::yield_now().await;
    connection
}

#[tokio::test]
async fn a_failure_to_connect_says_that_nothing_was_sent() {
    let folder = tempfile::tempdir().unwrap();
    let client = Client::new(Connector::Listener(Address::Unix(folder.path().join("absent"))));
    assert!(matches!(client.send(get()).await, Err(SendError::NotSent(_))));
}

#[tokio::test]
async fn a_request_written_to_a_reused_connection_is_not_resent() {
    let (client, mut connections) = pooled_client();
    let mut reused = exchange(&client, &mut connections).await;
    let close = async move { read_until(&mut reused, END_OF_HEAD).await };
    let (response, ()) = tokio::join!(in_time(client.send(get())), close);
    assert!(matches!(response, Err(SendError::Broken(_))));
    assert!(connections.is_empty());
}

#[tokio::test]
async fn a_request_is_checked_again_if_its_reused_connection_turns_out_closed() {
    let (client, mut connections) = pooled_client();
    drop(exchange(&client, &mut connections).await);
    let is_allowed = Cell::new(true);
    let only_once = || async { is_allowed.replace(false).then_some(()).ok_or("refused") };
    let sent = in_time(client.send_checked(get().map(Body::from), only_once)).await;
    assert!(matches!(sent, Err("refused")) && connections.is_empty());
}

#[tokio::test]
async fn a_request_that_has_been_written_is_not_checked_again() {
    let ((client, mut connections), is_allowed) = (pooled_client(), Cell::new(true));
    let check = || async { is_allowed.get().then_some(()).ok_or("refused") };
    let (sent, _open) = tokio::join!(client.send_checked(get().map(Body::from), check), async {
        let mut connection = in_time(connections.recv()).await.unwrap();
        read_until(&mut connection, END_OF_HEAD).await;
        is_allowed.set(false);
        connection.write_all(EMPTY_RESPONSE).await.unwrap();
        connection
    });
    assert_eq!(sent.unwrap().unwrap().status(), 204);
}

#[tokio::test]
async fn a_connection_is_not_reused_after_three_idle_seconds() {
    let (client, mut connections) = pooled_client();
    let _idle = exchange(&client, &mut connections).await;
    tokio::time::sleep(Duration::from_millis(3100)).await;
    exchange(&client, &mut connections).await;
}

#[tokio::test]
async fn bodies_stream_and_dropping_the_response_hangs_up() {
    let (client, mut connections) = pooled_client();
    let endless = stream::iter([io::Result::Ok("first part")]).chain(stream::pending());
    let request = Request::post("/").body(Body::from_stream(endless)).unwrap();
    let (response, mut connection) = tokio::join!(client.send(request), async {
        let mut connection = connections.recv().await.unwrap();
        read_until(&mut connection, "first part").await;
        connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n").await.unwrap();
        connection
    });
    drop(response.unwrap());
    in_time(connection.read_to_end(&mut Vec::new())).await.unwrap();
}

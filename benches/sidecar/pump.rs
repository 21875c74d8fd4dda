//! The least that a proxy can cost on our runtime and HTTP library. It carries each body to a child
//! and the child's next line back, and parses neither.

use std::process::Stdio;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

type Pipes = Mutex<(ChildStdin, ChildStdout, BytesMut)>;

pub async fn serve(address: &str, server: &[String]) {
    let mut command = Command::new(&server[0]);
    let mut child =
        command.args(&server[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let pipes = (
        child.stdin.take().unwrap(),
        child.stdout.take().unwrap(),
        BytesMut::with_capacity(4 << 20),
    );
    let (pipes, listener) =
        (Arc::new(Mutex::new(pipes)), TcpListener::bind(address).await.unwrap());
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let pipes = pipes.clone();
        let answer = service_fn(move |request| carry(pipes.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
    }
}

async fn carry(
    pipes: Arc<Pipes>,
    request: Request<Incoming>,
) -> http::Result<Response<Full<Bytes>>> {
    if request.method() != Method::POST {
        return Response::builder().status(405).body(Full::default());
    }
    let body = request.collect().await.unwrap().to_bytes();
    let (input, output, line) = &mut *pipes.lock().await;
    input.write_all(&[&body[..], b"\n"].concat()).await.unwrap();
    if memchr::memmem::find(&body, br#""id":"#).is_none() {
        return Response::builder().status(202).body(Full::default());
    }
    line.reserve(2 << 20);
    while !line.ends_with(b"\n") {
        assert!(output.read_buf(line).await.unwrap() > 0);
    }
    Response::builder()
        .header("content-type", "application/json")
        .body(line.split().freeze().into())
}

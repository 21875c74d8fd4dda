//! One HTTP connection, on which requests go exactly as written. The test suite uses it too.

use std::io;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use keystile::domain::Address;
use keystile::os::net::connect;
use tokio_util::task::AbortOnDropHandle;

/// Dropping it hangs up.
pub struct Connection {
    sender: SendRequest<String>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub async fn open(address: &Address) -> io::Result<Self> {
        let stream = TokioIo::new(connect(address).await?);
        let (sender, driver) = handshake(stream).await.map_err(io::Error::other)?;
        Ok(Self { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    pub async fn send(&mut self, request: Request<String>) -> io::Result<Response<Incoming>> {
        self.sender.send_request(request).await.map_err(io::Error::other)
    }
}

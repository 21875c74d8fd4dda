//! Asking a sidecar's admin listener.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::HOST;
use tokio::time::timeout;

use crate::domain::Address;
use crate::os::net::connect;
use crate::protocol::http::exchange;

const PATIENCE: Duration = Duration::from_secs(3);
const LARGEST_ANSWER: usize = 16 << 20;

/// The body, if the answer is a success. A listener on every address is asked on loopback.
pub async fn get(listener: &Address, route: &str) -> io::Result<Option<String>> {
    let mut address = listener.clone();
    if let Address::Tcp(socket) = &mut address
        && socket.ip().is_unspecified()
    {
        socket.set_ip(if socket.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let request = Request::get(route)
        .header(HOST, "localhost")
        .body(Bytes::new())
        .map_err(io::Error::other)?;
    let ask = async { exchange(connect(&address).await?, request, LARGEST_ANSWER).await };
    let response = timeout(PATIENCE, ask).await.map_err(|_| io::ErrorKind::TimedOut)??;
    Ok(response.status().is_success().then(|| String::from_utf8_lossy(response.body()).into()))
}

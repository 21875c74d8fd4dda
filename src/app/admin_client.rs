//! Asking a sidecar's admin listener.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use http::Request;

use crate::domain::Address;
use crate::protocol::http::{Client, Connector};

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_RESPONSE: usize = 16 << 20;

/// Returns the body, or `None` unless the status is a success.
/// A listener on every address is asked on loopback.
pub async fn get(listener: &Address, route: &str) -> io::Result<Option<String>> {
    let mut address = listener.clone();
    if let Address::Tcp(socket) = &mut address
        && socket.ip().is_unspecified()
    {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        socket.set_ip(if socket.is_ipv4() { v4 } else { v6 });
    }
    let request = Request::get(route).body(()).map_err(io::Error::other)?;
    let client = Client::new(Connector::Listener(address));
    let response = client.fetch(request, MAX_RESPONSE, TIMEOUT).await?;
    Ok(response.status().is_success().then(|| String::from_utf8_lossy(response.body()).into()))
}

//! Serving the listeners of a fence. The address that a program dialled says which host it meant.

mod dns;
pub mod publish;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_util::sync::CancellationToken;
use toml::Spanned;

use super::client::Client;
use super::host::{HTTP, LOCALHOST};
use super::rules::{HostPattern, Name};
use super::{plain, tunnel::Tunnel};
use crate::domain::{HostPort, lock};
use crate::os::net::without_delay;
use crate::policy::Diagnostic;
use crate::sandbox::plan::Fence;
use crate::server::Place;
use dns::Names;

/// Each is a descriptor of ours.
const MAX_PORTS: usize = 64;

/// Returns the fence that lets these hosts be dialled.
pub fn plan<'a>(
    entries: impl Iterator<Item = &'a Spanned<String>>,
    more: &[HostPort],
) -> Result<Fence, Diagnostic> {
    let mut fence = Fence::default();
    let mut add = |host: Option<&str>, ports: Vec<u16>| {
        let address = host.and_then(|it| it.parse::<Ipv4Addr>().ok());
        let is_new = |it: &Ipv4Addr| {
            !(it.is_loopback()
                || it.is_multicast()
                || it.is_unspecified()
                || fence.addresses.contains(it))
        };
        fence.addresses.extend(address.filter(is_new));
        fence.ports.extend(ports);
        fence.ports.sort_unstable();
        fence.ports.dedup();
        fence.ports.len() <= MAX_PORTS
    };
    more.iter().for_each(|it| _ = add(Some(&it.host), vec![it.port]));
    for entry in entries {
        let pattern = HostPattern::of_allow(entry)?;
        let exact = if let Name::Exact(host) = &pattern.name { Some(host.as_str()) } else { None };
        if !add(exact, pattern.ports()) {
            return Err(Diagnostic::at(
                entry,
                format!("a fence can have at most {MAX_PORTS} different ports"),
            ));
        }
    }
    Ok(fence)
}

/// One fence, and who is inside it.
pub struct Inside {
    pub client: Arc<dyn Client>,
    /// Whose places its connections take.
    pub owner: String,
    pub stop: CancellationToken,
}

impl Inside {
    pub async fn serve(self, dns: UdpSocket, listeners: Vec<TcpListener>) {
        let ports =
            Vec::from_iter(listeners.iter().filter_map(|it| Some(it.local_addr().ok()?.port())));
        let names = Mutex::default();
        let accepting = join_all(listeners.iter().map(|it| self.accept(it, &names)));
        let all = async { tokio::join!(dns::serve(dns, &*self.client, &ports, &names), accepting) };
        self.stop.run_until_cancelled(all).await;
    }

    async fn accept(&self, listener: &TcpListener, names: &Mutex<Names>) {
        loop {
            let stream = publish::accept(listener).await;
            let Ok(dialled) = stream.local_addr() else { continue };
            let name = lock(names).name_at(dialled.ip());
            let mut to = HostPort {
                host: name.unwrap_or_else(|| dialled.ip().to_string()),
                port: dialled.port(),
            };
            // Loopback has two spellings.
            if dialled.ip() == IpAddr::V4(Ipv4Addr::LOCALHOST) && !self.client.is_listed(&to) {
                to.host = LOCALHOST.into();
            }
            // Further connections wait in the kernel's backlog meanwhile.
            let place = self.client.egress().places.take(&self.owner).await;
            let serving = connect(Arc::clone(&self.client), stream, to, place);
            tokio::spawn(self.stop.clone().run_until_cancelled_owned(serving));
        }
    }
}

async fn connect(client: Arc<dyn Client>, stream: TcpStream, to: HostPort, place: Place) {
    let Ok(stream) = without_delay(stream) else { return };
    if client.is_intercepted(&to) {
        client.intercept(stream, to, place).await;
    } else if to.port == HTTP {
        client.converse(stream, plain::routes(Arc::clone(&client), to, place)).await;
    } else if let Ok(tunnel) = Tunnel::open(&*client, to).await {
        tunnel.run(&*client, stream).await;
    }
}

//! `network.publish`: letting this machine's loopback reach a server inside the fence.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::modules::network::{egress::Egress, tunnel::Copying};
use crate::os::net;
use crate::sandbox::confine::FenceLink;

const OWNER: &str = "published ports";

pub fn bind(port: u16) -> Result<TcpListener, String> {
    net::listen((Ipv4Addr::LOCALHOST, port).into())
        .map_err(|error| format!("cannot publish port {port}: {error}"))
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Usually no descriptor is free, and an immediate retry would spin.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

pub async fn serve(listener: TcpListener, link: Arc<FenceLink>, egress: Arc<Egress>) {
    loop {
        let outer = accept(&listener).await;
        let (place, link) = (egress.places.take(OWNER).await, Arc::clone(&link));
        let copying = Copying::new(egress.budget.share(OWNER), || true);
        tokio::spawn(async move {
            let (_place, Some(inner)) = (place, dial_in(&outer, &link).await) else { return };
            let _ = outer.set_nodelay(true).and(inner.set_nodelay(true));
            let ((from_outer, to_outer), (from_inner, to_inner)) =
                (outer.into_split(), inner.into_split());
            copying
                .both(
                    copying.copy(from_outer, to_inner, None),
                    copying.copy(from_inner, to_outer, None),
                )
                .await;
        });
    }
}

async fn dial_in(outer: &TcpStream, link: &FenceLink) -> Option<TcpStream> {
    let port = outer.local_addr().ok()?.port();
    for address in [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)] {
        if let Ok(stream) = link.connect((address, port).into()).await {
            return Some(stream);
        }
    }
    None
}

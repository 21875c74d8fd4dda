//! The port on loopback to which a browser returns.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::extract::Request;
use axum::response::IntoResponse;
use http::StatusCode;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::domain::{Address, ServerUrl};
use crate::os::net::{Access, Listener};
use crate::server::listener::{self, Capacity, Routes};

const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Callback {
    pub url: String,
    listener: Listener,
}

/// Returns one member of the query of a URL, or of a path.
pub fn query_member(url: &str, wanted: &str) -> Option<String> {
    let query = url.split('#').next()?.split_once('?')?.1;
    url::form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| name == wanted)
        .map(|(_, value)| value.into())
}

impl Callback {
    /// Without a URL, it takes any free port.
    pub async fn open(fixed: Option<&ServerUrl>) -> io::Result<Self> {
        let (address, port) =
            fixed.map(ServerUrl::host_port).map_or((None, 0), |it| (it.ip(), it.port));
        let address =
            Address::Tcp(SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port));
        let listener = Listener::bind(&address, Access::Anyone).await?;
        let url = fixed.map_or(listener.address()?.to_url() + "/callback", |it| it.as_str().into());
        Ok(Self { url, listener })
    }

    /// Returns the first URL that has this `state`. Any web page can send others.
    pub async fn wait(self, state: String) -> Option<String> {
        let ((sender, mut receiver), stop) = (mpsc::channel(1), CancellationToken::new());
        let answered = stop.clone();
        let routes = Routes::new(move |request: Request| {
            let url = format!("http://localhost/?{}", request.uri().query().unwrap_or_default());
            let answer = if query_member(&url, "state").as_ref() == Some(&state) {
                let _ = sender.try_send(url);
                answered.cancel();
                (
                    StatusCode::OK,
                    "Keystile has the answer. You can close this page, and return to the terminal.\n",
                )
            } else {
                (StatusCode::BAD_REQUEST, "This is not the answer that Keystile waits for.\n")
            };
            std::future::ready(answer.into_response())
        });
        listener::serve(
            self.listener,
            routes,
            Capacity::of(&Default::default()).control,
            READ_TIMEOUT,
            stop,
        )
        .await;
        receiver.try_recv().ok()
    }
}

//! Plain HTTP to an allowed host. It is not tunnelled, so that each request's `Host` is checked.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::TRANSFER_ENCODING;
use http::{StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;

use super::client::{Client, Opened};
use super::egress::{Way, unreachable};
use super::flow::Flow;
use super::headers;
use super::host::{HTTP, HTTPS};
use super::rules::REFUSED_METHODS;
use super::tunnel::Copying;
use crate::domain::{Code, HostPort, Refusal};
use crate::engine::LeaseError;
use crate::protocol::dial::send_once;
use crate::protocol::tls::Trust;
use crate::server::Place;
use crate::server::listener::{Routes, Slot};

const MAX_SILENCE: Duration = Duration::from_secs(600);

/// Returns what answers on a connection that was made to this host.
pub fn routes(client: Arc<dyn Client>, to: HostPort, place: Place) -> Routes {
    let (to, place) = (Arc::new(to), Arc::new(place));
    Routes::new(move |request| {
        let (client, to, place) = (Arc::clone(&client), Arc::clone(&to), Arc::clone(&place));
        async move { forward(&*client, (&to, false), place, request).await.into_response() }
    })
}

/// With `is_secure`, the client has left TLS to us.
pub async fn forward(
    client: &dyn Client,
    (to, is_secure): (&HostPort, bool),
    place: Arc<Place>,
    mut request: Request,
) -> Result<Response, Refusal> {
    let checked = headers::check_host(&request, to, if is_secure { HTTPS } else { HTTP });
    let echoes =
        REFUSED_METHODS.iter().any(|it| it.eq_ignore_ascii_case(request.method().as_str()));
    let checked = checked.and(if echoes {
        Err(Refusal::new(Code::Denied, "This method is always refused."))
    } else {
        Ok(())
    });
    checked.map_err(|why| client.reject(Some(to), why))?;
    let slot = request.extensions().get::<Slot>().cloned();
    let switch = headers::is_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let (mut head, body) = request.into_parts();
    headers::remove_hop_by_hop(&mut head.headers);
    let target = head.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
    let Opened { way, grant, share } =
        client.open(to, &headers::as_text(&target, &head.headers)).await?;
    let egress = Arc::clone(client.egress());
    // A corporate proxy's error page could quote the password that we gave it.
    let mask = matches!(way, Way::Through(_)).then(|| egress.secrets.mask());
    let flow = Flow::new(share, MAX_SILENCE, place, move || egress.check(&grant).map(drop));
    head.extensions.clear();
    head.version = Version::HTTP_11;
    let mut request = Request::from_parts(head, flow.upload(Bytes::new(), body));
    let address = way.address();
    let sent = async {
        let uri = |text: String| text.parse::<Uri>().map_err(unreachable);
        let stream = match way {
            // Proxies often refuse a tunnel to port 80.
            Way::Through(proxy) if !is_secure => {
                *request.uri_mut() = uri(format!("http://{to}{target}"))?;
                proxy.dial_for(&mut request).await.map_err(unreachable)?
            }
            way => {
                let mut stream = way.into_stream(to).await?;
                if is_secure {
                    stream =
                        Trust::default().secure(stream, &to.host).await.map_err(unreachable)?;
                }
                *request.uri_mut() = uri(target)?;
                stream
            }
        };
        // The dial may have taken long.
        flow.check_lease()?;
        if address.is_some_and(|it| !client.may_reach(to, it)) {
            return Err(LeaseError::PolicyChanged.into());
        }
        send_once(stream, request).await.map_err(unreachable)
    };
    let mut response =
        flow.watch(false, sent).await.flatten().map_err(|why| client.reject(Some(to), why))?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let ours = switch
            .ok_or_else(|| client.reject(Some(to), unreachable("it switched protocols unasked")))?;
        let (theirs, flow) = (hyper::upgrade::on(&mut response), Arc::clone(&flow));
        tokio::spawn(async move {
            let Ok(both) = tokio::try_join!(ours, theirs) else { return };
            slot.inspect(Slot::release_as_tunnel);
            let [(from_client, to_client), (from_server, to_server)] =
                [both.0, both.1].map(|it| tokio::io::split(TokioIo::new(it)));
            let copying = Copying::new(flow.share.clone(), || flow.is_live());
            copying
                .both(
                    copying.copy(from_client, to_server, None),
                    copying.copy(from_server, to_client, None),
                )
                .await;
        });
    }
    let (mut head, body) = response.into_parts();
    headers::remove_hop_by_hop(&mut head.headers);
    if headers::is_plainly_framed(&head.headers) {
        head.headers.remove(TRANSFER_ENCODING);
    }
    head.version = Version::HTTP_11;
    let body = flow.download(&head.headers, Body::new(body), mask);
    Ok(Response::from_parts(head, body))
}

//! The requests of OAuth. A server's metadata chooses their URLs, so each address is checked.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST};
use http::{Request, Response};
use rmcp::transport::auth::{
    OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest,
};
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::domain::address_class::{Class, class_of};
use crate::domain::{HostPort, ServerUrl};
use crate::protocol::http::{Client, Connector};
use crate::protocol::{dial::Dialer, tls::Trust};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE: usize = 256 << 10;

pub struct Http {
    pub server: ServerUrl,
    pub trust: Trust,
    pub dialer: Dialer,
}

impl OAuthHttpClient for Http {
    fn execute(
        &self,
        OAuthHttpRequest { request, .. }: OAuthHttpRequest,
    ) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move { timeout(TIMEOUT, self.fetch(request)).await? })
    }
}

impl Http {
    async fn fetch(
        &self,
        mut request: Request<Vec<u8>>,
    ) -> Result<Response<Vec<u8>>, OAuthHttpClientError> {
        let url: ServerUrl = request.uri().to_string().parse()?;
        let (server, length) = (url.host_port(), request.body().len());
        request.headers_mut().insert(HOST, url.authority().parse()?);
        request.headers_mut().extend((length > 0).then(|| (CONTENT_LENGTH, length.into())));
        let (connect_to, tls) =
            (self.checked_address(&server).await?, url.is_secure().then(|| self.trust.clone()));
        // The proxy has been chosen by the host's name, and must not be chosen again by its address.
        let dialer = if connect_to.is_some() { Dialer::default() } else { self.dialer.clone() };
        let client = Client::new(Connector::Remote { server, tls, connect_to, dialer });
        Ok(client.fetch(request, MAX_RESPONSE, TIMEOUT).await?.map(Vec::from))
    }

    /// Another host than the server's may be private, or on loopback, only if the server is too.
    /// Returns `None` if the host is to be dialled by its name.
    async fn checked_address(&self, to: &HostPort) -> io::Result<Option<HostPort>> {
        let own = self.server.host_port();
        let is_left_to_proxy = self.dialer.proxy_for(to).is_some()
            && to.ip().is_none_or(|it| class_of(it) == Class::Public);
        if to.host == own.host || to.is_loopback() && own.is_loopback() || is_left_to_proxy {
            return Ok(None);
        }
        let is_inside = own.is_loopback()
            || addresses(&own)
                .await
                .is_ok_and(|all| all.iter().all(|it| class_of(*it) == Class::Private));
        let reach = if is_inside { Class::Private } else { Class::Public };
        let allowed = addresses(to)
            .await?
            .into_iter()
            .filter(|it| class_of(*it) <= reach)
            .min_by_key(IpAddr::is_ipv6);
        let refused = || {
            io::Error::other(format!(
                "the server sends us to {}, whose address is not public",
                to.host
            ))
        };
        Ok(Some(HostPort { host: allowed.ok_or_else(refused)?.to_string(), port: to.port }))
    }
}

async fn addresses(of: &HostPort) -> io::Result<Vec<IpAddr>> {
    Ok(lookup_host((of.host.as_str(), of.port)).await?.map(|it| it.ip()).collect())
}

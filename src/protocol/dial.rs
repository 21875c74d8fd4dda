//! The one way out to other machines: directly, or through a corporate proxy.

use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use axum::body::Body;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;

use super::tls::Trust;
use crate::domain::HostPort;
use crate::os::net::{self, Stream};

/// The most that one connection's reader holds of a body that streams.
pub const STREAM_BUFFER: usize = 64 << 10;

static FROM_ENVIRONMENT: LazyLock<Arc<Matcher>> = LazyLock::new(|| Matcher::from_env().into());

/// The default dials directly.
#[derive(Clone, Default)]
pub struct Dialer(Option<Arc<Matcher>>);

pub struct Proxy(Intercept);

impl Dialer {
    /// Obeys `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, in either case.
    pub fn from_environment() -> Self {
        Self(Some(Arc::clone(&FROM_ENVIRONMENT)))
    }

    /// Returns `None` if it is not the URL of an HTTP proxy.
    pub fn through(url: &str) -> Option<Self> {
        let matcher = Matcher::builder().all(url).build();
        let found = matcher.intercept(&Uri::from_static("https://any.invalid")).map(Proxy);
        found.filter(|it| url.contains("://") && it.address().is_ok())?;
        Some(Self(Some(matcher.into())))
    }

    pub fn proxy_for(&self, to: &HostPort) -> Option<Proxy> {
        let scheme = if to.port == 80 { "http" } else { "https" };
        let matcher = self.0.as_ref().filter(|_| !to.is_loopback())?;
        matcher.intercept(&format!("{scheme}://{to}").parse().ok()?).map(Proxy)
    }

    /// Returns each proxy's user and password, as they are sent.
    pub fn credentials(&self) -> impl Iterator<Item = String> {
        let proxies = [80, 443]
            .into_iter()
            .filter_map(|port| self.proxy_for(&HostPort { host: "any.invalid".into(), port }));
        proxies
            .filter_map(|it| Some(it.0.basic_auth()?.to_str().ok()?.strip_prefix("Basic ")?.into()))
    }

    pub async fn connect(&self, to: &HostPort) -> io::Result<Stream> {
        match self.proxy_for(to) {
            Some(proxy) => proxy.tunnel(to).await,
            None => {
                let dialled = net::connect_tcp((to.host.as_str(), to.port)).await;
                dialled.map_err(|error| self.with_hint(to, error))
            }
        }
    }

    /// Adds the likely cause to the failure of a direct dial.
    pub fn with_hint(&self, to: &HostPort, error: io::Error) -> io::Error {
        if self.0.is_some() || Self::from_environment().proxy_for(to).is_none() {
            return error;
        }
        let hint = r#"a proxy variable is set, which only `upstream.proxy = "env"` obeys"#;
        io::Error::new(error.kind(), format!("{error} ({hint})"))
    }
}

/// A proxy's URL may hold its password.
impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer").finish_non_exhaustive()
    }
}

impl Proxy {
    /// Returns where it is, and whether it speaks TLS.
    fn address(&self) -> io::Result<(HostPort, bool)> {
        let uri = self.0.uri();
        let is_secure = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err(io::Error::other("the proxy's URL must begin with http or https")),
        };
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let address = format!("{}:{port}", uri.host().unwrap_or_default()).parse();
        Ok((address.map_err(io::Error::other)?, is_secure))
    }

    /// Dials the proxy for a request whose URI is whole, and gives that request the proxy's password.
    pub async fn dial_for(&self, request: &mut Request<Body>) -> io::Result<Stream> {
        let (HostPort { host, port }, is_secure) = self.address()?;
        let cannot = |error| io::Error::other(format!("cannot reach the proxy: {error}"));
        let mut stream = net::connect_tcp((host.as_str(), port)).await.map_err(cannot)?;
        if is_secure {
            stream = Trust::default().secure(stream, &host).await.map_err(cannot)?;
        }
        let password = self.0.basic_auth().cloned();
        request.headers_mut().extend(password.map(|it| (PROXY_AUTHORIZATION, it)));
        Ok(stream)
    }

    /// The proxy resolves the name itself.
    pub async fn tunnel(&self, to: &HostPort) -> io::Result<Stream> {
        let request = Request::connect(to.to_string()).header(HOST, to.to_string());
        let mut request = request.body(Body::empty()).map_err(io::Error::other)?;
        let response = send_once(self.dial_for(&mut request).await?, request).await?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("the proxy answered {}", response.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
    }
}

/// Sends one request on a connection, which ends with the response.
pub async fn send_once(stream: Stream, request: Request<Body>) -> io::Result<Response<Incoming>> {
    let sending = async {
        let mut builder = http1::Builder::new();
        let handshake = builder.max_buf_size(STREAM_BUFFER).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    };
    sending.await.map_err(io::Error::other)
}

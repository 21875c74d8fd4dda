//! Where we listen and what we dial.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::{path::PathBuf, str::FromStr};

use url::{Position, Url};

/// A listener: `IP:PORT`, `localhost:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub const fn loopback(port: u16) -> Self {
        Self::Tcp(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port))
    }

    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().is_loopback(),
            Self::Unix(_) => true,
        }
    }

    /// Returns the value of `KEYSTILE_URL` for this listener.
    pub fn to_url(&self) -> String {
        match self {
            Self::Tcp(address) => format!("http://{address}"),
            Self::Unix(_) => self.to_string(),
        }
    }

    /// Reads `KEYSTILE_URL`. A token travels in clear, so it may only name this machine.
    pub fn from_url(url: &str) -> Option<Self> {
        let url = url.trim();
        let address = url.strip_prefix("http://").map_or(url, |rest| rest.trim_end_matches('/'));
        address.parse().ok().filter(Self::is_local)
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = r#"expected "IP:PORT", such as "127.0.0.1:7450", or "unix:PATH""#;
        let text = text.trim();
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("localhost", port)) => port.parse().map(Self::loopback).map_err(|_| EXPECTED),
            _ => text.parse().map(Self::Tcp).map_err(|_| EXPECTED),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A name or IP address (without brackets), and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl HostPort {
    fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_matches(['[', ']']).to_owned(), port }
    }

    fn of(url: &Url) -> Self {
        let port = url.port_or_known_default().unwrap_or_default();
        Self::new(url.host_str().unwrap_or_default(), port)
    }

    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Returns the address, if the host is one and not a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Reads the value of a `Host` header, where the port is optional.
    pub fn from_authority(text: &str) -> Option<Self> {
        text.parse().or_else(|_| format!("{text}:80").parse()).ok()
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl FromStr for HostPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = r#"expected "HOST:PORT", with no scheme"#;
        let (host, port) = text.trim().rsplit_once(':').ok_or(EXPECTED)?;
        let host = url::Host::parse(host).map_err(|_| EXPECTED)?;
        Ok(Self::new(&host.to_string(), port.parse().map_err(|_| EXPECTED)?))
    }
}

/// A relay's WebSocket URL. `http` and `https` are taken to mean `ws` and `wss`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelayUrl(Url);

impl RelayUrl {
    pub fn is_secure(&self) -> bool {
        self.0.scheme() == "wss"
    }

    pub fn host_port(&self) -> HostPort {
        HostPort::of(&self.0)
    }

    /// The value of the `Host` header.
    pub fn authority(&self) -> &str {
        &self.0[Position::BeforeHost..Position::AfterPort]
    }

    pub fn path_and_query(&self) -> &str {
        &self.0[Position::BeforePath..]
    }

    /// Returns the path under which its HTTP routes lie, with no slash at the end.
    pub fn base_path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    /// Returns the URL of that path.
    pub fn http_base(&self) -> String {
        let scheme = if self.is_secure() { "https" } else { "http" };
        format!("{scheme}://{}{}", self.authority(), self.base_path())
    }

    /// The URL as a relay expects it in an AUTH event.
    pub fn as_str(&self) -> &str {
        match self.path_and_query() {
            "/" => &self.0[..Position::AfterPort],
            _ => self.0.as_str(),
        }
    }
}

impl FromStr for RelayUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = r#"expected a relay URL, such as "wss://buzz.example""#;
        let mut url = Url::parse(text.trim()).map_err(|_| EXPECTED)?;
        let scheme = match url.scheme() {
            "ws" | "http" => "ws",
            "wss" | "https" => "wss",
            _ => return Err(EXPECTED),
        };
        url.set_scheme(scheme).map_err(|()| EXPECTED)?;
        if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
            return Err("a relay URL takes no user name, password or #fragment");
        }
        Ok(Self(url))
    }
}

/// The URL of a server or an API: `https`, or `http` on loopback.
#[derive(Clone, PartialEq, Eq)]
pub struct ServerUrl(Url);

impl ServerUrl {
    pub fn is_secure(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn host_port(&self) -> HostPort {
        HostPort::of(&self.0)
    }

    pub fn authority(&self) -> &str {
        &self.0[Position::BeforeHost..Position::AfterPort]
    }

    pub fn path_and_query(&self) -> &str {
        &self.0[Position::BeforePath..Position::AfterQuery]
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// Returns where a redirect leads, if that has the same scheme, host and port.
    pub fn join_within_origin(&self, location: &str) -> Option<Self> {
        self.0
            .join(location)
            .ok()
            .filter(|next| next.origin() == self.0.origin())?
            .as_str()
            .parse()
            .ok()
    }
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = r#"expected a URL such as "https://tracker.example/mcp""#;
        let url = Url::parse(text.trim()).map_err(|_| EXPECTED)?;
        match url.scheme() {
            _ if !url.username().is_empty() || url.password().is_some() => {
                Err("a URL takes no user name or password; use `bearer` or `headers`")
            }
            "https" => Ok(Self(url)),
            "http" if HostPort::of(&url).is_loopback() => Ok(Self(url)),
            "http" => Err("http is for loopback only; use https"),
            _ => Err(EXPECTED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relay_urls_have_one_spelling() {
        for (given, canonical, port) in [
            ("https://Buzz.Example/", "wss://buzz.example", 443),
            ("http://127.0.0.1:3000", "ws://127.0.0.1:3000", 3000),
            (" wss://buzz.example:443/team ", "wss://buzz.example/team", 443),
            ("ws://[::1]:81", "ws://[::1]:81", 81),
        ] {
            let url: RelayUrl = given.parse().unwrap();
            assert_eq!((url.as_str(), url.host_port().port), (canonical, port));
        }
        for bad in ["buzz.example", "localhost:3000", "ftp://x", "wss://a:b@x", "wss://"] {
            assert!(bad.parse::<RelayUrl>().is_err(), "{bad}");
        }
    }

    #[test]
    fn only_this_machine_counts_as_loopback() {
        let is_loopback = |host| HostPort::from_authority(host).is_some_and(|h| h.is_loopback());
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:7450", "[::1]", "[::1]:7450"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "localhost.example", "127.0.0.1.example:1", "a@localhost", "0.0.0.0"] {
            assert!(!is_loopback(host), "{host}");
        }
    }

    #[test]
    fn a_sidecar_url_must_be_local() {
        assert_eq!(Address::from_url("http://localhost:7450/"), Some(Address::loopback(7450)));
        assert_eq!(Address::from_url("unix:/run/a"), Some(Address::Unix("/run/a".into())));
        for url in ["http://192.0.2.1:7450", "https://127.0.0.1:1", "http://127.0.0.1:1/mcp/buzz"] {
            assert_eq!(Address::from_url(url), None, "{url}");
        }
    }
}

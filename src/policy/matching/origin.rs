//! The `scheme://user@host:port` of a URL, and one spelling for all that reach the same server.

use url::Host;

use super::segments::decode_once;
use crate::domain::text::fold_case;

const DEFAULT_PORTS: [(&str, u16); 5] =
    [("http", 80), ("https", 443), ("ws", 80), ("wss", 443), ("ftp", 21)];

/// Its parts as RFC 3986 splits them, so a backslash is an ordinary character.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub scheme: &'a str,
    pub user: Option<&'a str>,
    /// With its port.
    pub host: &'a str,
}

impl<'a> Origin<'a> {
    /// Takes a root from `split_root`. Returns `None` if that is not a URL's.
    pub fn split(root: &'a str) -> Option<Self> {
        let (scheme, authority) = root.split_once("://")?;
        let (user, host) = authority.rsplit_once('@').unzip();
        Some(Self { scheme, user, host: host.unwrap_or(authority) })
    }

    pub fn is_file(self) -> bool {
        self.scheme.eq_ignore_ascii_case("file")
    }

    pub fn is_web(self) -> bool {
        self.default_port().is_some()
    }

    fn default_port(self) -> Option<u16> {
        let is_ours = |(scheme, _): &(&str, u16)| scheme.eq_ignore_ascii_case(self.scheme);
        DEFAULT_PORTS.into_iter().find(is_ours).map(|(_, port)| port)
    }

    /// Returns it as written, but with no user, and no port that is not a number.
    pub fn bare(self) -> String {
        let (name, port) = split_port(self.host);
        let is_number = port.bytes().all(|byte| byte.is_ascii_digit());
        format!("{}://{}", self.scheme, if is_number { self.host } else { name })
    }

    /// Returns the canonical spelling with no port, and the port unless it is the default.
    pub fn canonical(self) -> (String, Option<u16>) {
        // Python's `urllib.request` decodes the host before it looks for a port.
        let host = decode_once(self.host);
        let (name, port) = split_port(&host);
        let port = port.trim().parse().ok().filter(|port| Some(*port) != self.default_port());
        (format!("{}://{}", self.scheme, canonical_host(name)), port)
    }
}

fn split_port(host: &str) -> (&str, &str) {
    let end = if host.starts_with('[') { host.find(']').map(|at| at + 1) } else { host.find(':') };
    let (name, port) = host.split_at(end.unwrap_or(host.len()));
    (name, port.strip_prefix(':').unwrap_or(port))
}

/// Covers international names, final dots, IPv4 in any base, and IPv4 inside IPv6.
fn canonical_host(name: &str) -> String {
    let without_zone = name.split_once('%').filter(|_| name.starts_with('['));
    let name = without_zone.map_or_else(|| fold_case(name), |(address, _)| format!("{address}]"));
    let name = name.trim().trim_end_matches('.');
    match Host::parse(name) {
        Ok(Host::Ipv6(address)) if let Some(inside) = address.to_ipv4_mapped() => {
            inside.to_string()
        }
        Ok(host) => host.to_string().trim_end_matches('.').to_owned(),
        Err(_) => name.to_owned(),
    }
}

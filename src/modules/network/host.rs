//! A host and port in their one spelling.

use http::uri::Authority;

use crate::domain::{HostPort, Refusal};

pub const HTTP: u16 = 80;
pub const HTTPS: u16 = 443;
pub const LOCALHOST: &str = "localhost";

/// Reads `HOST` or `HOST:PORT`. Any form of an IPv4 address, such as `0x7f.1`, becomes the usual one.
pub fn parse(text: &str, default_port: Option<u16>) -> Option<HostPort> {
    let has_port = !text.ends_with(']') && text.contains(':');
    let text = if has_port { text.to_owned() } else { format!("{text}:{}", default_port?) };
    let HostPort { host, port } = text.parse().ok().filter(|_| !text.contains(['%', '+', ' ']))?;
    let host = match host.parse::<std::net::IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.strip_suffix('.').unwrap_or(&host).to_owned(),
    };
    let to = HostPort { host, port };
    (port != 0 && (to.ip().is_some() || is_name(&to.host))).then_some(to)
}

pub fn of_authority(authority: &Authority, default_port: Option<u16>) -> Result<HostPort, Refusal> {
    parse(authority.as_str(), default_port)
        .ok_or_else(|| Refusal::invalid("Name the host as HOST:PORT, with no user."))
}

fn is_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    name.len() <= 253
        && name
            .split('.')
            .all(|label| (1..=63).contains(&label.len()) && label.bytes().all(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        for (given, canonical) in [
            ("Example.COM.", "example.com:443"),
            ("bücher.example:22", "xn--bcher-kva.example:22"),
            ("0x7f.1:0080", "127.0.0.1:80"),
            ("2130706433", "127.0.0.1:443"),
            ("[::ffff:7f00:1]", "127.0.0.1:443"),
            ("[2001:DB8:0::1]:1", "[2001:db8::1]:1"),
        ] {
            assert_eq!(parse(given, Some(443)).unwrap().to_string(), canonical);
        }
        for bad in
            ["", "a..b", "a:0", "a:", "a:65536", "u@a", "a/b", "a%2eb", "*", "::1", "a b", "a.."]
        {
            assert_eq!(parse(bad, Some(443)), None, "{bad}");
        }
    }
}

//! Dialling a host that a rule has allowed: only then is its name looked up, and only an address
//! that has been checked is dialled.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, select_ok};
use prometheus::{IntCounter, IntCounterVec};
use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};

use super::host::LOCALHOST;
use crate::domain::address_class::{Class, class_of, forms_of};
use crate::domain::{Code, HostPort, Refusal};
use crate::engine::{Action, LeaseError, Permit, SystemPermit, SystemPermits, Verifier};
use crate::os::net::{self, Stream};
use crate::policy::{Diagnostic, Request};
use crate::protocol::budget::Budget;
use crate::protocol::dial::{Dialer, Proxy};
use crate::server::{Host, Place, Places, Secrets};
use crate::{modules::network::rules, os};

const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// A host's next address is tried after this, in case the first one cannot be reached.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// What the agent's connections and those of fenced servers share.
pub struct Egress {
    dialer: Dialer,
    verifier: Verifier,
    pub(super) for_servers: SystemPermits<Connect>,
    pub(super) places: Places,
    pub(super) secrets: Arc<Secrets>,
    pub(super) budget: Arc<Budget>,
    pub(super) read_timeout: Duration,
    pub(super) bytes: [IntCounter; 2],
    pub(super) server_connections: IntCounterVec,
}

/// One connection to a host.
#[derive(Debug)]
pub struct Connect(pub(super) HostPort);

impl Action for Connect {
    fn request(&self) -> Request<'_> {
        host_request(&self.0)
    }

    fn audit_name(&self) -> Option<&str> {
        Some("connect")
    }

    fn asked_name(&self) -> Option<&str> {
        self.audit_name()
    }

    fn needs_turn(&self) -> bool {
        false
    }

    fn is_learned_at_once(&self) -> bool {
        false
    }
}

pub(super) fn host_request(to: &HostPort) -> Request<'static> {
    let host = crate::policy::Attribute::Text(to.to_string().into());
    Request::new(rules::NETWORK, rules::HOST).with(rules::HOST, host)
}

pub(super) enum Grant {
    Session(Permit<Connect>),
    /// A server's own `hosts` lists it.
    Server(SystemPermit<Connect>),
}

/// What a list of hosts says of one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    /// It may lead to addresses up to this class.
    Allowed(Class),
    Unlisted,
    Forbidden,
}

/// How an allowed host is to be reached.
pub(super) enum Way {
    Direct(Stream, IpAddr),
    Through(Box<Proxy>),
}

impl Egress {
    /// Returns the one of this load.
    pub fn of(host: &mut Host<'_>) -> Result<Arc<Self>, Diagnostic> {
        if let Some(known) = host.handles.get::<Arc<Self>>() {
            return Ok(Arc::clone(known));
        }
        let (metrics, limits) = (host.metrics, host.limits);
        let in_use =
            metrics.gauge("network_connections", "Connections to hosts and APIs that are open.")?;
        let bytes = metrics.counters(
            "network_bytes_total",
            "Bytes that went through tunnels.",
            &["direction"],
        )?;
        let help = "Connections and look-ups of fenced servers.";
        let count = limits.max_connections.get().min(os::max_descriptors() / 8).max(1);
        host.dialer.credentials().for_each(|it| host.secrets.add_spelling(&it));
        let egress = Arc::new(Self {
            dialer: host.dialer.clone(),
            verifier: host.verifier,
            for_servers: host.take()?,
            places: Places::new(count, in_use),
            secrets: Arc::clone(&host.secrets),
            budget: Arc::clone(&host.budget),
            read_timeout: limits.read_timeout.0,
            bytes: ["out", "in"].map(|direction| bytes.with_label_values(&[direction])),
            server_connections: metrics.counters(
                "network_server_connections_total",
                help,
                &["target", "decision"],
            )?,
        });
        host.handles.insert(Arc::clone(&egress));
        Ok(egress)
    }

    /// Starts a fenced server's counters at zero, so that an alert sees their first step.
    pub fn announce_server(&self, name: &str) {
        for decision in ["allow", "deny"] {
            self.server_connections.with_label_values(&[name, decision]);
        }
    }

    pub(super) async fn place(&self, owner: &str) -> Result<Place, Refusal> {
        let full = "This session has as many connections as it may (max_connections, and `ulimit -n`). Close one.";
        timeout(self.read_timeout, self.places.take(owner))
            .await
            .map_err(|_| Refusal::new(Code::Overloaded, full))
    }

    pub(super) fn check<'g>(&self, grant: &'g Grant) -> Result<&'g HostPort, LeaseError> {
        let Connect(to) = match grant {
            Grant::Session(permit) => self.verifier.check(permit, os::now()),
            Grant::Server(permit) => self.verifier.check_system(permit),
        }?;
        Ok(to)
    }

    /// `listing` asks the list that gave the grant.
    pub(super) async fn open(
        &self,
        grant: &Grant,
        listing: impl Fn(&HostPort) -> Listing,
    ) -> Result<Way, Refusal> {
        let to = self.check(grant)?;
        if let Some(proxy) = self.dialer.proxy_for(to) {
            return Ok(Way::Through(proxy.into()));
        }
        let failed = |error| unreachable(self.dialer.with_hint(to, error));
        let addresses: Vec<IpAddr> = match to.ip() {
            Some(address) => vec![address],
            None if to.host == LOCALHOST => {
                vec![[127, 0, 0, 1].into(), [0, 0, 0, 0, 0, 0, 0, 1].into()]
            }
            None => {
                let found =
                    in_time(lookup_host((to.host.as_str(), to.port))).await.map_err(failed)?;
                found.map(|address| address.ip().to_canonical()).take(MAX_ADDRESSES).collect()
            }
        };
        let checked =
            addresses.into_iter().map(|it| check_address(to, it, net::is_own_address, &listing));
        let (good, bad): (Vec<_>, Vec<_>) = checked.partition(Result::is_ok);
        if good.is_empty() {
            return Err(bad
                .into_iter()
                .find_map(Result::err)
                .unwrap_or_else(|| failed(io::ErrorKind::NotFound.into())));
        }
        self.check(grant)?;
        let dial = |(address, earlier): (SocketAddr, u32)| {
            async move {
                if earlier > 0 {
                    sleep(STAGGER * earlier).await;
                }
                net::connect_tcp(address).await.map(|stream| Way::Direct(stream, address.ip()))
            }
            .boxed()
        };
        let attempts = Vec::from_iter(good.into_iter().flatten().zip(0..).map(dial));
        Ok(in_time(select_ok(attempts)).await.map_err(failed)?.0)
    }
}

impl Way {
    /// Returns `None` if a corporate proxy is to dial.
    pub fn address(&self) -> Option<IpAddr> {
        if let Self::Direct(_, address) = self { Some(*address) } else { None }
    }

    pub async fn into_stream(self, to: &HostPort) -> Result<Stream, Refusal> {
        match self {
            Self::Direct(stream, _) => Ok(stream),
            Self::Through(proxy) => in_time(proxy.tunnel(to)).await.map_err(unreachable),
        }
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(DIAL_TIMEOUT, work).await?
}

pub(super) fn unreachable(error: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Code::UpstreamFailed,
        format!("The host is allowed, and cannot be reached: {error}."),
    )
}

pub(super) fn own_listener() -> Refusal {
    Refusal::new(Code::Denied, "This is one of Keystile's own listeners, which no rule opens.")
}

/// Decides whether an allowed host may lead to this address.
fn check_address(
    to: &HostPort,
    address: IpAddr,
    is_own: impl Fn(IpAddr) -> bool,
    listing: impl Fn(&HostPort) -> Listing,
) -> Result<SocketAddr, Refusal> {
    let denied =
        |why: &str| Err(Refusal::new(Code::Denied, format!("The host is allowed, but {why}")));
    let named = |host: String| listing(&HostPort { host, port: to.port });
    let is_local = address.is_loopback() || address.is_unspecified();
    let is_own = is_local || forms_of(address).any(is_own);
    let spellings =
        forms_of(address).map(|it| it.to_string()).chain(is_local.then(|| LOCALHOST.into()));
    let listings: Vec<Listing> = spellings.map(named).collect();
    let class = if is_own { Class::Special } else { class_of(address) };
    let is_reached = |it: &Listing| matches!(it, Listing::Allowed(reach) if *reach >= class);
    match class {
        _ if is_own && net::is_own_port(to.port) => Err(own_listener()),
        _ if listings.contains(&Listing::Forbidden) => denied("a `deny` covers its address."),
        _ if is_reached(&listing(to)) || listings.iter().any(is_reached) => {
            Ok((address, to.port).into())
        }
        Class::Special => denied(
            "its address is loopback, link-local or this machine's own. `hosts` must spell out that address, or `localhost`.",
        ),
        _ => {
            denied("only by a wildcard, and its address is private. `hosts` must name it exactly.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_only_to_the_addresses_that_its_rule_reaches() {
        let own: IpAddr = "203.0.113.7".parse().unwrap();
        let reaches = |reach, address: &str, other: (&str, Listing)| {
            let listing = |it: &HostPort| match it.host.as_str() {
                "a.example" => Listing::Allowed(reach),
                host if host == other.0 => other.1,
                _ => Listing::Unlisted,
            };
            check_address(
                &"a.example:1".parse().unwrap(),
                address.parse().unwrap(),
                |it| it == own,
                listing,
            )
            .is_ok()
        };
        let (none, spelt) = (("", Listing::Unlisted), Listing::Allowed(Class::Special));
        assert!(
            reaches(Class::Public, "192.0.2.1", none) && !reaches(Class::Public, "10.0.0.1", none)
        );
        assert!(reaches(Class::Private, "10.0.0.1", none));
        for address in [
            "127.0.0.1",
            "::1",
            "0.0.0.0",
            "169.254.169.254",
            "64:ff9b::a9fe:a9fe",
            "203.0.113.7",
            "64:ff9b::cb00:7107",
        ] {
            assert!(!reaches(Class::Private, address, none), "{address}");
        }
        assert!(reaches(Class::Public, "127.0.0.1", ("localhost", spelt)));
        assert!(reaches(Class::Public, "169.254.1.1", ("169.254.1.1", spelt)));
        assert!(!reaches(Class::Private, "169.254.169.254", ("localhost", spelt)));
        assert!(!reaches(Class::Private, "64:ff9b::c000:201", ("192.0.2.1", Listing::Forbidden)));
    }
}

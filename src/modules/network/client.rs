//! Whoever uses the network: a session, or a server inside a fence.

use std::{net::IpAddr, sync::Arc};

use futures_util::future::BoxFuture;

use super::egress::{Egress, Grant, Way};
use crate::domain::{HostPort, Refusal};
use crate::os::net::Stream;
use crate::protocol::budget::Share;
use crate::server::Place;
use crate::server::listener::Routes;

pub trait Client: Send + Sync + 'static {
    fn egress(&self) -> &Arc<Egress>;

    /// Whether it may connect to the host as that is spelt.
    fn is_listed(&self, to: &HostPort) -> bool;

    /// Records that it has looked up a host which is not listed.
    fn refuse_lookup<'a>(&'a self, to: &'a HostPort) -> BoxFuture<'a, ()>;

    /// Decides one connection, and dials. `head` is what will be sent first, to be screened.
    fn open<'a>(
        &'a self,
        to: &'a HostPort,
        head: &'a str,
    ) -> BoxFuture<'a, Result<Opened, Refusal>>;

    /// Whether the rules still let the host lead to this address. A reload may have denied that.
    fn may_reach(&self, _: &HostPort, _: IpAddr) -> bool {
        true
    }

    /// Records a refusal that no rule made, and returns it.
    fn reject(&self, to: Option<&HostPort>, refusal: Refusal) -> Refusal;

    /// Serves a connection's HTTP requests.
    fn converse(&self, stream: Stream, routes: Routes) -> BoxFuture<'static, ()>;

    /// Whether the host is an API's, which is never tunnelled.
    fn is_intercepted(&self, _: &HostPort) -> bool {
        false
    }

    /// Serves a connection to such a host.
    fn intercept(self: Arc<Self>, _: Stream, _: HostPort, _: Place) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

pub struct Opened {
    pub way: Way,
    pub grant: Grant,
    pub share: Share,
}

//! `[servers.NAME] hosts`: a child server inside a fence of its own.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt, ready};
use tokio_util::sync::{CancellationToken, DropGuard};
use toml::Spanned;
use tracing::warn;

use super::client::{Client, Opened};
use super::egress::{Connect, Egress, Grant, Listing};
use super::fence::{self, Inside};
use super::rules::HostPattern;
use crate::domain::{Code, HostPort, Refusal, lock, text::printable};
use crate::os::net::Stream;
use crate::policy::{Diagnostic, Table, Vars};
use crate::sandbox::confine::FenceLink;
use crate::sandbox::plan::{Fence, Isolation};
use crate::server::listener::{self, Routes};

const MAX_LOGGED_HOSTS: usize = 100;

pub struct ServerHosts {
    patterns: Vec<HostPattern>,
    fence: Fence,
    /// The hosts whose refusal has been logged.
    logged: Mutex<HashSet<Option<HostPort>>>,
}

struct ServerClient {
    name: String,
    hosts: Arc<ServerHosts>,
    egress: Arc<Egress>,
    stop: CancellationToken,
}

impl ServerHosts {
    pub fn read(list: Table<'_>) -> Result<Self, Diagnostic> {
        let entries: Vec<Spanned<String>> = list.decode()?;
        if let Some(entry) = entries.iter().find(|entry| entry.get_ref().contains('{')) {
            return Err(Diagnostic::at(entry, "a server's hosts take no variable"));
        }
        let patterns = entries.iter().map(HostPattern::of_allow).collect::<Result<_, _>>()?;
        Ok(Self { patterns, fence: fence::plan(entries.iter(), &[])?, logged: Mutex::default() })
    }

    pub fn isolation(&self) -> Isolation {
        Isolation { fence: Some(self.fence.clone()), ..Isolation::default() }
    }

    /// Serves one instance's fence, until the result is dropped.
    pub fn serve(
        self: Arc<Self>,
        server: &str,
        egress: &Arc<Egress>,
        mut link: FenceLink,
    ) -> DropGuard {
        let (name, egress, stop) =
            (server.to_owned(), Arc::clone(egress), CancellationToken::new());
        let client =
            Arc::new(ServerClient { name: name.clone(), hosts: self, egress, stop: stop.clone() });
        let inside = Inside { client, owner: name, stop: stop.clone() };
        tokio::spawn(async move {
            if let Ok((dns, listeners)) = link.receive().await {
                inside.serve(dns, listeners).await;
            }
        });
        stop.drop_guard()
    }

    fn listing(&self, to: &HostPort) -> Listing {
        let matching = self.patterns.iter().filter(|it| it.covers(to, &Vars::new()));
        matching.map(HostPattern::reach).max().map_or(Listing::Unlisted, Listing::Allowed)
    }
}

impl ServerClient {
    fn unlisted(&self, to: &HostPort) -> Refusal {
        self.reject(
            Some(to),
            Refusal::new(Code::Denied, "This server's `hosts` does not list the host."),
        )
    }
}

impl Client for ServerClient {
    fn egress(&self) -> &Arc<Egress> {
        &self.egress
    }

    fn is_listed(&self, to: &HostPort) -> bool {
        self.hosts.listing(to) != Listing::Unlisted
    }

    fn refuse_lookup<'a>(&'a self, to: &'a HostPort) -> BoxFuture<'a, ()> {
        self.unlisted(to);
        ready(()).boxed()
    }

    fn open<'a>(&'a self, to: &'a HostPort, _: &'a str) -> BoxFuture<'a, Result<Opened, Refusal>> {
        Box::pin(async move {
            if !self.is_listed(to) {
                return Err(self.unlisted(to));
            }
            let grant = Grant::Server(self.egress.for_servers.grant(Connect(to.clone())));
            let way = self.egress.open(&grant, |it| self.hosts.listing(it)).await;
            let way = way.map_err(|why| self.reject(Some(to), why))?;
            self.egress.server_connections.with_label_values(&[&self.name, "allow"]).inc();
            Ok(Opened { way, grant, share: self.egress.budget.share(&self.name) })
        })
    }

    fn reject(&self, to: Option<&HostPort>, refusal: Refusal) -> Refusal {
        if refusal.code != Code::UpstreamFailed {
            self.egress.server_connections.with_label_values(&[&self.name, "deny"]).inc();
        }
        let mut logged = lock(&self.hosts.logged);
        if logged.len() < MAX_LOGGED_HOSTS && logged.insert(to.cloned()) {
            warn!(server = self.name, host = to.map(|it| printable(&it.host)), "{refusal}");
        }
        refusal
    }

    fn converse(&self, stream: Stream, routes: Routes) -> BoxFuture<'static, ()> {
        listener::serve_one(stream, routes, self.egress.read_timeout, self.stop.clone()).boxed()
    }
}

//! The clients of one instance, and which of its notifications each has asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::{ClientKey, Listing, LogLevel, RESOURCE, named, notification};
use crate::domain::{Code, Moment, Refusal, lock};
use crate::engine::Session;
use crate::os;
use crate::protocol::mcp::meta;
use crate::protocol::{JsonBuf, Members, object};
use crate::server::mcp::Notifier;

/// These limits are for each session.
const MAX_LISTENERS: usize = 64;
const MAX_URIS: usize = 1024;

pub struct Listener {
    session: Arc<Session>,
    pub stream: Option<Notifier>,
    /// The id of its `subscriptions/listen`, in the stateless version.
    pub subscription: Option<serde_json::Value>,
    pub lists: Vec<Listing>,
    pub uris: BTreeSet<String>,
    pub log_level: Option<LogLevel>,
}

impl Listener {
    fn may_read(&self, target: &str, uri: &str) -> bool {
        self.session.is_live(os::now())
            && self.session.authority().allows(&named(target, RESOURCE, uri))
    }

    fn is_listening(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.is_closed())
    }

    /// A client that does not read its stream misses what does not fit.
    fn send(&self, text: JsonBuf) {
        if let Some(stream) = self.stream.as_ref().filter(|_| self.session.is_live(os::now())) {
            stream.send(text);
        }
    }

    pub fn notify(&self, method: &str, mut params: Members<'_>) {
        if let Some(id) = &self.subscription {
            params.set("_meta", json!({ meta::SUBSCRIPTION: id }));
        }
        self.send(notification(method, &params));
    }
}

#[derive(Default)]
pub struct Listeners(Mutex<BTreeMap<ClientKey, Listener>>);

impl Listeners {
    /// Changes what a client listens to. `more_uris` is how many it may add.
    pub fn update<T>(
        &self,
        key: &ClientKey,
        session: &Arc<Session>,
        more_uris: usize,
        change: impl FnOnce(&mut Listener) -> T,
    ) -> Result<T, Refusal> {
        let mut all = lock(&self.0);
        let first = ClientKey { session: key.session.clone(), label: String::new() };
        let theirs = || all.range(&first..).take_while(|(other, _)| other.session == key.session);
        let full = |limit, what| {
            let message = format!("A session may have {limit} {what} on a server. End one.");
            Refusal::new(Code::Overloaded, message)
        };
        if theirs().map(|(_, one)| one.uris.len()).sum::<usize>() + more_uris > MAX_URIS {
            return Err(full(MAX_URIS, "subscriptions"));
        }
        if !all.contains_key(key) && theirs().count() >= MAX_LISTENERS {
            // Many clients leave without saying so.
            let gone = theirs().find(|(_, one)| !one.is_listening()).map(|(key, _)| key.clone());
            all.remove(&gone.ok_or_else(|| full(MAX_LISTENERS, "streams"))?);
        }
        Ok(change(all.entry(key.clone()).or_insert_with(|| {
            let (stream, subscription, lists, uris, log_level) = Default::default();
            Listener { session: Arc::clone(session), stream, subscription, lists, uris, log_level }
        })))
    }

    pub fn log_level(&self, key: &ClientKey) -> Option<LogLevel> {
        lock(&self.0).get(key)?.log_level
    }

    pub fn forget(&self, key: &ClientKey) {
        lock(&self.0).remove(key);
    }

    pub fn is_served_by(&self, key: &ClientKey, stream: &Notifier) -> bool {
        let all = lock(&self.0);
        all.get(key).and_then(|one| one.stream.as_ref()).is_some_and(|it| it.is_same(stream))
    }

    /// Returns the client that has a stream open, if there is exactly one.
    pub fn sole_stream(&self) -> Option<(ClientKey, Notifier)> {
        let all = lock(&self.0);
        let mut open =
            all.iter().filter(|(_, one)| one.subscription.is_none() && one.is_listening());
        let (key, one) = open.next().filter(|_| open.next().is_none())?;
        Some((key.clone(), one.stream.clone()?))
    }

    pub fn forget_ended(&self, now: Moment) {
        let is_over = |one: &Listener| one.subscription.is_some() && !one.is_listening();
        lock(&self.0).retain(|_, one| one.session.is_live(now) && !is_over(one));
    }

    /// Returns the resources that some client has subscribed to, and may still read.
    pub fn uris(&self, target: &str) -> BTreeSet<String> {
        let all = lock(&self.0);
        let uris =
            all.values().flat_map(|one| one.uris.iter().filter(|uri| one.may_read(target, uri)));
        uris.cloned().collect()
    }

    pub fn wants(&self, target: &str, uri: &str) -> bool {
        lock(&self.0).values().any(|one| one.uris.contains(uri) && one.may_read(target, uri))
    }

    pub fn notify_changed(&self, listing: Listing) {
        for listener in lock(&self.0).values().filter(|one| one.lists.contains(&listing)) {
            listener.notify(&listing.changed_method(), Members::default());
        }
    }

    /// The URI may be that of a part of what was subscribed to, so it is checked on its own.
    pub fn notify_updated(&self, target: &str, uri: &str) {
        let covers = |subscribed: &String| {
            let rest = uri.strip_prefix(subscribed.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let wants = |one: &&Listener| one.uris.iter().any(covers) && one.may_read(target, uri);
        for listener in lock(&self.0).values().filter(wants) {
            listener.notify("notifications/resources/updated", object([("uri", uri)]));
        }
    }

    /// The stateless version has no log messages outside a request.
    pub fn notify_log(&self, level: LogLevel, text: &JsonBuf) {
        let wants = |one: &&Listener| {
            one.subscription.is_none() && one.log_level.is_none_or(|least| level >= least)
        };
        lock(&self.0).values().filter(wants).for_each(|listener| listener.send(text.clone()));
    }
}

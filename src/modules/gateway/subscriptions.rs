//! What a running server has been asked to tell us of, kept in step with what clients want.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Connection, Description, Listeners, Listing, Sent, Upkeep};
use crate::domain::lock;
use crate::protocol::mcp::ProtocolVersion::{Handshake, Stateless};

const SYNC_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Subscriptions {
    /// With a stateless server each is a request that stays open, and ends when it is dropped.
    resources: Mutex<BTreeMap<String, Option<Sent>>>,
    lists: Mutex<Option<Sent>>,
    /// It is woken when a client has let go of a resource.
    pub released: Notify,
}

impl Subscriptions {
    /// Notes a subscription that a client's own request is about to make, or has made.
    pub fn note(&self, uri: &str, stream: Option<Sent>) {
        let mut resources = lock(&self.resources);
        let known = resources.entry(uri.to_owned()).or_default();
        if !known.as_ref().is_some_and(Sent::is_open) {
            *known = stream.filter(Sent::is_open);
        }
    }

    pub async fn watch_lists(&self, connection: &Arc<Connection>, description: &Description) {
        let may_change = Listing::ANNOUNCED.into_iter().any(|list| description.announces(list));
        if connection.protocol() == Stateless && may_change {
            let stream = connection.attempt(Upkeep::WatchLists).await;
            *lock(&self.lists) = stream;
        }
    }

    /// `missed` is called when a change of the lists may have been missed.
    pub async fn sync<Never>(
        &self,
        connection: &Arc<Connection>,
        description: &Description,
        listeners: &Listeners,
        missed: impl Fn(),
    ) -> Never {
        loop {
            if lock(&self.lists).take_if(|stream| !stream.is_open()).is_some() {
                self.watch_lists(connection, description).await;
                missed();
            }
            let mut unwanted = Vec::new();
            let wanted = listeners.uris(&connection.settings.name);
            lock(&self.resources).retain(|uri, stream| {
                unwanted.extend((!wanted.contains(uri)).then(|| uri.clone()));
                wanted.contains(uri) && stream.as_ref().is_none_or(Sent::is_open)
            });
            for uri in unwanted.into_iter().filter(|_| connection.protocol() == Handshake) {
                // It may be wanted again by now.
                if !lock(&self.resources).contains_key(&uri) {
                    connection.attempt(Upkeep::Unsubscribe(uri)).await;
                }
            }
            for uri in wanted {
                // A reload or a revocation may have come during the last request.
                let is_missing = !lock(&self.resources).contains_key(&uri);
                if is_missing && listeners.wants(&connection.settings.name, &uri) {
                    let stream = connection.attempt(Upkeep::Resubscribe(uri.clone())).await;
                    self.note(&uri, stream);
                }
            }
            let _ = timeout(SYNC_INTERVAL, self.released.notified()).await;
        }
    }
}

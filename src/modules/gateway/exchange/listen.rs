//! Subscriptions, and the streams that stay open for a server's notifications.

use serde_json::{Map, json};

use tokio::time::sleep;

use super::call::Authorized;
use super::flow::{CallResult, Client, Flow};
use super::review::Review;
use crate::domain::{Refusal, random};
use crate::engine::Permit;
use crate::modules::gateway::{
    ClientKey, Extras, Instance, Listing, Local, OnDrop, Reply, TICK, Upstream,
};
use crate::os;
use crate::protocol::mcp::meta;
use crate::protocol::object;
use crate::server::mcp::{Notifier, Outcome, OutcomeKind};

impl Client {
    /// Opens the handshake versions' stream for what belongs to no request. It replaces the last.
    pub fn open_stream(self, stream: Notifier) -> Result<(), Refusal> {
        let (permit, instance) = (self.authorize("open_stream")?, self.instance()?);
        instance.listeners.update(&self.key, self.session(), 0, |listener| {
            listener.stream = Some(stream.clone());
            listener.lists = Listing::ANNOUNCED.into();
        })?;
        // The server may have asked for roots before anybody could be asked.
        instance.note_roots_changed(&self.key);
        self.server.lifetime.calls.clone().spawn(async move {
            let (listeners, key) = (&instance.listeners, &self.key);
            self.hold_stream(&permit, &instance, key, &stream).await;
            if listeners.is_served_by(key, &stream) {
                let _ = listeners.update(key, self.session(), 0, |one| one.stream = None);
            }
        });
        Ok(())
    }

    async fn hold_stream(
        &self,
        permit: &Permit<Local>,
        instance: &Instance,
        key: &ClientKey,
        stream: &Notifier,
    ) {
        let is_allowed =
            |now| self.context.caller().check_live(now).and(permit.check_lease(now)).is_ok();
        while is_allowed(os::now()) && instance.listeners.is_served_by(key, stream) {
            tokio::select! {
                () = stream.closed() => return,
                () = self.server.lifetime.draining.cancelled() => return,
                () = self.server.given_up.cancelled() => return,
                () = sleep(TICK) => {}
            }
        }
    }
}

impl Flow {
    pub async fn subscribe(&self, uri: String, key: &ClientKey) -> CallResult {
        let Authorized { permit, instance, live } =
            self.authorize(Upstream::Subscribe(uri.clone())).await?;
        let (listeners, session) = (&instance.listeners, self.client.session());
        let is_new = listeners.update(key, session, 1, |one| one.uris.insert(uri.clone()))?;
        live.subscriptions.note(&uri, None);
        let send = async {
            let mut sent = live.connection.send(&permit, Extras::default(), None).await?;
            match sent.reply().await? {
                Reply::Result(_) => live.subscriptions.note(&uri, Some(sent)),
                Reply::Error(text) => {
                    let review = Review {
                        client: self.client.clone(),
                        protocol: self.protocol,
                        starts_task: false,
                    };
                    return review.error(text.json());
                }
            }
            Ok(Outcome::empty())
        };
        let outcome = self.in_time(send).await;

        if is_new && !is_result(&outcome) {
            listeners.update(key, session, 0, |one| one.uris.remove(&uri))?;
        }
        outcome
    }

    /// The server is told only when no other client wants the resource.
    pub async fn unsubscribe(&self, uri: &str) -> CallResult {
        let client = &self.client;
        let (_, instance) = (client.authorize("resources/unsubscribe")?, client.instance()?);
        instance.listeners.update(&client.key, client.session(), 0, |one| one.uris.remove(uri))?;
        if let Ok(live) = instance.live().await {
            live.subscriptions.released.notify_one();
        }
        Ok(Outcome::empty())
    }

    /// Its first message says which part of the request was granted.
    pub async fn listen(&self, mut lists: Vec<Listing>, uris: Vec<String>) -> CallResult {
        let client = &self.client;
        let (permit, instance) = (client.authorize("subscriptions/listen")?, client.instance()?);
        let live = instance.live().await?;
        lists.retain(|list| live.description.announces(*list));
        // No header can hold a line break, so no other client has this label.
        let key = ClientKey::new(client.session(), format!("\n{}", hex::encode(random::<16>()?)));
        // A stateless client's subscriptions last only as long as its request.
        let _listening = OnDrop(|| instance.listeners.forget(&key));
        let mut granted = Vec::new();
        for uri in uris.into_iter().filter(|_| live.description.has("resources", "subscribe")) {
            if is_result(&self.subscribe(uri.clone(), &key).await) {
                granted.push(uri);
            }
        }
        drop(live);
        let mut filter = Map::from_iter(lists.iter().map(|list| (list.filter_key(), true.into())));
        if !granted.is_empty() {
            filter.insert("resourceSubscriptions".into(), json!(granted));
        }
        instance.listeners.update(&key, client.session(), 0, |listener| {
            listener.stream = Some(self.notifications.clone());
            listener.subscription = Some(self.id.clone());
            listener.lists = lists;
            let params = object([("notifications", json!(filter))]);
            listener.notify("notifications/subscriptions/acknowledged", params);
        })?;
        client.hold_stream(&permit, &instance, &key, &self.notifications).await;
        let ended = json!({ "resultType": "complete", "_meta": { meta::SUBSCRIPTION: self.id } });
        Ok(Outcome::result(ended))
    }
}

fn is_result(outcome: &CallResult) -> bool {
    matches!(outcome, Ok(Outcome { kind: OutcomeKind::Result, .. }))
}

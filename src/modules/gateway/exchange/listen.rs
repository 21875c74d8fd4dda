//! Subscriptions, and the streams that stay open for a server's notifications.

use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::flow::{Client, Flow};
use super::forward::Authorized;
use crate::domain::{Refusal, random};
use crate::engine::Permit;
use crate::modules::gateway::audience::ClientKey;
use crate::modules::gateway::instance::{Instance, TICK};
use crate::modules::gateway::request::{Local, Upstream};
use crate::modules::gateway::upstream::{Extras, Listing, Reply};
use crate::os;
use crate::protocol::mcp::meta;
use crate::protocol::raw::Members;
use crate::server::mcp::{Failure, Outcome, OutcomeKind};

impl Client {
    /// Opens the handshake versions' stream for what belongs to no request. It replaces the last.
    pub fn open_stream(self, stream: mpsc::Sender<String>) -> Result<(), Refusal> {
        let (permit, instance) = self.admit("open_stream")?;
        instance.audience.update(&self.key, self.context.session(), 0, |listener| {
            listener.stream = Some(stream.clone());
            listener.lists = Listing::ANNOUNCED.into();
        })?;
        self.server.lifetime.calls.clone().spawn(async move {
            let (audience, key) = (&instance.audience, &self.key);
            self.hold_stream(&permit, &instance, key, &stream).await;
            if audience.is_served_by(key, &stream) {
                let _ = audience.update(key, self.context.session(), 0, |one| one.stream = None);
            }
        });
        Ok(())
    }

    async fn hold_stream(
        &self,
        permit: &Permit<Local>,
        instance: &Instance,
        key: &ClientKey,
        stream: &mpsc::Sender<String>,
    ) {
        let is_allowed =
            |now| self.context.caller().check_live(now).and(permit.check_lease(now)).is_ok();
        while is_allowed(os::now()) && instance.audience.is_served_by(key, stream) {
            tokio::select! {
                () = stream.closed() => return,
                () = self.server.lifetime.draining.cancelled() => return,
                () = self.server.given_up.cancelled() => return,
                () = sleep(TICK) => {}
            }
        }
    }
}

/// A stateless client's wishes last only as long as its request.
struct Listening<'a>(&'a Instance, &'a ClientKey);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.audience.forget(self.1);
    }
}

impl Flow {
    pub(super) async fn subscribe(&self, uri: String, key: &ClientKey) -> Result<Outcome, Failure> {
        let Authorized { permit, instance, live } =
            self.authorize(Upstream::Subscribe(uri.clone())).await?;
        let (audience, session) = (&instance.audience, self.client.context.session());
        let is_new = audience.update(key, session, 1, |one| one.uris.insert(uri.clone()))?;
        live.subscriptions.note(&uri, None);
        let outcome = self.in_time(async {
            let mut sent = live.connection.send(&permit, Extras::default()).await?;
            match sent.reply().await? {
                Reply::Result(_) => live.subscriptions.note(&uri, Some(sent)),
                Reply::Error(text) => return self.pass_error(&text),
            }
            Ok(Outcome::result("{}"))
        });
        let outcome = outcome.await;
        if is_new && !matches!(outcome, Ok(Outcome { kind: OutcomeKind::Result, .. })) {
            audience.update(key, session, 0, |one| one.uris.remove(&uri))?;
        }
        outcome
    }

    /// The server is told only when no other client wants the resource.
    pub(super) async fn unsubscribe(&self, uri: &str) -> Result<Outcome, Failure> {
        let (_, instance) = self.client.admit("resources/unsubscribe")?;
        instance.audience.update(&self.client.key, self.client.context.session(), 0, |one| {
            one.uris.remove(uri)
        })?;
        if let Ok(live) = instance.live().await {
            live.subscriptions.released.notify_one();
        }
        Ok(Outcome::result("{}"))
    }

    /// Its first message says which part of the request was granted.
    pub(super) async fn listen(
        &self,
        mut lists: Vec<Listing>,
        uris: Vec<String>,
    ) -> Result<Outcome, Failure> {
        let (permit, instance) = self.client.admit("subscriptions/listen")?;
        let live = instance.live().await?;
        lists.retain(|list| live.description.has(list.capability(), "listChanged"));
        // No header can hold a line break, so no other client has this label.
        let key = ClientKey::new(
            self.client.context.session(),
            format!("\n{}", hex::encode(random::<16>()?)),
        );
        let _listening = Listening(&instance, &key);
        let mut granted = Vec::new();
        for uri in uris.into_iter().filter(|_| live.description.has("resources", "subscribe")) {
            if let Ok(Outcome { kind: OutcomeKind::Result, .. }) =
                self.subscribe(uri.clone(), &key).await
            {
                granted.push(uri);
            }
        }
        drop(live);
        let mut filter: serde_json::Map<_, _> =
            lists.iter().map(|list| (list.filter_key(), true.into())).collect();
        filter.extend(
            (!granted.is_empty()).then(|| ("resourceSubscriptions".into(), json!(granted))),
        );
        instance.audience.update(&key, self.client.context.session(), 0, |listener| {
            (listener.stream, listener.subscription) =
                (Some(self.notifications.clone()), Some(self.id.clone()));
            listener.lists = lists;
            let mut params = Members::default();
            params.set("notifications", json!(filter).to_string());
            listener.tell("notifications/subscriptions/acknowledged", params);
        })?;
        self.client.hold_stream(&permit, &instance, &key, &self.notifications).await;
        let ended = json!({ "resultType": "complete", "_meta": { meta::SUBSCRIPTION: self.id } });
        Ok(Outcome::result(ended.to_string()))
    }
}

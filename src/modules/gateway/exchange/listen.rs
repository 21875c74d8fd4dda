//! Subscriptions, and the streams that stay open for a server's notifications.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::forward::Cleared;
use super::{Client, Failure, Flow, Outcome, nothing};
use crate::domain::{Refusal, random};
use crate::modules::gateway::Server;
use crate::modules::gateway::audience::ClientKey;
use crate::modules::gateway::instance::{Instance, TICK};
use crate::modules::gateway::request::Upstream;
use crate::modules::gateway::upstream::{Extras, Listing, Reply};
use crate::os;
use crate::protocol::mcp::meta;
use crate::protocol::raw::Members;

impl Server {
    /// The handshake era's stream for what belongs to no request. It replaces the client's last.
    pub fn open_stream(
        self: &Arc<Self>,
        client: Client,
        stream: mpsc::Sender<String>,
    ) -> Result<(), Refusal> {
        let (instance, key) = (self.admit(&client, "open_stream")?, client.key());
        instance.audience.update(&key, client.caller.session(), 0, |listener| {
            listener.stream = Some(stream.clone());
            listener.lists = Listing::ANNOUNCED.into();
        })?;
        let server = Arc::clone(self);
        self.lifetime.calls.spawn(async move {
            server.hold_stream(&instance, &client, &key, &stream).await;
            if instance.audience.is_served_by(&key, &stream) {
                let _ = instance
                    .audience
                    .update(&key, client.caller.session(), 0, |one| one.stream = None);
            }
        });
        Ok(())
    }

    async fn hold_stream(
        &self,
        instance: &Instance,
        client: &Client,
        key: &ClientKey,
        stream: &mpsc::Sender<String>,
    ) {
        while client.caller.check_live(os::now()).is_ok()
            && instance.audience.is_served_by(key, stream)
        {
            tokio::select! {
                () = stream.closed() => return,
                () = self.lifetime.draining.cancelled() => return,
                () = self.given_up.cancelled() => return,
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
        let Cleared { permit, instance, live } =
            self.clear(Upstream::Subscribe(uri.clone())).await?;
        let (audience, session) = (&instance.audience, self.client.caller.session());
        let is_new = audience.update(key, session, 1, |one| one.uris.insert(uri.clone()))?;
        live.subscriptions.note(&uri, None);
        let outcome = self.in_time(async {
            let mut sent = live.connection.send(&permit, Extras::default()).await?;
            match sent.reply().await? {
                Reply::Result(_) => live.subscriptions.note(&uri, Some(sent)),
                Reply::Error(text) => return self.pass_error(&text),
            }
            Ok(nothing())
        });
        let outcome = outcome.await;
        if is_new && !matches!(outcome, Ok(Outcome::Result(_))) {
            audience.update(key, session, 0, |one| one.uris.remove(&uri))?;
        }
        outcome
    }

    /// The server is told only when no other client wants the resource.
    pub(super) async fn unsubscribe(&self, uri: &str) -> Result<Outcome, Failure> {
        let instance = self.server.admit(&self.client, "resources/unsubscribe")?;
        instance.audience.update(&self.client.key(), self.client.caller.session(), 0, |one| {
            one.uris.remove(uri)
        })?;
        if let Ok(live) = instance.live().await {
            live.subscriptions.released.notify_one();
        }
        Ok(nothing())
    }

    /// Its first message says which part of the request was granted.
    pub(super) async fn listen(
        &self,
        mut lists: Vec<Listing>,
        uris: Vec<String>,
    ) -> Result<Outcome, Failure> {
        let instance = self.server.admit(&self.client, "subscriptions/listen")?;
        let live = instance.live().await?;
        lists.retain(|list| live.description.has(list.capability(), "listChanged"));
        // No header can hold a line break, so no other client has this label.
        let key =
            ClientKey { label: format!("\n{}", hex::encode(random::<16>()?)), ..self.client.key() };
        let _listening = Listening(&instance, &key);
        let mut granted = Vec::new();
        for uri in uris.into_iter().filter(|_| live.description.has("resources", "subscribe")) {
            if let Ok(Outcome::Result(_)) = self.subscribe(uri.clone(), &key).await {
                granted.push(uri);
            }
        }
        drop(live);
        let mut filter: serde_json::Map<_, _> =
            lists.iter().map(|list| (list.filter_key(), true.into())).collect();
        filter.extend(
            (!granted.is_empty()).then(|| ("resourceSubscriptions".into(), json!(granted))),
        );
        instance.audience.update(&key, self.client.caller.session(), 0, |listener| {
            (listener.stream, listener.subscription) =
                (Some(self.notices.clone()), Some(self.id.clone()));
            listener.lists = lists;
            let mut params = Members::default();
            params.set("notifications", json!(filter).to_string());
            listener.tell("notifications/subscriptions/acknowledged", params);
        })?;
        self.server.hold_stream(&instance, &self.client, &key, &self.notices).await;
        let ended = json!({ "resultType": "complete", "_meta": { meta::SUBSCRIPTION: self.id } });
        Ok(Outcome::Result(ended.to_string()))
    }
}

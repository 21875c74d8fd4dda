//! One server as the core sees it: a target that speaks MCP.

use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use serde_json::Value;

use tokio_util::sync::CancellationToken;

use super::{
    Cancellable, Client, ClientKey, Flow, Instances, Listing, PausedCalls, Server, Settings,
    doctor, exchange, rule_checks,
};
use crate::domain::Refusal;
use crate::engine::Session;
use crate::policy::{Diagnostics, Roles};
use crate::protocol::mcp::ProtocolVersion;
use crate::protocol::{Json, Message};
use crate::server::mcp::{
    Exchange, Failure, McpBackend, McpOptions, Notifier, Outcome, OutcomeKind,
};
use crate::server::{Examination, Finding, RequestContext, Target};

pub struct Backend {
    pub server: Arc<Server>,
    instances: Arc<Instances>,
    paused: Arc<PausedCalls>,
    cancellable: Cancellable,
}

impl Backend {
    pub fn new(server: Arc<Server>) -> Arc<Self> {
        let (services, name) = (&server.services, [&server.settings.name]);
        // A series that exists from the start lets `rate()` see its first step.
        services.instances.with_label_values(&name);
        services.failures.with_label_values(&name);
        services.mismatches.with_label_values(&name);
        Arc::new(Self {
            server,
            instances: Arc::default(),
            paused: Arc::default(),
            cancellable: Cancellable::default(),
        })
    }

    fn client(&self, context: RequestContext, label: String) -> Client {
        let key = ClientKey::new(context.session(), label);
        Client {
            server: self.server.clone(),
            instances: self.instances.clone(),
            paused: self.paused.clone(),
            context,
            key,
        }
    }
}

impl Target for Backend {
    fn mcp(self: Arc<Self>) -> Option<Arc<dyn McpBackend>> {
        Some(self)
    }

    fn check_rules(&self, roles: &Roles, diagnostics: &mut Diagnostics) {
        rule_checks::check(&self.server, roles, diagnostics);
    }

    /// This ends the children when the drain's deadline has passed with calls under way.
    fn run(self: Arc<Self>, stop: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            self.server.lifetime.stopping.run_until_cancelled(stop.cancelled()).await;
            self.server.lifetime.stop().await;
        })
    }

    fn diagnose<'a>(&'a self, _: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(doctor::examine(&self.server))
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.server.lifetime.drain().await;
            OptionFuture::from(self.server.settings.login().map(|it| it.finish())).await;
        })
    }

    fn retire(&self) -> BoxFuture<'_, ()> {
        for instance in self.instances.all() {
            Listing::ANNOUNCED.into_iter().for_each(|it| instance.listeners.notify_changed(it));
        }
        self.drain()
    }
}

impl McpBackend for Backend {
    fn options(&self) -> McpOptions<'_> {
        let Settings { name, max_request, profile, .. } = &*self.server.settings;
        let (max_request, has_sessions) = (Some(*max_request), profile.is_none());
        McpOptions { name, max_request, has_sessions, is_builtin: false }
    }

    fn audit_name(&self, message: &Message) -> &'static str {
        const METHODS: [&str; 3] = ["tools/call", "prompts/get", "resources/read"];
        METHODS.into_iter().find(|method| *method == message.method).unwrap_or("request")
    }

    fn answer(
        self: Arc<Self>,
        context: RequestContext,
        mut exchange: Exchange,
    ) -> BoxFuture<'static, Result<Outcome, Failure>> {
        let client = self.client(context, std::mem::take(&mut exchange.client));
        let (calls, arrived) = (self.server.lifetime.calls.token(), exchange.arrived);
        Box::pin(async move {
            let (_in_flight, share) = (calls, client.context.share().clone());
            let size = exchange.message.params().text().len();
            let (flow, request) = share.scan(size, move || Flow::new(client, exchange)).await;
            let (token, _guard) =
                self.cancellable.register(flow.client.key.clone(), flow.id.clone(), arrived);
            let cancelled = || Ok(Outcome::new(OutcomeKind::Cancelled, Json::NULL));
            // In the handshake versions, hanging up does not cancel.
            let is_stateless = flow.protocol == ProtocolVersion::Stateless;
            tokio::select! {
                biased;
                () = token.cancelled() => cancelled(),
                () = flow.notifications.closed(), if is_stateless => cancelled(),
                outcome = exchange::handle(&flow, request) => outcome,
            }
        })
    }

    fn client_suffix(&self, initialize: &Message) -> String {
        match self.server.settings.may_ask {
            none if none.is_empty() => String::new(),
            kinds => kinds.declared_in(initialize.params().get("capabilities")).to_suffix(),
        }
    }

    fn take_response(&self, session: &Session, client: &str, id: &str, result: Option<Json<'_>>) {
        self.server.client_requests.settle(&ClientKey::new(session, client), id, result);
    }

    fn note_roots_changed(&self, session: &Session, client: &str) {
        if let Some(instance) = self.instances.running(&self.server, session) {
            instance.note_roots_changed(&ClientKey::new(session, client));
        }
    }

    fn cancel(&self, session: &Session, client: &str, id: &Value) {
        self.cancellable.cancel(&ClientKey::new(session, client), id);
    }

    fn open_stream(
        self: Arc<Self>,
        context: RequestContext,
        client: String,
        stream: Notifier,
    ) -> Result<(), Refusal> {
        self.client(context, client).open_stream(stream)
    }

    fn forget(&self, session: &Session, client: &str) {
        if let Some(instance) = self.instances.running(&self.server, session) {
            instance.listeners.forget(&ClientKey::new(session, client));
        }
    }
}

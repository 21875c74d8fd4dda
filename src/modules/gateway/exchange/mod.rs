//! One client request, from its door to its answer.

mod forward;
mod listen;

use std::sync::{Arc, Mutex};

use http::HeaderMap;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinHandle;

use super::audience::ClientKey;
use super::instance::Instance;
use super::request::{Local, Request, Upstream};
use super::{Server, Services, versions};
use crate::domain::{Code, Refusal, lock};
use crate::engine::Caller;
use crate::os;
use crate::protocol::mcp::{ProtocolVersion, meta};
use crate::protocol::number::{INVALID_PARAMS, METHOD_NOT_FOUND, REFUSED};
use crate::protocol::{Json, Message, error_response};

/// Who is asking. Only `caller` carries authority.
pub struct Client {
    pub services: Services,
    pub caller: Caller,
    /// Keeps apart the clients that share a token. Empty for one that gives none.
    pub label: String,
}

impl Client {
    fn key(&self) -> ClientKey {
        ClientKey { session: self.caller.session().id.clone(), label: self.label.clone() }
    }
}

pub struct Exchange {
    pub client: Client,
    pub era: ProtocolVersion,
    pub id: Value,
    pub message: Message,
    /// In bytes, as it came.
    pub size: usize,
    /// The request's headers, if they must repeat its arguments.
    pub mirrored: Option<HeaderMap>,
    /// For notifications before the answer. In the stateless era, closing it cancels the request.
    pub notices: mpsc::Sender<String>,
}

pub struct Answer {
    /// A whole JSON-RPC response, on one line.
    pub text: String,
    /// The number of its error, if it is one.
    pub number: Option<i64>,
    /// To be kept until the text is sent. The next large read waits for it.
    pub turn: Option<OwnedSemaphorePermit>,
    /// So that the call counts as in flight until then, and unread answers are bounded.
    pub caller: Caller,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

enum Outcome {
    Result(String),
    Error(String, i64),
}

/// An error of ours, and how the client is told.
enum Failure {
    Numbered(i64, Refusal),
    /// As a tool's result, which the model reads and can act on.
    ForTheModel(Refusal),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let number = if refusal.code == Code::InvalidRequest { INVALID_PARAMS } else { REFUSED };
        Self::Numbered(number, refusal)
    }
}

impl Server {
    /// Its own task, since in the handshake era hanging up does not cancel. It gives nothing if
    /// the request was cancelled.
    pub fn exchange(self: &Arc<Self>, exchange: Exchange) -> JoinHandle<Option<Answer>> {
        let Exchange { client, era, id, message, size, mirrored, notices } = exchange;
        let (progress_token, log_level) =
            (message.meta("progressToken").cloned(), message.meta(meta::LOG_LEVEL).cloned());
        let server = Arc::clone(self);
        let flow = Flow {
            server,
            client,
            era,
            id,
            size,
            mirrored,
            notices,
            progress_token,
            log_level,
            turn: Mutex::default(),
        };
        self.lifetime.calls.spawn(async move {
            let call = flow.server.register(flow.client.key(), flow.id.clone());
            let outcome = tokio::select! {
                biased;
                () = call.cancelled.cancelled() => return None,
                () = flow.notices.closed(), if era == ProtocolVersion::Stateless => return None,
                outcome = flow.carry_out(message) => outcome,
            };
            drop(call);
            Some(flow.answer(outcome))
        })
    }

    pub fn cancel_for(&self, client: &Client, notification: &Message) {
        if let Some(id) = notification.param("requestId") {
            self.cancel(&client.key(), &id.to_value());
        }
    }

    /// For a client that says it is leaving.
    pub fn forget(&self, client: &Client) {
        if let Some(instance) = self.running_instance(client.caller.session()) {
            instance.audience.forget(&client.key());
        }
    }

    /// For what we answer ourselves.
    fn admit(
        self: &Arc<Self>,
        client: &Client,
        method: &'static str,
    ) -> Result<Arc<Instance>, Refusal> {
        self.authorize_local(client, method)?;
        self.instance(client.caller.session(), &client.services)
    }

    fn authorize_local(&self, client: &Client, method: &'static str) -> Result<(), Refusal> {
        let action = Local { target: &self.settings.name, method };
        client.services.engine.authorize(&client.caller, action, os::now()).map(drop)
    }
}

struct Flow {
    server: Arc<Server>,
    client: Client,
    era: ProtocolVersion,
    id: Value,
    size: usize,
    mirrored: Option<HeaderMap>,
    notices: mpsc::Sender<String>,
    progress_token: Option<Json>,
    log_level: Option<Json>,
    turn: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Flow {
    async fn carry_out(&self, message: Message) -> Result<Outcome, Failure> {
        let Self { server, client, era, .. } = self;
        let params = message.params.unwrap_or_default();
        let profile = server.settings.profile.as_ref();
        profile.map_or(Ok(()), |profile| profile.admit(client.caller.session().vars()))?;
        let request = match profile.is_none_or(|profile| profile.carries(&message.method)) {
            true => Request::parse(&message.method, params, *era, server.settings.max_uri)?,
            false => None,
        };
        let Some(request) = request else {
            let message = "This method is not carried. The server's capabilities show which are.";
            return Err(Failure::Numbered(
                METHOD_NOT_FOUND,
                Refusal::new(Code::Unsupported, message),
            ));
        };
        match request {
            Request::Introduce(version) => {
                let method = if version.is_some() { "initialize" } else { "server/discover" };
                let live = server.admit(client, method)?.live().await?;
                // The Actor's broker insists on the Actor's own version.
                let own = profile.map(|_| live.description.version.as_str());
                let version = version.as_deref().map(|asked| own.unwrap_or(asked));
                let result =
                    versions::introduction(&live.description, &server.settings.name, version);
                Ok(Outcome::Result(result))
            }
            Request::Ping => {
                server.authorize_local(client, "ping")?;
                Ok(server.check_not_given_up().map(|()| nothing())?)
            }
            // Boxed, or every call would carry their size.
            Request::Listen { lists, uris } => Box::pin(self.listen(lists, uris)).await,
            Request::Unsubscribe(uri) => self.unsubscribe(&uri).await,
            Request::Upstream(Upstream::Subscribe(uri)) => {
                Box::pin(self.subscribe(uri, &client.key())).await
            }
            Request::Upstream(Upstream::List(_, Some(_))) if profile.is_some() => {
                Err(Refusal::invalid("This server's lists have no cursors.").into())
            }
            Request::Upstream(request) => self.forward(request).await,
        }
    }

    /// Every error of ours is on record before it is returned.
    fn answer(self, outcome: Result<Outcome, Failure>) -> Answer {
        let (Client { services, caller, .. }, id) = (&self.client, &self.id);
        let record = |refusal: Refusal| {
            services.metrics.count_refusal(refusal.code);
            services
                .engine
                .conclude(caller, &self.server.settings.name, refusal, os::now())
                .to_json()
        };
        // In place, since a result may be megabytes.
        let envelope = |member, mut json: String| {
            let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":"#);
            json.reserve_exact(start.len() + 1);
            json.insert_str(0, &start);
            json + "}"
        };
        let (text, number) = match outcome {
            Ok(Outcome::Result(result)) => (envelope("result", result), None),
            Ok(Outcome::Error(error, number)) => (envelope("error", error), Some(number)),
            Err(Failure::Numbered(number, refusal)) => {
                (error_response(id, number, &record(refusal)).to_string(), Some(number))
            }
            Err(Failure::ForTheModel(refusal)) => {
                let content = [json!({ "type": "text", "text": record(refusal).to_string() })];
                let mut result = serde_json::Map::from_iter([
                    ("content".into(), json!(content)),
                    ("isError".into(), true.into()),
                ]);
                result.extend(
                    (self.era == ProtocolVersion::Stateless)
                        .then(|| ("resultType".into(), "complete".into())),
                );
                (envelope("result", Value::Object(result).to_string()), None)
            }
        };
        Answer { text, number, turn: lock(&self.turn).take(), caller: self.client.caller }
    }
}

fn nothing() -> Outcome {
    Outcome::Result("{}".into())
}

//! What a server asks of a client: elicitation, roots or sampling.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc;

use super::outgoing::{Outgoing, Revision};
use super::transport::Leased;
use crate::domain::{Code, Refusal};
use crate::engine::Permit;
use crate::modules::gateway::{Forward, InputKind};
use crate::protocol::budget::Reservation;
use crate::protocol::{Json, JsonBuf, Members, object};

/// One such request, rebuilt. Its `_meta` is dropped, since that names the server's own ids.
pub struct Input {
    pub kind: InputKind,
    params: JsonBuf,
}

impl Input {
    pub fn read(request: Json<'_>) -> Option<Self> {
        let kind = InputKind::of_method(&request.string("method")?)?;
        let params = request.get("params").filter(|it| !it.is_null()).unwrap_or(Json::EMPTY_OBJECT);
        Some(Self { kind, params: Members::open(params, &["_meta"])?.without("_meta").into() })
    }

    pub fn to_members(&self) -> Members<'static> {
        object([("method", self.kind.method())]).with("params", self.params.json())
    }
}

/// A request from a server of the handshake versions. Dropping it answers with an error.
pub struct ServerRequest {
    pub input: Input,
    /// Only one call can have caused it.
    pub is_certain: bool,
    pub(super) reply_to: ReplyTo,
    pub(super) _held: Reservation,
}

/// Where the answer to a server's request goes. It always gets one.
pub(super) struct ReplyTo {
    pub id: Option<Value>,
    pub revision: Revision,
    pub outgoing: mpsc::Sender<Outgoing>,
}

impl ReplyTo {
    /// The answer is dropped if the server is so far behind that the queue is full.
    pub fn send(&mut self, outcome: Result<JsonBuf, Refusal>, permit: Option<Arc<dyn Leased>>) {
        if let Some(id) = self.id.take() {
            let _ = self.outgoing.try_send(Outgoing::answer(&id, outcome, &self.revision, permit));
        }
    }
}

impl Drop for ReplyTo {
    fn drop(&mut self) {
        let message = "No client can be asked for this.";
        self.send(Err(Refusal::new(Code::Unsupported, message)), None);
    }
}

impl ServerRequest {
    /// `permit` is that of the call which caused it, if one did.
    pub fn answer(
        mut self,
        outcome: Result<JsonBuf, Refusal>,
        permit: Option<&Arc<Permit<Forward>>>,
    ) {
        self.reply_to.send(outcome, permit.map(|it| Arc::clone(it) as _));
    }
}

//! Our requests to clients of the handshake versions, which wait for their responses.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{ClientKey, Input, OnDrop, notification};
use crate::domain::{Code, Refusal, lock, random};
use crate::protocol::mcp::{CANCELLED, OUR_ID_PREFIX};
use crate::protocol::{Json, JsonBuf, object};
use crate::server::mcp::Notifier;

/// How long a person has to fill in a form. A server's `timeout` does not run meanwhile.
pub const INPUT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// By the request's id: whom it was sent to, and who waits for the result.
#[derive(Default)]
pub struct ClientRequests(Mutex<HashMap<String, (ClientKey, oneshot::Sender<JsonBuf>)>>);

impl ClientRequests {
    /// Sends the request on this stream of the client's, and returns the result.
    pub async fn ask(
        &self,
        client: &ClientKey,
        stream: &Notifier,
        input: &Input,
    ) -> Result<JsonBuf, Refusal> {
        let (id, (sender, result)) =
            (format!("{OUR_ID_PREFIX}{}", hex::encode(random::<16>()?)), oneshot::channel());
        lock(&self.0).insert(id.clone(), (client.clone(), sender));
        let _waiting = OnDrop(|| {
            if lock(&self.0).remove(&id).is_some() {
                stream.send(notification(CANCELLED, &object([("requestId", json!(id))])));
            }
        });
        let answered = async {
            stream
                .send(input.to_members().with("jsonrpc", "2.0").with("id", &*id).into())
                .then_some(())?;
            tokio::select! {
                biased;
                result = timeout(INPUT_TIMEOUT, result) => result.ok()?.ok(),
                () = stream.closed() => None,
            }
        };
        let message =
            format!("The server asked for {}, and the client gave none.", input.kind.name());
        answered.await.ok_or(Refusal::new(Code::Unsupported, message))
    }

    /// Only the client that was asked can answer.
    pub fn settle(&self, client: &ClientKey, id: &str, result: Option<Json<'_>>) {
        let mut all = lock(&self.0);
        let is_theirs = all.get(id).is_some_and(|(asked, _)| asked == client);
        let waiting = is_theirs.then(|| all.remove(id)).flatten();
        if let Some(((_, waiter), result)) = waiting.zip(result.filter(|it| it.is_object())) {
            let _ = waiter.send(result.into());
        }
    }
}

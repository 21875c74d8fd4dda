//! Holding a call while a person is asked about it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::pipeline::RequestContext;
use crate::domain::{Code, Refusal, text::escape_unseen};
use crate::engine::{Action, Call, Permit};
use crate::os;
use crate::protocol::JsonBuf;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

impl RequestContext {
    /// Gets a permit, after a person's approval if an `ask` matches. `call` must return all that would be sent.
    pub async fn authorize_or_ask<A: Action>(
        &self,
        action: A,
        call: impl FnOnce(&A) -> JsonBuf,
    ) -> Result<Permit<A>, Refusal> {
        if self.must_ask(&action) {
            self.await_approval(call(&action), std::future::pending()).await?;
        }
        self.authorize(action)
    }

    /// Like [`Self::must_ask`], for an action of this many bytes. It gives the action back.
    pub async fn must_ask_about<A: Action + Send + 'static>(
        &self,
        size: usize,
        action: A,
    ) -> (bool, A) {
        if self.authority().role.asks.is_empty() {
            return (false, action);
        }
        let own = self.clone();
        self.share().judge(size, move || (own.must_ask(&action), action)).await
    }

    /// Holds the call that an `ask` has stopped, until it is approved. `call` is all that would be sent.
    /// Once `abandoned` ends, an approval is left for the next identical call.
    pub async fn await_approval(
        &self,
        call: JsonBuf,
        abandoned: impl Future<Output = ()>,
    ) -> Result<(), Refusal> {
        // Few calls wait, so the others should not carry the size of this.
        Box::pin(self.hold(call, abandoned)).await.map_err(|it| self.refuse_unapproved(it))
    }

    async fn hold(
        &self,
        call: JsonBuf,
        abandoned: impl Future<Output = ()>,
    ) -> Result<(), Refusal> {
        let (pipeline, size) = (Arc::clone(self.pipeline()), call.size());
        let prepare = move || {
            let digest = Sha256::digest(call.json().text()).into();
            let shown = JsonBuf::parse(escape_unseen(pipeline.redact_json(call).json().text()));
            shown
                .ok()
                .filter(|it| it.size() <= pipeline.options.max_shown)
                .map(|shown| Call { digest, shown })
        };
        let call = self.share().judge(size, prepare).await.ok_or_else(Call::too_large)?;
        let options = &self.pipeline().options;
        let (id, new) = self.ask(call, os::now() + options.expires)?;
        if let Some(question) = new {
            let (target, action) = (&question.asked.target, &question.asked.action);
            warn!(%id, target, action, "a call waits for approval; see `keystile approvals`");
        }
        let (deadline, mut abandoned) = (Instant::now() + options.hold, pin!(abandoned));
        while !self.claim(id)? {
            let is_over = Instant::now() >= deadline || self.pipeline().calls.is_closed();
            let goes_on = !is_over
                && tokio::select! {
                    biased;
                    () = &mut abandoned => false,
                    () = sleep(POLL_INTERVAL) => true,
                };
            if !goes_on {
                let message = format!(
                    "A person must approve this call, and has not yet answered {id}. Nothing was done. \
                    Repeat exactly the same call later."
                );
                return Err(Refusal {
                    approval: Some(id),
                    ..Refusal::new(Code::ApprovalPending, message)
                });
            }
        }
        Ok(())
    }
}

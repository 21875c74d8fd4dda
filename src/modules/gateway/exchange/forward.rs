//! A request that goes to the server.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;

use super::call::{Authorized, Call, Retry, Wanted};
use super::flow::{CallResult, Client, Flow};
use super::rounds::Step;
use crate::domain::Refusal;
use crate::modules::gateway::{LogLevel, Requester, Upstream};
use crate::protocol::JsonBuf;
use crate::protocol::mcp::ProtocolVersion::{Handshake, Stateless};
use crate::server::mcp::{Failure, Outcome};

const MAX_TOKEN_BYTES: usize = 1024;
/// So many requests of a server can wait for one call's client.
const MAX_QUEUED_INPUTS: usize = 8;

impl Flow {
    pub async fn forward(&self, request: Upstream) -> CallResult {
        let asked = (self.progress_token()?, self.asked_log_level()?);
        if let Some(name) = self.continuation.as_ref().and_then(|it| it.state.as_ref()) {
            let unknown = "No call waits under this `requestState`, for this session and these arguments. Make the request afresh.";
            let paused = self.client.paused.take(name, self.client.session(), &request);
            let (call, wanted) = paused.ok_or_else(|| Refusal::invalid(unknown))?;
            let requester = self.requester(&call, asked);
            call.sent.iter().for_each(|sent| sent.hand_over(requester.clone()));
            return Box::pin(self.converse((call, wanted), &requester, true)).await;
        }
        let turn = self.take_turn(&request).await?;
        let may_ask = !self.settings().may_ask.is_empty()
            && matches!(request, Upstream::Call(..) | Upstream::Read(_));
        let authorized = self.authorize(request).await?;
        let Authorized { permit, instance, live } = &authorized;
        if let Upstream::SetLevel(level) = permit.action().request {
            instance.listeners.update(&self.client.key, self.client.session(), 0, |one| {
                one.log_level = Some(level)
            })?;
            // One session does not turn up another's logs, and a stateless server is told each time.
            if self.settings().is_shared || live.connection.protocol() == Stateless {
                return Ok(Outcome::empty());
            }
        }
        let inputs = may_ask.then(|| mpsc::channel(MAX_QUEUED_INPUTS));
        let mut call = Call { authorized, sent: None, inputs, questions: 0, task: None };
        let requester = self.requester(&call, asked);
        let outcome = match self.step(&mut call, Retry::default(), &requester).await? {
            Step::Done(outcome) => outcome,
            Step::Wants(wanted) => {
                // A stateless server needs no state of ours, so a client may answer it at once.
                let may_be_answered = matches!(*wanted, Wanted::Round(..));
                Box::pin(self.converse((call, *wanted), &requester, may_be_answered)).await?
            }
        };
        Ok(Outcome { turn, ..outcome })
    }

    fn requester(
        &self,
        call: &Call,
        (progress_token, asked_level): (Option<JsonBuf>, Option<LogLevel>),
    ) -> Requester {
        let is_renewed = self.settings().max_timeout.0 > self.settings().timeout.0;
        Requester {
            progressed: is_renewed.then(Arc::default),
            session: Arc::clone(self.client.session()),
            protocol: self.protocol,
            notifications: self.notifications.clone(),
            progress_token,
            log_level: match self.protocol {
                Handshake => call.authorized.instance.listeners.log_level(&self.client.key),
                Stateless => asked_level,
            },
            inputs: call.inputs.as_ref().map(|(queue, _)| (self.client.key.clone(), queue.clone())),
        }
    }

    /// A large read waits until the last one has been sent.
    async fn take_turn(&self, request: &Upstream) -> Result<Option<OwnedSemaphorePermit>, Failure> {
        let (Client { server, context, .. }, settings) = (&self.client, self.settings());
        let is_large = |uri| settings.profile.as_ref().is_some_and(|profile| profile.is_large(uri));
        let is_allowed = || context.authority().allows(&request.to_request(&settings.name));
        if !matches!(request, Upstream::Read(uri) if is_large(uri) && is_allowed()) {
            return Ok(None);
        }
        let limit = settings.timeout;
        let wait = timeout(limit.0, Arc::clone(&server.large_reads).acquire_owned());
        let turn = server.given_up.run_until_cancelled(wait).await;
        server.check_not_given_up()?;
        let late = format!("Large reads take turns, and this one's did not come within {limit}.");
        turn.and_then(|turn| turn.ok()?.ok()).map(Some).ok_or_else(|| self.timed_out(late))
    }

    fn progress_token(&self) -> Result<Option<JsonBuf>, Refusal> {
        let given = self.progress_token.as_ref().map(JsonBuf::json).filter(|it| !it.is_null());
        let Some(token) = given else { return Ok(None) };
        match token.as_str().as_deref().or(token.as_number()) {
            Some(text) if text.len() <= MAX_TOKEN_BYTES => Ok(Some(token.into())),
            _ => Err(Refusal::invalid("`progressToken` must be a short string or a number.")),
        }
    }

    fn asked_log_level(&self) -> Result<Option<LogLevel>, Refusal> {
        let read = |level: &JsonBuf| LogLevel::named(&level.json().as_str()?);
        let unknown = || Refusal::invalid("`logLevel` must be one of MCP's log levels.");
        self.log_level.as_ref().map(|level| read(level).ok_or_else(unknown)).transpose()
    }
}

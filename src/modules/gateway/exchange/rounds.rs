//! Sending a call, and waiting within its limits until the server answers or wants input.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;

use super::call::{Authorized, Call, Retry, RunningTask, Wanted};
use super::flow::Flow;
use super::review::{Review, Round};
use crate::domain::{Code, Period, Refusal};
use crate::engine::LeaseError;
use crate::modules::gateway::{Extras, Reply, Requester, Sent, TOOL, Task, Upstream, failed};
use crate::os;
use crate::protocol::mcp::ProtocolVersion::Handshake;
use crate::server::mcp::{Failure, Outcome};

/// How often a server may ask for the same request again.
const MAX_ROUNDS: usize = 16;

pub enum Step {
    Done(Outcome),
    Wants(Box<Wanted>),
}

impl Flow {
    /// The server's time starts afresh with each step.
    pub async fn step(
        &self,
        call: &mut Call,
        retry: Retry,
        requester: &Requester,
    ) -> Result<Step, Failure> {
        let rounds = self.rounds(call, retry, requester);
        match &requester.progressed {
            Some(progressed) => Box::pin(self.while_it_progresses(rounds, progressed)).await,
            None => self.in_time(rounds).await,
        }
    }

    async fn rounds(
        &self,
        call: &mut Call,
        mut retry: Retry,
        requester: &Requester,
    ) -> Result<Step, Failure> {
        for _ in 0..MAX_ROUNDS {
            let mut sent = match call.sent.take() {
                Some(sent) => sent,
                None => self.send(call, &retry, requester).await?,
            };
            let asked = OptionFuture::from(call.inputs.as_mut().map(|(_, queue)| queue.recv()));
            let reply = tokio::select! {
                biased;
                // It may be for another call of this client's, so it is not left behind.
                Some(Some(request)) = asked => {
                    call.sent = Some(sent);
                    return Ok(Step::Wants(Wanted::Request(request).into()));
                }
                reply = sent.reply() => reply,
            };
            // A call that has been sent finishes, but a session that has ended gets no answer.
            if !self.client.session().is_live(os::now()) {
                return Err(Refusal::from(LeaseError::SessionEnded).into());
            }
            let (reply, authorized) = (reply?, call.authorized.clone());
            let (Reply::Result(json) | Reply::Error(json)) = &reply;
            let (size, starts_task) = (json.size(), matches!(task_of(call), Some(Task::Start)));
            call.task.iter_mut().for_each(|task| task.is_over = true);
            let review =
                Review { client: self.client.clone(), protocol: self.protocol, starts_task };
            retry = match self
                .client
                .context
                .share()
                .judge(size, move || review.reply(reply, &authorized))
                .await?
            {
                Round::Last(outcome) => {
                    return Ok(Step::Done(Outcome { held: sent.held.take(), ..outcome }));
                }
                Round::Again(inputs, state) if inputs.is_empty() => {
                    Retry { state, responses: None }
                }
                Round::Again(inputs, state) => {
                    return Ok(Step::Wants(Wanted::Round(inputs, state, sent.held.take()).into()));
                }
                Round::Task(id) => {
                    let connection = Arc::clone(&call.authorized.live.connection);
                    call.task = Some(RunningTask { id, is_over: false, connection });
                    Retry::default()
                }
            };
        }
        Err(failed("The server keeps asking for the request again. Try later.").into())
    }

    async fn send(
        &self,
        call: &Call,
        retry: &Retry,
        requester: &Requester,
    ) -> Result<Sent, Refusal> {
        let Authorized { permit, live, .. } = &call.authorized;
        let extras = Extras {
            wants_progress: requester.progress_token.is_some() || requester.progressed.is_some(),
            log_level: requester.log_level,
            trace: self
                .client
                .context
                .caller()
                .trace()
                .filter(|_| self.settings().profile.is_none()),
            // A list must be the same for every client, since a pin holds it.
            offered: requester.inputs.is_some().then_some(self.offered),
            tool: tool_of(call).and_then(|name| live.description.tool(name)),
            state: retry.state.as_deref(),
            responses: retry.responses.as_ref(),
            task: task_of(call),
        };
        live.connection.send(permit, extras, Some(requester.clone())).await
    }

    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = self.settings().timeout;
        timeout(limit.0, work).await.unwrap_or_else(|_| Err(self.too_slow(limit, "timeout")))
    }

    async fn while_it_progresses(
        &self,
        work: impl Future<Output = Result<Step, Failure>>,
        progressed: &Notify,
    ) -> Result<Step, Failure> {
        let (silence, longest) = (self.settings().timeout, self.settings().max_timeout);
        let silent = async { while timeout(silence.0, progressed.notified()).await.is_ok() {} };
        tokio::select! {
            done = timeout(longest.0, work) => done.unwrap_or_else(|_| Err(self.too_slow(longest, "max_timeout"))),
            () = silent => Err(self.too_slow(silence, "timeout")),
        }
    }

    fn too_slow(&self, limit: Period, key: &str) -> Failure {
        self.timed_out(format!(
            "The server did not answer within {limit} ({key}), and was told to stop. The request \
            may have been carried out."
        ))
    }

    /// With a profile, a timeout is final.
    pub fn timed_out(&self, message: String) -> Failure {
        let refusal = Refusal::new(Code::UpstreamTimeout, message);
        if self.settings().profile.is_none() {
            return refusal.into();
        }
        warn!(server = self.settings().name, "a request timed out, which ends this run");
        self.client.server.give_up(&refusal).into()
    }
}

fn tool_of(call: &Call) -> Option<&str> {
    match &call.authorized.permit.action().request {
        Upstream::Call(TOOL, name, _) => Some(name),
        _ => None,
    }
}

/// Few clients can run tasks, so we run one for them, and they see an ordinary call.
fn task_of(call: &Call) -> Option<Task<'_>> {
    let live = &call.authorized.live;
    let has_tasks =
        || live.connection.protocol() == Handshake && live.connection.settings.profile.is_none();
    match &call.task {
        Some(task) => Some(Task::AwaitResult(&task.id)),
        None => tool_of(call)
            .filter(|name| live.task_tools.contains(*name) && has_tasks())
            .map(|_| Task::Start),
    }
}

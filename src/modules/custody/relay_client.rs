//! One call's requests to the relay, with a single deadline and resends.

use std::iter::repeat;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use nostr::event::Event;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::idempotency::DeliveryState;
use super::rules::allowed_channels;
use super::state::Custody;
use crate::domain::{ChannelId, Code, EventId, Refusal, lock};
use crate::engine::{Permit, UuidSet};
use crate::protocol::budget::out_of_memory;
use crate::relay::{Answer, Connection, Failure, Generation, Lookup, Rejection, Stored, Wanted};
use crate::server::RequestContext;
use crate::vault::{BUZZ, Signed};

const FILTERS_PER_REQUEST: usize = 10;
const BUSY: &str = "Too many requests are waiting for the relay. Try again later.";
const MAX_ANSWER_WAIT: Duration = Duration::from_secs(5);

pub type Events = Result<Vec<Event>, Refusal>;
/// Signs an event. It is told whether the event must differ from an equal one.
type Sign<'a> = &'a (dyn Fn(bool) -> Result<Signed, Refusal> + Sync);

pub struct RelayClient<'a> {
    pub custody: &'a Custody,
    pub context: &'a RequestContext,
    /// The tool under whose name it looks things up.
    pub tool: &'static str,
    abandoned: &'a CancellationToken,
    pub allowed: Result<UuidSet, Refusal>,
    deadline: Mutex<Instant>,
}

impl<'a> RelayClient<'a> {
    pub fn new(
        custody: &'a Custody,
        context: &'a RequestContext,
        tool: &'static str,
        abandoned: &'a CancellationToken,
    ) -> Self {
        let allowed = allowed_channels(context, tool);
        let deadline = Mutex::new(Instant::now() + custody.relay.timeout());
        Self { custody, context, tool, abandoned, allowed, deadline }
    }

    fn deadline(&self) -> Instant {
        *lock(&self.deadline)
    }

    /// The time that a file takes does not count.
    pub fn renew_deadline(&self) {
        *lock(&self.deadline) = Instant::now() + self.custody.relay.timeout();
    }

    pub fn may_use(&self, channel: ChannelId) -> bool {
        self.allowed.as_ref().is_ok_and(|allowed| allowed.contains(&channel))
    }

    /// Refuses early what could never be sent. A channel outside the rules gets its denial instead.
    pub fn check_room(&self, channel: ChannelId, size: usize) -> Result<(), Refusal> {
        let limit = self.custody.relay.max_frame().filter(|it| size > *it && self.may_use(channel));
        limit.map_or(Ok(()), |limit| Err(too_large(size, limit)))
    }

    pub async fn look_up(&self, channel: Option<ChannelId>, wanted: Wanted) -> Events {
        self.query(&[self.context.authorize(Lookup { tool: self.tool, channel, wanted })?]).await
    }

    pub async fn look_up_in(&self, channels: &[ChannelId], wanted: Wanted) -> Events {
        self.look_up_each(channels.iter().copied().zip(repeat(wanted))).await
    }

    /// Among several channels, one that the relay refuses does not fail the rest.
    pub async fn look_up_each(&self, each: impl Iterator<Item = (ChannelId, Wanted)>) -> Events {
        let lookup = |(channel, wanted)| Lookup { tool: self.tool, channel: Some(channel), wanted };
        let permits = each.map(lookup).map(|lookup| self.context.authorize(lookup));
        let permits = permits.collect::<Result<Vec<_>, _>>()?;
        let mut batches: Vec<_> = permits.chunks(FILTERS_PER_REQUEST).collect();
        let mut events = Vec::new();
        while let Some(batch) = batches.pop() {
            match self.query(batch).await {
                Err(why) if why == Rejection::NOT_IN_CHANNEL.into() && permits.len() > 1 => {
                    batches.extend(batch.chunks(1).filter(|_| batch.len() > 1));
                }
                answer => events.extend(answer?),
            }
        }
        Ok(events)
    }

    async fn query(&self, permits: &[Permit<Lookup>]) -> Events {
        let timeout = self.custody.relay.timeout();
        self.ask(timeout, &mut false, |connection, _| {
            connection.query(permits, self.context.held())
        })
        .await
    }

    /// Runs work that the call can do without. Returns `None` if a connected relay is slow.
    pub async fn unless_slow<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        tokio::select! {
            biased;
            done = &mut work => Some(done),
            _ = self.custody.relay.connection_after(Generation::default()) => {
                timeout(self.answer_timeout(), work).await.ok()
            }
        }
    }

    fn answer_timeout(&self) -> Duration {
        MAX_ANSWER_WAIT.min(self.custody.relay.timeout() / 3)
    }

    /// An error means that nothing was sent.
    pub async fn publish(&self, sign: Sign<'_>) -> Result<(EventId, DeliveryState), Refusal> {
        let mut event = sign(false)?;
        let mut state = self.deliver(&event, false).await;
        // Another process with this key did the same in the same second.
        if matches!(state, DeliveryState::Collided) {
            event = sign(true)?;
            state = self.deliver(&event, false).await;
        }
        Ok((event.id(), self.record(&event, state)))
    }

    /// Publishes a change that does no harm if it is made twice, and returns the tool's result.
    pub async fn publish_repeatable(&self, sign: Sign<'_>) -> Result<Value, Refusal> {
        let message = "The relay did not confirm the change; it may have been made. \
            Repeating the call does no harm, and for a removal, not_found then means done.";
        let (id, state) = self.publish(sign).await?;
        state.answer(accepted(id), || Refusal::new(Code::OutcomeUnknown, message).retryable(true))
    }

    /// `in_doubt` says that an earlier call may have delivered this event.
    pub async fn resend(&self, event: &Signed, in_doubt: bool) -> DeliveryState {
        self.record(event, self.deliver(event, in_doubt).await)
    }

    pub fn record(&self, event: &Signed, state: DeliveryState) -> DeliveryState {
        let failure = match &state {
            DeliveryState::Stored | DeliveryState::Collided => None,
            DeliveryState::Unknown => Some(Code::OutcomeUnknown),
            DeliveryState::Refused(refusal) => Some(refusal.code),
        };
        let session = self.context.session().id.as_str();
        match failure {
            None => self.custody.published.inc(),
            Some(code) => warn!(session, code = code.as_str(), "a post failed"),
        }
        self.context.published(BUZZ, event.id(), failure);
        state
    }

    pub async fn deliver(&self, event: &Signed, mut in_doubt: bool) -> DeliveryState {
        let send = |connection: &Connection, is_resend: bool| {
            // Some relays confirm a resend by refusing it.
            let confirm = move |answer| match answer {
                Err(Failure::Rejected(Rejection::Duplicate)) if is_resend => Ok(Stored::Already),
                other => other,
            };
            connection.publish(event).map(confirm).boxed()
        };
        match self.ask(self.answer_timeout(), &mut in_doubt, send).await {
            Ok(Stored::Already) if !in_doubt => DeliveryState::Collided,
            Ok(_) => DeliveryState::Stored,
            // Refusing a resend says nothing about the copy that went before it.
            Err(_) if in_doubt => DeliveryState::Unknown,
            Err(refusal) => DeliveryState::Refused(refusal),
        }
    }

    /// Returns the channel of the conversation that the event asks for.
    pub async fn open_conversation(
        &self,
        sign: impl Fn() -> Result<Signed, Refusal>,
    ) -> Result<ChannelId, Refusal> {
        // The answer to a resend names no channel, so that takes a second event.
        for _ in 0..2 {
            let event = sign()?;
            let asked = self
                .ask(self.answer_timeout(), &mut false, |connection, _| connection.publish(&event))
                .await;
            if let Stored::Opened(channel) = asked? {
                return Ok(channel);
            }
        }
        Err(Refusal::new(
            Code::RelayRejected,
            "Nothing was posted. This relay opens no direct conversation.",
        ))
    }

    /// Repeats a request until it is answered. Sets `in_doubt` once a copy goes unanswered.
    async fn ask<T>(
        &self,
        answer_timeout: Duration,
        in_doubt: &mut bool,
        request: impl Fn(&Connection, bool) -> Answer<T>,
    ) -> Result<T, Refusal> {
        let mut spent = Generation::default();
        let mut at_deadline = unavailable();
        loop {
            let connection = self.connect(spent).await?.ok_or_else(|| at_deadline.clone())?;
            let give_up = self.deadline().min(Instant::now() + answer_timeout);
            let Ok(answer) = timeout_at(give_up, request(&connection, *in_doubt)).await else {
                *in_doubt = true;
                continue;
            };
            let failure = match answer {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            match failure {
                Failure::Gone => {}
                Failure::Lost => *in_doubt = true,
                Failure::Rejected(why @ Rejection::AuthRequired) => at_deadline = why.into(),
                Failure::Rejected(Rejection::RateLimited(wait))
                    if Instant::now() + wait < self.deadline() =>
                {
                    let pause = self.custody.draining.run_until_cancelled(sleep(wait));
                    pause.await.ok_or_else(unavailable)?;
                    continue;
                }
                Failure::Rejected(rejection) => return Err(rejection.into()),
                Failure::TooLarge { size, limit } => return Err(too_large(size, limit)),
                Failure::NoRoom => {
                    let overdrawn =
                        timeout_at(self.deadline(), self.context.held().overdraw()).await;
                    overdrawn.map_err(|_| out_of_memory())?;
                    continue;
                }
                Failure::Busy => return Err(Refusal::new(Code::Overloaded, BUSY)),
                Failure::Unauthorized(error) => return Err(error.into()),
            }
            spent = connection.generation();
        }
    }

    /// Returns `None` once there is no point in waiting.
    async fn connect(&self, spent: Generation) -> Result<Option<Arc<Connection>>, Refusal> {
        if Instant::now() >= self.deadline() {
            return Ok(None);
        }
        tokio::select! {
            biased;
            () = self.abandoned.cancelled() => Ok(None),
            connection = self.custody.relay.connection_after(spent) => Ok(Some(connection?)),
            () = self.custody.draining.cancelled() => Ok(None),
            () = sleep_until(self.deadline()) => Ok(None),
        }
    }
}

pub fn accepted(event_id: EventId) -> Value {
    json!({ "event_id": event_id, "accepted": true })
}

fn unavailable() -> Refusal {
    let message = "The relay cannot be reached, and nothing was done. Try again later.";
    Refusal::new(Code::RelayUnavailable, message)
}

fn too_large(size: usize, limit: usize) -> Refusal {
    let message = format!(
        "Signed and encoded, the message needs {size} bytes, and the relay's limit is {limit}. \
        Send it in parts."
    );
    Refusal::new(Code::ContentTooLarge, message)
}

//! One call's dealings with the relay: a single deadline, resends, and honest answers.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use nostr::event::Event;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::rules::allowed_channels;
use super::state::Custody;
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::{Permit, UuidSet};
use crate::relay::{Answer, Connection, Failure, Generation, Lookup, Rejection, Stored, Wanted};
use crate::server::RequestContext;
use crate::vault::{BUZZ, Signed};

const FILTERS_PER_REQUEST: usize = 10;
const LONGEST_WAIT_FOR_ANSWER: Duration = Duration::from_secs(5);

pub(super) struct RelayClient<'a> {
    custody: &'a Custody,
    pub context: &'a RequestContext,
    /// The tool under whose name it looks things up.
    pub tool: &'static str,
    abandoned: &'a CancellationToken,
    pub allowed: Result<UuidSet, Refusal>,
    deadline: Instant,
}

/// What came of an event.
pub(super) enum Delivery {
    Accepted,
    /// The relay held this very event before we first sent it, so someone else signed it too.
    Collided,
    /// It is certain that the relay does not hold it.
    Refused(Refusal),
    Unknown,
}

impl<'a> RelayClient<'a> {
    pub fn new(
        custody: &'a Custody,
        context: &'a RequestContext,
        tool: &'static str,
        abandoned: &'a CancellationToken,
    ) -> Self {
        let (allowed, deadline) =
            (allowed_channels(context, tool), Instant::now() + custody.timeout);
        Self { custody, context, tool, abandoned, allowed, deadline }
    }

    pub fn may_use(&self, channel: ChannelId) -> bool {
        self.allowed.as_ref().is_ok_and(|allowed| allowed.contains(&channel))
    }

    pub async fn look_up(
        &self,
        channel: Option<ChannelId>,
        wanted: Wanted,
    ) -> Result<Vec<Event>, Refusal> {
        self.query(&[self.context.authorize(Lookup { tool: self.tool, channel, wanted })?]).await
    }

    /// Among several channels, one that the relay keeps from us does not spoil the rest.
    pub async fn look_up_each(
        &self,
        each: impl IntoIterator<Item = (ChannelId, Wanted)>,
    ) -> Result<Vec<Event>, Refusal> {
        let (tool, mut permits) = (self.tool, Vec::new());
        for (channel, wanted) in each {
            permits.push(self.context.authorize(Lookup {
                tool,
                channel: Some(channel),
                wanted,
            })?);
        }
        let mut batches: Vec<_> = permits.chunks(FILTERS_PER_REQUEST).collect();
        let mut events = Vec::new();
        while let Some(batch) = batches.pop() {
            match self.query(batch).await {
                Err(refusal)
                    if refusal == Rejection::NOT_IN_CHANNEL.into() && permits.len() > 1 =>
                {
                    batches.extend(batch.chunks(1).filter(|_| batch.len() > 1));
                }
                answer => events.extend(answer?),
            }
        }
        Ok(events)
    }

    async fn query(&self, permits: &[Permit<Lookup>]) -> Result<Vec<Event>, Refusal> {
        self.ask(self.custody.timeout, &mut false, |connection, _| connection.query(permits)).await
    }

    /// For what the call can do without: nothing, if a connected relay is slow with it.
    pub async fn if_prompt<T>(&self, work: impl Future<Output = T>) -> Option<T> {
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
        LONGEST_WAIT_FOR_ANSWER.min(self.custody.timeout / 3)
    }

    /// `sign` is told whether the event must differ from an equal one. An error means that nothing
    /// was sent.
    pub async fn publish(
        &self,
        sign: impl Fn(bool) -> Result<Signed, Refusal>,
    ) -> Result<(Signed, Delivery), Refusal> {
        let mut event = sign(false)?;
        let mut delivery = self.deliver(&event, false).await;
        // Another process with this key did the same in the same second.
        if matches!(delivery, Delivery::Collided) {
            event = sign(true)?;
            delivery = self.deliver(&event, false).await;
        }
        self.record(&event, &delivery);
        Ok((event, delivery))
    }

    /// For a change that does no harm if it is made twice.
    pub async fn publish_repeatable(
        &self,
        sign: impl Fn(bool) -> Result<Signed, Refusal>,
    ) -> Result<EventId, Refusal> {
        match self.publish(sign).await? {
            (event, Delivery::Accepted | Delivery::Collided) => Ok(event.id()),
            (_, Delivery::Refused(refusal)) => Err(refusal),
            (_, Delivery::Unknown) => {
                let message = "The relay did not confirm the change; it may have been made. \
                    Repeating the call does no harm, and for a removal, not_found then means done.";
                Err(Refusal::new(Code::OutcomeUnknown, message).retryable(true))
            }
        }
    }

    /// `in_doubt` says that an earlier call may have delivered this event.
    pub async fn resend(&self, event: &Signed, in_doubt: bool) -> Delivery {
        let delivery = self.deliver(event, in_doubt).await;
        self.record(event, &delivery);
        delivery
    }

    fn record(&self, event: &Signed, delivery: &Delivery) {
        let failure = match delivery {
            Delivery::Accepted | Delivery::Collided => None,
            Delivery::Unknown => Some(Code::OutcomeUnknown),
            Delivery::Refused(refusal) => Some(refusal.code),
        };
        match failure {
            None => self.custody.published.inc(),
            Some(code) => warn!(
                session = self.context.session().id.as_str(),
                code = code.as_str(),
                "a post failed"
            ),
        }
        self.context.published(BUZZ, event.id(), failure);
    }

    async fn deliver(&self, event: &Signed, mut in_doubt: bool) -> Delivery {
        let send = |connection: &Connection, is_resend: bool| {
            let answer = connection.publish(event);
            // Some relays confirm a resend by refusing it.
            answer
                .map(move |answer| match answer {
                    Err(Failure::Rejected(Rejection::Duplicate)) if is_resend => {
                        Ok(Stored::Already)
                    }
                    other => other,
                })
                .boxed()
        };
        match self.ask(self.answer_timeout(), &mut in_doubt, send).await {
            Ok(Stored::Already) if !in_doubt => Delivery::Collided,
            Ok(_) => Delivery::Accepted,
            // Refusing a resend says nothing about the copy that went before it.
            Err(_) if in_doubt => Delivery::Unknown,
            Err(refusal) => Delivery::Refused(refusal),
        }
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
            let connection =
                self.connection_after(spent).await?.ok_or_else(|| at_deadline.clone())?;
            let give_up = self.deadline.min(Instant::now() + answer_timeout);
            let failure = match timeout_at(give_up, request(&*connection, *in_doubt)).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(failure)) => failure,
                Err(_) => {
                    *in_doubt = true;
                    continue;
                }
            };
            match failure {
                Failure::Gone => {}
                Failure::Lost => *in_doubt = true,
                Failure::Rejected(Rejection::AuthRequired) => {
                    at_deadline = Rejection::AuthRequired.into();
                }
                Failure::Rejected(Rejection::RateLimited(wait))
                    if *in_doubt && Instant::now() + wait < self.deadline =>
                {
                    self.custody
                        .draining
                        .run_until_cancelled(sleep(wait))
                        .await
                        .ok_or_else(unavailable)?;
                    continue;
                }
                Failure::Rejected(rejection) => return Err(rejection.into()),
                Failure::TooLarge { size, limit } => return Err(too_large(size, limit)),
                Failure::Busy => return Err(busy()),
                Failure::Unauthorized(error) => return Err(error.into()),
            }
            spent = connection.generation();
        }
    }

    /// Nothing, once there is no point in waiting.
    async fn connection_after(
        &self,
        spent: Generation,
    ) -> Result<Option<Arc<Connection>>, Refusal> {
        if Instant::now() >= self.deadline {
            return Ok(None);
        }
        tokio::select! {
            biased;
            () = self.abandoned.cancelled() => Ok(None),
            connection = self.custody.relay.connection_after(spent) => Ok(Some(connection?)),
            () = self.custody.draining.cancelled() => Ok(None),
            () = sleep_until(self.deadline) => Ok(None),
        }
    }
}

fn unavailable() -> Refusal {
    let message = "The relay cannot be reached, and nothing was posted. Try again later.";
    Refusal::new(Code::RelayUnavailable, message)
}

fn busy() -> Refusal {
    Refusal::new(Code::Overloaded, "Too many requests are waiting for the relay. Try again later.")
}

fn too_large(size: usize, limit: usize) -> Refusal {
    let message = format!(
        "Signed and encoded, the message is {size} bytes, and the relay's limit is {limit}. \
        Send it in parts."
    );
    Refusal::new(Code::ContentTooLarge, message)
}

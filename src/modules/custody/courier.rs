//! One call's dealings with the relay: a single deadline, resends, and honest answers.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use nostr::event::Event;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::Custody;
use crate::domain::{ChannelId, Code, Refusal};
use crate::modules::Call;
use crate::modules::relay::{
    Answer, Connection, Failure, Generation, Lookup, Rejection, Stored, Wanted,
};
use crate::os;
use crate::vault::Signed;

const LONGEST_WAIT_FOR_ANSWER: Duration = Duration::from_secs(5);

pub(super) struct Courier<'a> {
    custody: &'a Custody,
    pub call: &'a Call,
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

impl<'a> Courier<'a> {
    pub fn new(custody: &'a Custody, call: &'a Call) -> Self {
        Self { custody, call, deadline: Instant::now() + custody.timeout }
    }

    pub async fn look_up(&self, channel: ChannelId, wanted: Wanted) -> Result<Vec<Event>, Refusal> {
        let permit = self.call.authorize(Lookup { tool: self.call.tool, channel, wanted })?;
        self.ask(self.custody.timeout, &mut false, |connection, _| connection.query(&permit)).await
    }

    /// For what the call can do without: nothing, if a connected relay is slow with it.
    pub async fn if_prompt<T>(&self, errand: impl Future<Output = T>) -> Option<T> {
        let mut errand = pin!(errand);
        tokio::select! {
            biased;
            done = &mut errand => Some(done),
            _ = self.custody.relay.connection_after(Generation::default()) => {
                timeout(self.patience(), errand).await.ok()
            }
        }
    }

    fn patience(&self) -> Duration {
        LONGEST_WAIT_FOR_ANSWER.min(self.custody.timeout / 3)
    }

    /// `in_doubt` says that an earlier call may have delivered this event.
    pub async fn publish(&self, event: &Signed, mut in_doubt: bool) -> Delivery {
        let send = |connection: &dyn Connection, is_resend: bool| {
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
        match self.ask(self.patience(), &mut in_doubt, send).await {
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
        patience: Duration,
        in_doubt: &mut bool,
        request: impl Fn(&dyn Connection, bool) -> Answer<T>,
    ) -> Result<T, Refusal> {
        let mut spent = Generation::default();
        let mut at_deadline = unavailable();
        loop {
            let connection =
                self.connection_after(spent).await?.ok_or_else(|| at_deadline.clone())?;
            // The wait may have been long, and a revocation holds from the moment it is made.
            self.call.caller.check_live(os::now())?;
            let give_up = self.deadline.min(Instant::now() + patience);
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
            }
            spent = connection.generation();
        }
    }

    /// Nothing, once there is no point in waiting.
    async fn connection_after(
        &self,
        spent: Generation,
    ) -> Result<Option<Arc<dyn Connection>>, Refusal> {
        if Instant::now() >= self.deadline {
            return Ok(None);
        }
        tokio::select! {
            biased;
            () = self.call.abandoned.cancelled() => Ok(None),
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

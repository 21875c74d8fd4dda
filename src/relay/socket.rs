//! Drives one WebSocket until it dies.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::time::{sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;
use tracing::{info, trace};

use super::connection::{Connection, Queue, Request};
use super::dial::{Information, WebSocket};
use super::frame::Frame;
use super::pending::Pending;
use super::sign_in::{SignIn, Step};
use super::{Failure, Generation, Rejection, Relay, Status, Stored};
use crate::domain::EventId;
use crate::domain::text::printable;
use crate::vault::Authenticate;

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const PONG_TIMEOUT: Duration = Duration::from_secs(5);
/// Silence this long after a request brings the next ping forward, so a call can still reconnect.
const PING_AFTER_REQUEST: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);
/// The relay chooses the challenge and we sign it, so its length and their number are bounded.
const MAX_CHALLENGE: usize = 512;
const MAX_CHALLENGES: u32 = 16;
/// Other work gets to run after so many bytes of events, since each is hashed and verified.
const BURST: usize = 64 << 10;
/// Verifying a signature takes as long as hashing so many bytes.
const MIN_FRAME_COST: usize = 4 << 10;

pub enum Ending {
    Unreachable(io::Error),
    Broken(&'static str),
    Refused(Rejection),
    Stopped,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => f.write_str(&printable(&error.to_string())),
            Self::Broken(why) => f.write_str(why),
            Self::Refused(rejection) => write!(f, "sign-in refused: {rejection}"),
            Self::Stopped => f.write_str("stopped"),
        }
    }
}

enum Heartbeat {
    PingAt(Instant),
    DeadAt(Instant),
}

pub struct Socket<'a> {
    relay: &'a Relay,
    stream: WebSocket,
    max_frame: usize,
    generation: &'a mut Generation,
    /// It is `None` while we wait to be signed in.
    queue: Option<Queue>,
    pending: Pending,
    sign_in: SignIn,
    challenges: u32,
    heartbeat: Heartbeat,
    since_yield: usize,
}

impl<'a> Socket<'a> {
    pub fn new(
        relay: &'a Relay,
        stream: WebSocket,
        information: Information,
        generation: &'a mut Generation,
    ) -> Self {
        let now = Instant::now();
        Self {
            relay,
            stream,
            max_frame: information.max_frame,
            generation,
            queue: None,
            pending: Pending::default(),
            sign_in: SignIn::new(information.auth_required, now),
            challenges: 0,
            since_yield: 0,
            heartbeat: Heartbeat::PingAt(now + relay.settings.ping_interval.0),
        }
    }

    pub async fn run(mut self, stop: &CancellationToken) -> Ending {
        let ending = loop {
            let step = stop.run_until_cancelled(self.step()).await;
            if let Err(ending) = step.unwrap_or(Err(Ending::Stopped)) {
                break ending;
            }
        };
        self.queue = None;
        let _ = timeout(CLOSE_TIMEOUT, self.stream.close(None)).await;
        ending
    }

    async fn step(&mut self) -> Result<(), Ending> {
        let (Heartbeat::PingAt(beat) | Heartbeat::DeadAt(beat)) = self.heartbeat;
        let timers = [self.sign_in.poll_timeout(), self.pending.poll_timeout()];
        let wake = timers.into_iter().flatten().fold(beat, Instant::min);
        let next_request = async { self.queue.as_mut()?.next().await };
        tokio::select! {
            read = self.stream.next() => self.handle_message(read.and_then(Result::ok)).await?,
            Some(request) = next_request => self.send_request(request).await?,
            () = sleep_until(wake.into()) => {}
        }
        self.handle_timers(Instant::now()).await
    }

    async fn handle_timers(&mut self, now: Instant) -> Result<(), Ending> {
        match self.sign_in.handle_timeout(now) {
            Some(Step::Open) => self.open_generation(false),
            Some(Step::GiveUp) => return Err(Ending::Refused(Rejection::AuthRequired)),
            None => {}
        }
        for subscription in self.pending.handle_timeout(now) {
            self.close_subscription(&subscription).await?;
        }
        match self.heartbeat {
            Heartbeat::DeadAt(at) if at <= now => Err(Ending::Broken("it did not answer a ping")),
            Heartbeat::PingAt(at) if at <= now => {
                self.heartbeat = Heartbeat::DeadAt(now + PONG_TIMEOUT);
                self.write(Message::Ping(Default::default())).await
            }
            _ => Ok(()),
        }
    }

    async fn send_request(&mut self, Request { frame, waiter, .. }: Request) -> Result<(), Ending> {
        if self.pending.is_full() {
            waiter.fail(Failure::Busy);
            return Ok(());
        }
        let now = Instant::now();
        self.pending.add(waiter, *self.generation, now);
        if let Heartbeat::PingAt(at) = &mut self.heartbeat {
            *at = (*at).min(now + PING_AFTER_REQUEST);
        }
        self.write(Message::text(&*frame)).await
    }

    async fn handle_message(&mut self, message: Option<Message>) -> Result<(), Ending> {
        let now = Instant::now();
        self.heartbeat = Heartbeat::PingAt(now + self.relay.settings.ping_interval.0);
        let text = match message {
            None | Some(Message::Close(_)) => return Err(Ending::Broken("the connection closed")),
            Some(Message::Text(text)) => text,
            Some(_) => return Ok(()),
        };
        trace!(bytes = text.len(), "frame from the relay");
        self.since_yield += text.len().max(MIN_FRAME_COST);
        if self.since_yield > BURST {
            self.since_yield = 0;
            tokio::task::yield_now().await;
        }
        let Some(frame) = Frame::parse(&text) else { return Ok(()) };
        match frame {
            Frame::Auth { challenge } => self.answer_challenge(challenge, now).await?,
            Frame::Ok { id, accepted, reason } => self.handle_ok(id, accepted, &reason)?,
            Frame::Event { subscription, event } => self.pending.handle_event(&subscription, event),
            Frame::EndOfStored { subscription } => {
                if self.pending.handle_end_of_stored(&subscription, now) {
                    self.close_subscription(&subscription).await?;
                }
            }
            Frame::Closed { subscription, reason } => {
                let rejection = Rejection::from_reason(&reason);
                let sent_in = self.pending.handle_closed(&subscription, rejection, now);
                self.note_rejection(rejection, sent_in, now);
            }
            Frame::Notice { text } => {
                if let quota @ Rejection::RateLimited(_) = Rejection::from_reason(&text) {
                    self.pending.handle_notice(quota, now);
                }
            }
        }
        Ok(())
    }

    fn handle_ok(&mut self, id: EventId, accepted: bool, reason: &str) -> Result<(), Ending> {
        let now = Instant::now();
        if self.sign_in.handle_ok(id) {
            accepted.then_some(()).ok_or_else(|| Ending::Refused(Rejection::of_sign_in(reason)))?;
            self.open_generation(true);
        } else if accepted {
            self.pending.handle_ok(id, Ok(Stored::of(reason)), now);
        } else {
            let rejection = Rejection::from_reason(reason);
            let sent_in = self.pending.handle_ok(id, Err(Failure::Rejected(rejection)), now);
            self.note_rejection(rejection, sent_in, now);
        }
        Ok(())
    }

    fn note_rejection(&mut self, rejection: Rejection, sent_in: Option<Generation>, now: Instant) {
        if rejection == Rejection::AuthRequired && sent_in == Some(*self.generation) {
            self.sign_in.handle_demand(now);
        }
    }

    async fn answer_challenge(&mut self, challenge: String, now: Instant) -> Result<(), Ending> {
        self.challenges += 1;
        if challenge.len() > MAX_CHALLENGE || self.challenges > MAX_CHALLENGES {
            return Err(Ending::Broken("it sent too long a challenge, or too many"));
        }
        self.queue = None;
        let permit = self.relay.sign_ins.grant(Authenticate { challenge });
        let signed = self.relay.vault.sign_auth(permit);
        let (id, frame) = signed.map_err(|_| Ending::Broken("signing failed"))?;
        self.sign_in.handle_answer_sent(id, now);
        self.write(Message::text(frame)).await
    }

    fn open_generation(&mut self, signed_in: bool) {
        self.generation.0 += 1;
        let (verifier, own_key) = (self.relay.verifier, self.relay.vault.public_key());
        let (connection, queue) =
            Connection::open(*self.generation, self.max_frame, verifier, own_key);
        self.queue = Some(queue);
        let status = Status::Up { connection: Arc::new(connection), is_signed_in: signed_in };
        self.relay.status.send_replace(Some(status));
        self.relay.metrics.connected.set(1);
        self.relay.metrics.connections.inc();
        let (relay, generation) = (self.relay.settings.relay.authority(), self.generation.0);
        info!(relay, generation, signed_in, "connected to the relay");
    }

    async fn close_subscription(&mut self, subscription: &str) -> Result<(), Ending> {
        self.write(Message::text(json!(["CLOSE", subscription]).to_string())).await
    }

    async fn write(&mut self, message: Message) -> Result<(), Ending> {
        if message.len() > self.max_frame {
            return Err(Ending::Broken("its frame limit is too small to sign in"));
        }
        trace!(bytes = message.len(), "frame to the relay");
        match timeout(WRITE_TIMEOUT, self.stream.send(message)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(Ending::Broken("a write failed")),
            Err(_) => Err(Ending::Broken("it stopped reading")),
        }
    }
}

//! Drives the turns and the outbox with the real clock and the relay.

use std::future::{pending, ready};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use prometheus::{IntCounterVec, IntGauge};
use tokio::time::sleep_until;
use tracing::warn;

use super::outbox::{Losses, Reply};
use super::state::{Activity, FramePermit, ShownTurn, State};
use crate::domain::activity::Outcome;
use crate::domain::{Moment, Refusal, lock};
use crate::os;
use crate::relay::{Answer, Connection, Failure, Generation, Rejection, Stored};
use crate::telemetry::Registry;
use crate::vault::Signed;

/// How often open turns are checked for a session that has ended.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// A drain gives up when the relay has accepted nothing for this long.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ActivityMetrics {
    frames: IntCounterVec,
    refusals: IntCounterVec,
    retained: IntGauge,
}

impl ActivityMetrics {
    pub fn new(all: &Registry) -> prometheus::Result<Self> {
        let help = "Activity frames, by what came of them.";
        let frames = all.counters("activity_frames_total", help, &["outcome"])?;
        let help = "Activity frames that the relay refused.";
        let refusals = all.counters("activity_refusals_total", help, &["reason"])?;
        let help = "Ended turns that the relay has not confirmed.";
        let metrics = Self { frames, refusals, retained: all.gauge("activity_retained", help)? };
        metrics.count_frames("refused", 0);
        Ok(metrics)
    }

    fn count_frames(&self, outcome: &str, count: u64) {
        self.frames.with_label_values(&[outcome]).inc_by(count);
    }
}

pub struct Publisher<'a> {
    activity: &'a Activity,
    metrics: &'a ActivityMetrics,
    connection: Option<Arc<Connection>>,
    generation: Generation,
    answer: Option<Answer<Stored>>,
    /// The cause that was last logged, until a frame is accepted.
    last_warning: Option<&'static str>,
    give_up_at: Option<Instant>,
}

impl<'a> Publisher<'a> {
    pub fn new(activity: &'a Activity, metrics: &'a ActivityMetrics) -> Self {
        let (connection, generation, answer, last_warning, give_up_at) = Default::default();
        Self { activity, metrics, connection, generation, answer, last_warning, give_up_at }
    }

    /// Runs until the module has drained.
    pub async fn run(mut self) {
        let activity = self.activity;
        let _drained = activity.drained.clone().drop_guard();
        self.metrics.count_frames("accepted", 0);
        loop {
            let next = self.step(&mut lock(&activity.state), os::now());
            let ControlFlow::Continue(wake) = next else { return };
            let is_draining = self.give_up_at.is_some();
            let current = self.connection.as_deref();
            let change = next_state(activity, current, self.generation, is_draining);
            tokio::select! {
                biased;
                answer = or_never(self.answer.as_mut()) => self.handle_answer(answer),
                next = change => self.handle_connection(next),
                () = activity.draining.cancelled(), if !is_draining => {
                    self.give_up_at = Some(Instant::now() + DRAIN_IDLE_TIMEOUT);
                    lock(&activity.state).outbox.begin_drain();
                }
                () = activity.changed.notified() => {}
                () = or_never(wake.map(|at| sleep_until(at.into()))) => {}
            }
        }
    }

    /// Does what is due. Returns the time to wake at, or breaks when the drain is over.
    fn step(&mut self, state: &mut State, now: Moment) -> ControlFlow<(), Option<Instant>> {
        state.turns.sweep(now.steady, |turn| self.forced_outcome(turn, now));
        state.pass_changes_on(now);
        if let Some(signed) = self.next_frame(state, now) {
            self.answer = Some(match self.connection.as_ref().zip(signed.ok()) {
                Some((connection, signed)) => connection.publish(&signed),
                None => ready(Err(Failure::Busy)).boxed(),
            });
        } else if !state.outbox.awaits_reply() {
            self.answer = None;
        }
        self.count(state);

        if self.give_up_at.is_some_and(|at| at <= now.steady || state.outbox.is_settled()) {
            if let unconfirmed @ 1.. = state.outbox.retained() {
                warn!(unconfirmed, "stopping with turns whose end the relay has not confirmed");
            }
            return ControlFlow::Break(());
        }
        let sweep = state.turns.poll_timeout().map(|idle| idle.min(now.steady + SWEEP_INTERVAL));
        let timers = [sweep, state.outbox.poll_timeout(), self.give_up_at];
        ControlFlow::Continue(timers.into_iter().flatten().min())
    }

    fn next_frame(&self, state: &mut State, now: Moment) -> Option<Result<Signed, Refusal>> {
        let reporter = &self.activity.reporter;
        if !state.answers.is_empty()
            && let Some(stamp) = state.outbox.claim_wire(now)
        {
            return Some(reporter.sign_answer(state.answers.pop_front()?, stamp));
        }
        Some(match state.outbox.poll_transmit(now)? {
            (FramePermit::Start(turn), frame) => reporter.sign_frame(&turn.permit, &frame),
            (FramePermit::End(permit), frame) => reporter.sign_end(&permit, &frame),
        })
    }

    /// Returns the outcome of a turn that its agent can no longer report on.
    fn forced_outcome(&self, turn: &ShownTurn, now: Moment) -> Option<Outcome> {
        if turn.session.agent_died() {
            return Some(Outcome::Failed);
        }
        (self.give_up_at.is_some() || turn.permit.check_lease(now).is_err())
            .then_some(Outcome::Cancelled)
    }

    fn handle_connection(&mut self, next: Option<Arc<Connection>>) {
        let (outbox, now) = (&mut lock(&self.activity.state).outbox, Instant::now());
        match &next {
            Some(connection) => {
                self.generation = connection.generation();
                outbox.handle_connected(now);
            }
            None => outbox.handle_disconnected(now),
        }
        (self.connection, self.answer) = (next, None);
    }

    fn handle_answer(&mut self, answer: Result<Stored, Failure>) {
        let now = Instant::now();
        let reply = match answer {
            Ok(_) => {
                self.metrics.count_frames("accepted", 1);
                self.last_warning = None;
                self.give_up_at = self.give_up_at.map(|_| now + DRAIN_IDLE_TIMEOUT);
                Reply::Accepted
            }
            Err(Failure::Rejected(rejection)) => self.handle_rejection(rejection),
            Err(Failure::Lost) => Reply::None,
            // The frame was not written.
            Err(_) => {
                self.metrics.count_frames("dropped", 1);
                Reply::Refused
            }
        };
        self.answer = None;
        lock(&self.activity.state).outbox.handle_reply(reply, now);
    }

    fn handle_rejection(&mut self, rejection: Rejection) -> Reply {
        let reason = rejection.label();
        self.metrics.count_frames("refused", 1);
        self.metrics.refusals.with_label_values(&[reason]).inc();
        let Rejection::RateLimited(wait) = rejection else {
            self.warn_once(reason, &rejection.to_string());
            return Reply::Refused;
        };
        let cause = "this key's quota is used up. Lower `activity.budget`, or with many open turns \
            raise `liveness`";
        self.warn_once(reason, cause);
        Reply::OverQuota(wait)
    }

    fn count(&mut self, state: &mut State) {
        let Losses { shed, dropped, unanswered } = state.outbox.take_losses();
        for (outcome, count) in [("shed", shed), ("dropped", dropped), ("unanswered", unanswered)] {
            self.metrics.count_frames(outcome, count);
        }
        if unanswered > 0 && self.connection.is_some() {
            self.warn_once("unanswered", "no OK came. The relay may be slow, or over quota");
        }
        self.metrics.retained.set(i64::try_from(state.outbox.retained()).unwrap_or(i64::MAX));
    }

    fn warn_once(&mut self, reason: &'static str, cause: &str) {
        if self.last_warning.replace(reason) != Some(reason) {
            warn!(reason, cause, "the relay did not take an activity frame");
        }
    }
}

/// Returns the next connection, or `None` when the current one ends.
async fn next_state(
    activity: &Activity,
    current: Option<&Connection>,
    after: Generation,
    is_urgent: bool,
) -> Option<Arc<Connection>> {
    if let Some(connection) = current {
        connection.closed().await;
        return None;
    }
    if is_urgent && let Ok(connection) = activity.relay.connection_after(after).await {
        return Some(connection);
    }
    Some(activity.relay.await_connection(after).await)
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

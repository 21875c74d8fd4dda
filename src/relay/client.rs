//! The one WebSocket to the relay: kept open, signed in, and replaced when it dies.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::dial;
use super::socket::{Ending, Socket};
use crate::domain::{lock, random};
use crate::engine::Engine;
use crate::relay::{Connection, Generation, Rejection, Relay, RelaySettings};
use crate::telemetry::Metrics;
use crate::vault::Vault;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A socket that dies sooner counts as one more failure.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// A waiting call cuts a delay short, but not below this.
const DELAY_ON_DEMAND: Duration = Duration::from_secs(1);

/// What came of the latest try to connect.
#[derive(Clone)]
pub enum Outcome {
    Failed(String),
    Refused(Rejection),
    Up { connection: Arc<dyn Connection>, is_signed_in: bool },
}

pub struct NostrRelay {
    pub(super) settings: RelaySettings,
    pub(super) vault: Arc<Vault>,
    /// Nothing until the first try has ended.
    pub(super) status: watch::Sender<Option<Outcome>>,
    /// Seconds, by the `Date` of its NIP-11 document.
    clock_ahead: Mutex<Option<i64>>,
    /// Zero until the relay has been asked.
    max_frame: AtomicUsize,
    demand: Notify,
}

/// What the connection needs of a running sidecar.
pub struct Context {
    pub engine: Arc<Engine>,
    pub metrics: Arc<Metrics>,
    pub stop: CancellationToken,
}

impl NostrRelay {
    /// Nothing is dialled until [`Self::run`].
    pub fn new(settings: RelaySettings, vault: Arc<Vault>) -> Self {
        let (status, clock_ahead, max_frame, demand) = Default::default();
        Self { settings, vault, status, clock_ahead, max_frame, demand }
    }

    pub fn settings(&self) -> &RelaySettings {
        &self.settings
    }

    pub fn clock_ahead(&self) -> Option<i64> {
        *lock(&self.clock_ahead)
    }

    pub async fn first_outcome(&self) -> Outcome {
        let mut changes = self.status.subscribe();
        let outcome =
            changes.wait_for(Option::is_some).await.ok().and_then(|status| status.clone());
        outcome.unwrap_or(Outcome::Failed(Ending::Stopped.to_string()))
    }

    pub async fn run(self: Arc<Self>, context: Context) {
        let (mut generation, mut failures) = (Generation::default(), 0);
        let mut last_complaint = String::new();
        loop {
            let (before, started) = (generation, Instant::now());
            let ending = self.connect_once(&context, &mut generation).await;
            context.metrics.relay_connected.set(0);
            self.status.send_replace(Some(match ending {
                Ending::Refused(rejection @ Rejection::Final(_)) => Outcome::Refused(rejection),
                _ => Outcome::Failed(ending.to_string()),
            }));
            if context.stop.is_cancelled() {
                return;
            }
            let lasted = generation > before && started.elapsed() >= STEADY_AFTER;
            if lasted && !matches!(ending, Ending::Refused(_)) {
                (failures, last_complaint) = (0, String::new());
            }
            let (relay, why) = (self.settings.relay.authority(), ending.to_string());
            match why == last_complaint {
                true => debug!(relay, why, "still no connection to the relay"),
                false => warn!(relay, why, "no connection to the relay; retrying"),
            }
            last_complaint = why;
            context.stop.run_until_cancelled(self.back_off(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn connect_once(&self, context: &Context, generation: &mut Generation) -> Ending {
        let dial = async {
            let information = dial::ask_information(&self.settings).await;
            *lock(&self.clock_ahead) = information.clock_ahead;
            let opened = dial::open(&self.settings).await;
            // An outage must not replace a limit that we know by the default.
            if opened.is_ok() || self.max_frame().is_none() {
                self.max_frame.store(information.max_frame, Ordering::Relaxed);
            }
            opened.map(|stream| (stream, information))
        };
        match context.stop.run_until_cancelled(dial).await {
            Some(Ok((stream, information))) => {
                Socket::new(self, context, stream, information, generation).run().await
            }
            Some(Err(error)) => Ending::Unreachable(error),
            None => Ending::Stopped,
        }
    }

    async fn back_off(&self, failures: u32) {
        let [jitter] = random().unwrap_or([u8::MAX]);
        let delay = reconnect_delay(failures, jitter);
        sleep(delay.min(DELAY_ON_DEMAND)).await;
        let _ = timeout(delay.saturating_sub(DELAY_ON_DEMAND), self.demand.notified()).await;
    }
}

/// Doubles with each failure. The jitter takes off up to half, so that a fleet does not dial at once.
fn reconnect_delay(failures: u32, jitter: u8) -> Duration {
    let ceiling = FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_DELAY);
    ceiling - ceiling / 2 * u32::from(jitter) / u32::from(u8::MAX)
}

impl Relay for NostrRelay {
    fn connection_after(
        &self,
        generation: Generation,
    ) -> BoxFuture<'_, Result<Arc<dyn Connection>, Rejection>> {
        let mut changes = self.status.subscribe();
        async move {
            loop {
                let status = changes.borrow_and_update().clone();
                match status {
                    Some(Outcome::Up { connection: newer, .. })
                        if newer.generation() > generation =>
                    {
                        return Ok(newer);
                    }
                    Some(Outcome::Up { .. }) => {}
                    None | Some(Outcome::Failed(_)) => self.demand.notify_one(),
                    Some(Outcome::Refused(rejection)) => {
                        self.demand.notify_one();
                        return Err(rejection);
                    }
                }
                // The sender is `self`'s, so it outlives this wait.
                let _ = changes.changed().await;
            }
        }
        .boxed()
    }

    fn await_connection(&self, after: Generation) -> BoxFuture<'_, Arc<dyn Connection>> {
        let mut changes = self.status.subscribe();
        async move {
            loop {
                match changes.borrow_and_update().clone() {
                    Some(Outcome::Up { connection: newer, .. }) if newer.generation() > after => {
                        return newer;
                    }
                    _ => {}
                }
                let _ = changes.changed().await;
            }
        }
        .boxed()
    }

    fn max_frame(&self) -> Option<usize> {
        Some(self.max_frame.load(Ordering::Relaxed)).filter(|bytes| *bytes > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_delay_is_under_a_second_and_the_last_is_capped() {
        let range = |failures| [u8::MAX, 0].map(|j| reconnect_delay(failures, j).as_millis());
        assert_eq!(range(0), [250, 500]);
        assert_eq!(range(3), [2_000, 4_000]);
        assert_eq!(range(u32::MAX), [15_000, 30_000]);
    }
}

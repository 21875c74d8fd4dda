//! Keeps one WebSocket open and signed in, and replaces it when it dies.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::dial::{self, Information, WebSocket};
use super::socket::{Ending, Socket};
use super::{Generation, Rejection, Relay, Status};
use crate::domain::{lock, random};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// A socket that dies sooner counts as one more failure.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// A waiting call cuts a delay short, but not below this.
const DELAY_ON_DEMAND: Duration = Duration::from_secs(1);

/// Runs until `stop` is cancelled.
pub async fn keep_connected(relay: Arc<Relay>, stop: CancellationToken) {
    let (mut generation, mut failures, mut last_logged) = (Generation::default(), 0, String::new());
    loop {
        let (before, started) = (generation, Instant::now());
        let ending = match stop.run_until_cancelled(connect(&relay)).await {
            Some(Ok((stream, information))) => {
                Socket::new(&relay, stream, information, &mut generation).run(&stop).await
            }
            Some(Err(ending)) => ending,
            None => Ending::Stopped,
        };
        relay.metrics.connected.set(0);
        relay.status.send_replace(Some(match ending {
            Ending::Refused(rejection @ Rejection::Final(_)) => Status::Refused(rejection),
            _ => Status::Failed(ending.to_string()),
        }));
        if stop.is_cancelled() {
            return;
        }
        let lasted = generation > before && started.elapsed() >= STEADY_AFTER;
        if lasted && !matches!(ending, Ending::Refused(_)) {
            (failures, last_logged) = (0, String::new());
        }
        let (name, why) = (relay.settings.relay.authority(), ending.to_string());
        match why == last_logged {
            true => debug!(relay = name, why, "still no connection to the relay"),
            false => warn!(relay = name, why, "no connection to the relay; retrying"),
        }
        last_logged = why;
        stop.run_until_cancelled(back_off(&relay, failures)).await;
        failures = failures.saturating_add(1);
    }
}

async fn connect(relay: &Relay) -> Result<(WebSocket, Information), Ending> {
    let information = dial::ask_information(&relay.settings).await;
    lock(&relay.information).clock_ahead = information.clock_ahead;
    let opened = dial::open(&relay.settings).await;
    // An outage must not replace a limit that we know by the default.
    if opened.is_ok() || relay.max_frame().is_none() {
        lock(&relay.information).max_frame = information.max_frame;
    }
    opened.map(|stream| (stream, information)).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied if information.wants_identity => {
            Ending::Refused(Rejection::WANTS_IDENTITY)
        }
        _ => Ending::Unreachable(error),
    })
}

async fn back_off(relay: &Relay, failures: u32) {
    let [jitter] = random().unwrap_or([u8::MAX]);
    let delay = reconnect_delay(failures, jitter);
    sleep(delay.min(DELAY_ON_DEMAND)).await;
    let _ = timeout(delay.saturating_sub(DELAY_ON_DEMAND), relay.demand.notified()).await;
}

/// Doubles with each failure. The jitter takes off up to half, so that a fleet does not dial at once.
fn reconnect_delay(failures: u32, jitter: u8) -> Duration {
    let ceiling = FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures)).min(MAX_DELAY);
    ceiling - ceiling / 2 * u32::from(jitter) / u32::from(u8::MAX)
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

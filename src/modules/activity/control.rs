//! The owner's Stop button.

use std::collections::HashMap;
use std::time::Duration;

use nostr::event::Event;
use tokio::time::sleep;
use tracing::{info, warn};

use super::state::Activity;
use crate::domain::{ChannelId, EventId, lock};
use crate::os;
use crate::relay::{Generation, Subscription};
use crate::vault::{AnswerCancel, WatchFrames};

const FRESH_FOR_SECONDS: u64 = 300;
const MAX_REMEMBERED: usize = 4_096;
const MAX_ANSWERS_WAITING: usize = 16;

/// A harness may run several wrappers under one key. The one that has the turn must answer first.
const NO_TURN_DELAY: Duration = Duration::from_millis(500);

/// The relay passes a frame on as often as it is sent.
struct Seen {
    /// An earlier process may have acted on what is older.
    since: u64,
    times: HashMap<EventId, u64>,
}

impl Seen {
    fn is_new(&mut self, event: &Event, now: u64) -> bool {
        let time = event.created_at.as_secs();
        self.times.retain(|_, time| *time + FRESH_FOR_SECONDS >= now);
        time >= self.since
            && time.abs_diff(now) <= FRESH_FOR_SECONDS
            && self.times.len() < MAX_REMEMBERED
            && self.times.insert(event.id, time).is_none()
    }
}

impl Activity {
    /// Never returns. `cancel` stops the turn in a channel, and says whether there was one.
    pub async fn serve_cancel_requests(&self, cancel: impl Fn(ChannelId) -> bool) {
        let (watching, answering) = &self.permits;
        let permit = &watching.grant(WatchFrames);
        let subscription = Subscription { relay: &self.relay, permit };
        let mut seen = Seen { since: os::now().unix_seconds(), times: HashMap::new() };
        let mut handle = async |event: Event| {
            let Some(request) = self.reporter.read_cancel(permit, &event) else { return };
            if !seen.is_new(&event, os::now().unix_seconds()) {
                warn!("ignored a request to cancel that is repeated, or whose time is not ours");
                return;
            }
            let had_turn = cancel(request.channel);
            info!(had_turn, "the owner asked to cancel a turn");
            if !had_turn {
                sleep(NO_TURN_DELAY).await;
            }
            let answers = &mut lock(&self.state).answers;
            if answers.len() < MAX_ANSWERS_WAITING {
                answers.push_back(answering.grant(AnswerCancel { request, had_turn }));
                self.changed.notify_one();
            }
        };
        let mut refused_in = Generation::default();
        loop {
            let connection = self.relay.await_connection(refused_in).await;
            match subscription.open(&connection).await {
                Ok(Some(mut events)) => {
                    while let Some(event) = events.recv().await {
                        handle(event).await;
                    }
                }
                Ok(None) => {}
                Err(rejection) => {
                    warn!(%rejection, "the relay will not pass on the owner's requests to cancel");
                    refused_in = connection.generation();
                }
            }
            subscription.pause(&connection).await;
        }
    }
}

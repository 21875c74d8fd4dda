//! Following the activity frames that are addressed to our key.

use std::time::Duration;

use nostr::event::Event;
use tokio::sync::mpsc::{self, Receiver};
use tokio::time::{sleep, timeout};

use super::{Connection, Failure, Rejection, Relay};
use crate::engine::SystemPermit;
use crate::vault::WatchFrames;

const BACKLOG: usize = 1_024;
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(1);

pub struct Subscription<'a> {
    pub relay: &'a Relay,
    pub permit: &'a SystemPermit<WatchFrames>,
}

impl Subscription<'_> {
    /// Returns `None` if it is worth trying again, after [`Self::pause`].
    pub async fn open(
        &self,
        connection: &Connection,
    ) -> Result<Option<Receiver<Event>>, Rejection> {
        let (sender, events) = mpsc::channel(BACKLOG);
        match self.relay.in_time(connection.watch(self.permit, sender.clone())).await {
            Ok(early) => {
                early.into_iter().for_each(|event| _ = sender.try_send(event));
                return Ok(Some(events));
            }
            Err(Failure::Rejected(rejection @ Rejection::Final(_))) => return Err(rejection),
            Err(Failure::Rejected(Rejection::RateLimited(wait))) => sleep(wait).await,
            Err(_) => {}
        }
        Ok(None)
    }

    /// The pause ends early if the socket has died, since its successor brings its own delay.
    pub async fn pause(&self, connection: &Connection) {
        let _ =
            timeout(RESUBSCRIBE_DELAY, self.relay.await_connection(connection.generation())).await;
    }
}

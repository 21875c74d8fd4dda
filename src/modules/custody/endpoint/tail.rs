//! Following a channel across our reconnects, with no gap and no repeat.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use nostr::event::Event;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{sleep, timeout};

use super::filters::CheckedFilter;
use super::reads::{Known, Recent, Scope};
use super::recent::walk;
use super::request::{NostrRequest, holds_no_secret};
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::{LeaseError, Permit};
use crate::modules::custody::message::channel_of;
use crate::os;
use crate::protocol::budget::{self, SharedReservation};
use crate::relay::{Connection, Failure, Generation, Lookup, Rejection, Relay, Wanted};
use crate::server::Pipeline;

/// Buzz takes an event that is dated 900 s back, and its clock may be a minute from ours.
const BACKDATING_SECONDS: u64 = 960;
/// A tail that falls further behind is dropped by the socket, and catches up as after a reconnect.
const BACKLOG: usize = 64;
/// In a quiet channel, the answer to the subscription itself has all that is recent, or all there is.
const FIRST_PAGE: usize = 100;
const MAX_MISSED: usize = 5_000;
const MAX_MISSED_BYTES: usize = 8 << 20;
const MAX_REMEMBERED: usize = 20_000;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// One subscription at the relay. Buzz passes a message on only to one that names its channel alone.
pub struct Tail {
    relay: Arc<Relay>,
    pipeline: Arc<Pipeline>,
    channel: ChannelId,
    permits: Vec<Permit<Lookup>>,
    /// Whatever the relay has yet to tell us is dated this second or later.
    since: u64,
    /// The events from then on that the client has, or did not ask for.
    seen: HashMap<EventId, u64>,
    live: Option<mpsc::Receiver<Event>>,
    /// Covers the events that it has fetched and not yet passed on.
    held: SharedReservation,
    share: budget::Share,
    _slot: OwnedSemaphorePermit,
}

impl NostrRequest {
    /// The tails are opened first, so that nothing falls between the stored events and them.
    pub async fn subscribe(&self, filters: &[Value]) -> Result<(Vec<Event>, Vec<Tail>), Refusal> {
        let requests = self.read_filters(filters).await?;
        let since = os::now().unix_seconds().saturating_sub(BACKDATING_SECONDS);
        let opening =
            try_join_all(self.tails_for(&requests, since).await?.into_iter().map(Tail::start));
        let message = "The relay cannot be reached. Subscribe again later.";
        let opened = timeout(self.custody.relay.timeout(), opening).await;
        let tails = opened.map_err(|_| Refusal::new(Code::RelayUnavailable, message))??;
        let (mut tails, pages): (Vec<Tail>, Vec<_>) = tails.into_iter().flatten().unzip();
        let events = tails
            .iter()
            .zip(pages)
            .filter_map(|(tail, page)| Some((tail.channel, page?)))
            .collect();
        let stored = self.stored(&requests, &Recent(events)).await?;
        for tail in &mut tails {
            stored.iter().for_each(|event| _ = tail.is_new(event));
        }
        Ok((stored, tails))
    }

    async fn tails_for(
        &self,
        requests: &[CheckedFilter],
        since: u64,
    ) -> Result<Vec<Tail>, Refusal> {
        let mut permits = BTreeMap::<ChannelId, Vec<Permit<Lookup>>>::new();
        for part in
            requests.iter().flat_map(|request| &request.parts).filter(|it| it.is_followed(since))
        {
            let shares = match self.shares(part).await {
                Err(refusal) if refusal.code == Code::Denied => continue,
                shares => shares?,
            };
            for Scope { tool, channels } in shares {
                for channel in channels.into_iter().flatten() {
                    let wanted = Wanted::Filtered(part.filter.clone().into());
                    let lookup = Lookup { tool, channel: Some(channel), wanted };
                    permits.entry(channel).or_default().push(self.context.authorize(lookup)?);
                }
            }
        }
        let message = "This session follows too many channels. Close a subscription.";
        let tail = |(channel, permits)| {
            let slot = Arc::clone(&self.client.tails).try_acquire_owned();
            let _slot = slot.map_err(|_| Refusal::new(Code::Overloaded, message))?;
            let (relay, pipeline) = (self.custody.relay.clone(), self.context.pipeline().clone());
            let (seen, share) = (HashMap::new(), self.context.share().clone());
            let held = SharedReservation::new(&share);
            Ok(Tail {
                relay,
                pipeline,
                channel,
                permits,
                since,
                seen,
                live: None,
                held,
                share,
                _slot,
            })
        };
        permits.into_iter().map(tail).collect()
    }
}

/// What the relay holds that a tail has not seen.
#[derive(Default)]
struct Unseen {
    times: HashMap<EventId, u64>,
    events: Vec<Event>,
    /// A new tail has the events only if one page held them, and then has all from this second on.
    whole_since: Option<u64>,
    bytes: usize,
    cut_at: Option<u64>,
}

impl Tail {
    /// Returns `None` if the relay refuses us the channel. The recent events come with it, if they are few.
    async fn start(mut self) -> Result<Option<(Self, Option<Known>)>, Refusal> {
        let Unseen { times, cut_at, events, whole_since, .. } = match self.open(false).await {
            Err(refusal) if refusal == Rejection::NOT_IN_CHANNEL.into() => return Ok(None),
            unseen => unseen?,
        };
        let newest = times.values().copied().max().unwrap_or_else(|| os::now().unix_seconds());
        self.since = cut_at.map_or(self.since, |second| second.min(newest) + 1);
        self.seen = times;
        Ok(Some((self, whole_since.map(|since| Known { since, events }))))
    }

    /// Waits out an outage. `keep` says whether the unseen events are to be passed on.
    async fn open(&mut self, keep: bool) -> Result<Unseen, Refusal> {
        loop {
            drop(self.held.take());
            let connection = self.relay.await_connection(Generation::default()).await;
            let wait = match self.open_on(&connection, keep).await {
                Ok(unseen) => return Ok(unseen),
                Err(Failure::Rejected(why @ Rejection::Final(_))) => return Err(why.into()),
                Err(Failure::TooLarge { .. }) => {
                    let message = "The filters do not fit the relay's frame.";
                    return Err(Refusal::new(Code::TooLarge, message));
                }
                Err(Failure::Unauthorized(error)) => return Err(ended(error)),
                Err(Failure::Rejected(Rejection::RateLimited(wait))) => wait,
                Err(_) => RETRY_DELAY,
            };
            sleep(wait).await;
        }
    }

    async fn open_on(&mut self, connection: &Connection, keep: bool) -> Result<Unseen, Failure> {
        // A new tail also asks for what is older, which its client may want.
        let (since, is_recent) =
            (if keep { self.since } else { 0 }, |it: &Event| it.created_at.as_secs() >= self.since);
        let follow = async |limit| {
            let (sender, live) = mpsc::channel(BACKLOG);
            let asked = connection.follow(&self.permits, (since, limit), sender, &self.held);
            self.relay.in_time(asked).await.map(|page| (page, live))
        };
        // A full page looks shorter when some of it failed verification.
        let live = match follow(FIRST_PAGE).await {
            Ok((mut events, live))
                if events.iter().filter(|it| is_recent(it)).count() < FIRST_PAGE / 2 =>
            {
                let whole_since = if events.len() < FIRST_PAGE / 2 { since } else { self.since };
                events.retain(|it| {
                    it.created_at.as_secs() >= whole_since && !self.seen.contains_key(&it.id)
                });
                events.sort_by_key(|event| event.created_at);
                let recent = events.iter().filter(|it| is_recent(it));
                let times = recent.map(|it| (it.id, it.created_at.as_secs())).collect();
                self.live = Some(live);
                return Ok(Unseen {
                    times,
                    events,
                    whole_since: Some(whole_since),
                    ..Unseen::default()
                });
            }
            Ok((_, live)) => live,
            Err(Failure::NoRoom | Failure::Rejected(Rejection::TOO_MUCH)) => {
                drop(self.held.take());
                // To some relays a limit of 0 is none.
                follow(1).await?.1
            }
            Err(failure) => return Err(failure),
        };
        drop(self.held.take());
        let mut unseen = Unseen::default();
        for permit in &self.permits {
            let take = |event: Event| {
                let is_new = !self.seen.contains_key(&event.id)
                    && unseen.times.insert(event.id, event.created_at.as_secs()).is_none();
                if is_new && keep {
                    let tags = event.tags.iter().flat_map(|tag| tag.as_slice());
                    let size = size_of::<Event>()
                        + event.content.len()
                        + tags.map(|text| size_of::<String>() + text.len()).sum::<usize>();
                    if self.held.try_grow(size).is_none() {
                        return false;
                    }
                    unseen.bytes += size;
                    unseen.events.push(event);
                }
                unseen.times.len() <= MAX_MISSED && unseen.bytes <= MAX_MISSED_BYTES
            };
            let cut_at =
                walk(&self.relay, connection, permit, self.since, &self.share, take).await?;
            unseen.cut_at = unseen.cut_at.max(cut_at);
        }
        unseen.events.sort_by_key(|event| event.created_at);
        self.live = Some(live);
        Ok(unseen)
    }

    /// Passes each new event on. It ends only if it can no longer do that without a gap.
    pub async fn follow(mut self, to: &mpsc::Sender<Value>, name: &str) -> Refusal {
        let missed =
            || Refusal::new(Code::Overloaded, "Too much has happened to follow. Subscribe again.");
        loop {
            if self.live.as_ref().is_some_and(mpsc::Receiver::is_empty) {
                drop(self.held.take());
            }
            let events = match &mut self.live {
                Some(live) => live.recv().await.map(|event| vec![event]),
                None => match self.open(true).await {
                    Ok(Unseen { cut_at: Some(_), .. }) => return missed(),
                    Ok(Unseen { events, .. }) => Some(events),
                    Err(refusal) => return refusal,
                },
            };
            let Some(events) = events else {
                self.live = None;
                sleep(RETRY_DELAY / 10).await;
                continue;
            };
            if let Err(error) = self.permits.iter().try_for_each(|it| it.check_lease(os::now())) {
                return ended(error);
            }
            for event in events {
                let send = || to.send(json!(["EVENT", name, event]));
                if self.is_new(&event)
                    && (self.seen.len() > MAX_REMEMBERED || send().await.is_err())
                {
                    return missed();
                }
            }
        }
    }

    fn is_new(&mut self, event: &Event) -> bool {
        let time = event.created_at.as_secs();
        let is_ours =
            channel_of(event) == Some(self.channel) && holds_no_secret(event, &self.pipeline);
        if !is_ours || time < self.since || self.seen.insert(event.id, time).is_some() {
            return false;
        }
        // It was sent no sooner than this, whatever its date, and all that follows was sent later.
        let sent = time.saturating_sub(BACKDATING_SECONDS).min(os::now().unix_seconds());
        if sent.saturating_sub(BACKDATING_SECONDS) > self.since {
            self.since = sent - BACKDATING_SECONDS;
            self.seen.retain(|_, time| *time >= self.since);
        }
        true
    }
}

fn ended(error: LeaseError) -> Refusal {
    match error {
        LeaseError::PolicyChanged => {
            Refusal::new(Code::Denied, "The policy has changed. Subscribe again.").retryable(true)
        }
        other => other.into(),
    }
}

//! One instance of a server: started on demand, checked against its pin, and restarted.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

use super::audience::Audience;
use super::server::Server;
use super::subscriptions::Subscriptions;
use super::upstream::{Connection, Description, Listing, Notice, Trouble, undisturbed};
use crate::domain::{Code, Moment, Refusal, lock};
use crate::engine::Session;
use crate::os;

/// How often it looks whether it is still wanted.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// Many servers add to their lists just after the handshake, and say so.
pub const SETTLING: Duration = Duration::from_millis(300);
pub(super) const MAX_FETCHES: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Also how long a server must have run for the pause to start short again.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// So that a stream of `list_changed` cannot keep us busy.
const BETWEEN_FETCHES: Duration = Duration::from_millis(50);

/// A running server that has passed its checks.
pub(super) struct Live {
    pub connection: Arc<Connection>,
    pub description: Description,
    pub subscriptions: Arc<Subscriptions>,
}

#[derive(Clone)]
enum State {
    /// Not running yet, or being checked. Requests wait.
    Pending,
    Up(Arc<Live>),
    Down {
        why: Refusal,
        until: Option<Instant>,
    },
}

pub struct Instance {
    owner: Option<Arc<Session>>,
    server: Arc<Server>,
    state: watch::Sender<State>,
    last_used: Mutex<Instant>,
    changed: Mutex<BTreeSet<Listing>>,
    /// Woken when `changed` grows.
    announced: Notify,
    pub audience: Audience,
}

impl Instance {
    pub fn new(server: Arc<Server>, owner: Option<Arc<Session>>) -> Arc<Self> {
        let (state, last_used) = (watch::Sender::new(State::Pending), Mutex::new(Instant::now()));
        let (changed, announced, audience) = Default::default();
        Arc::new(Self { owner, server, state, last_used, changed, announced, audience })
    }

    pub fn is_orphaned(&self, now: Moment) -> bool {
        self.owner.as_ref().is_some_and(|session| !session.is_live(now))
    }

    /// Waits for a start or a check, which `start_timeout` bounds, but not for a restart.
    pub async fn live(&self) -> Result<Arc<Live>, Refusal> {
        *lock(&self.last_used) = Instant::now();
        if let State::Up(live) = &*self.state.borrow() {
            return Ok(Arc::clone(live));
        }
        let mut watching = self.state.subscribe();
        self.state.send_if_modified(|state| matches!(state, State::Pending));
        let state = watching.wait_for(|state| !matches!(state, State::Pending)).await;
        match state.as_deref() {
            Ok(State::Up(live)) => Ok(Arc::clone(live)),
            Ok(State::Down { why, until: Some(until) }) if why.retryable => {
                Err(why.clone().retry_after(until.saturating_duration_since(Instant::now())))
            }
            Ok(State::Down { why, .. }) => Err(why.clone()),
            Ok(State::Pending) | Err(_) => Err(stopped()),
        }
    }

    /// Runs for as long as the instance is wanted.
    pub async fn supervise(self: &Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        let restarts = async {
            loop {
                let began = Instant::now();
                let (why, gone) = self.run_once().await;
                if self.server.settings.profile.is_some() {
                    break self.server.give_up(&why);
                }
                if began.elapsed() > LONGEST_PAUSE {
                    pause = FIRST_PAUSE;
                }
                let until = Instant::now() + pause;
                self.state.send_replace(State::Down { why, until: Some(until) });
                sleep_until(until).await;
                self.state.send_replace(State::Pending);
                if let Some(gone) = gone {
                    let _ = gone.await;
                }
                pause = LONGEST_PAUSE.min(pause * 2);
                self.until_wanted().await;
            }
        };
        let why = tokio::select! {
            biased;
            why = undisturbed(self.until_unwanted()) => why,
            why = restarts => why,
        };
        self.state.send_replace(State::Down { why, until: None });
    }

    async fn until_wanted(&self) {
        let mut watching = self.state.subscribe();
        // Besides this one, whoever watches the state is a request that waits.
        while self.state.receiver_count() == 1
            && self.audience.uris(&self.server.settings.name).is_empty()
        {
            let _ = watching.changed().await;
        }
    }

    async fn until_unwanted(self: &Arc<Self>) -> Refusal {
        loop {
            tokio::select! {
                () = self.server.lifetime.stopping.cancelled() => return stopped(),
                () = self.server.given_up.cancelled() => return why_stopped(&self.server),
                () = sleep(TICK) => {}
            }
            self.audience.forget_ended(os::now());
            // Besides the server and the supervisor, whoever holds it is a request or a stream.
            if Arc::strong_count(self) > 2 {
                *lock(&self.last_used) = Instant::now();
            }
            if self.is_orphaned(os::now())
                || lock(&self.last_used).elapsed() > self.server.settings.idle_limit.0
            {
                debug!(server = self.server.settings.name, "an instance is no longer needed");
                return stopped();
            }
        }
    }

    /// Why it ended, and the task that clears it away.
    async fn run_once(&self) -> (Refusal, Option<tokio::task::JoinHandle<()>>) {
        if let Some(pinned) = &self.server.pinned {
            let differences = pinned.compare_files(&self.server.settings).await;
            if !differences.is_empty() {
                return (self.server.report(&differences), None);
            }
        }
        let (connection, incoming, ends) =
            Connection::new(Arc::clone(&self.server.settings), Arc::clone(&self.server.services));
        let gone = self.server.lifetime.instances.spawn(self.server.carry(ends));
        let running = Running::count(&self.server, &connection);
        let why = tokio::select! {
            biased;
            trouble = connection.receive(incoming, |notice| self.hear(notice)) => self.failed(trouble),
            why = undisturbed(self.serve(&connection)) => why,
        };
        connection.close(&why);
        drop(running);
        (why, Some(gone))
    }

    fn failed(&self, Trouble { code, why, .. }: Trouble) -> Refusal {
        let name = self.server.settings.name.as_str();
        self.server.services.failures.with_label_values(&[name]).inc();
        warn!(server = name, code = code.as_str(), "the server failed: {why}");
        match (&self.server.settings.profile, code) {
            (Some(_), _) => {
                Refusal::new(code, format!("The server cannot be used: {why}.")).retryable(false)
            }
            (None, Code::UpstreamTimeout) => {
                Refusal::new(code, format!("The server is not ready: {why}.")).retryable(true)
            }
            (None, _) => Refusal::new(
                code,
                "The server has failed, and will be tried again. The sidecar's log says why.",
            ),
        }
    }

    fn hear(&self, notice: Notice) {
        match notice {
            Notice::ListChanged(listing) => {
                if self.server.pinned.is_some() {
                    self.state.send_replace(State::Pending);
                }
                lock(&self.changed).insert(listing);
                self.announced.notify_one();
            }
            Notice::Updated(uri) => self.audience.tell_updated(&self.server.settings.name, &uri),
            Notice::Log(level, text) => self.audience.tell_log(level, &text),
        }
    }

    async fn serve(&self, connection: &Arc<Connection>) -> Refusal {
        let (settings, subscriptions) = (&self.server.settings, Arc::<Subscriptions>::default());
        let greet = async {
            let mut description =
                connection.greet().await.map_err(|trouble| self.failed(trouble))?;
            subscriptions.watch_lists(connection, &description).await;
            self.first_check(connection, &mut description).await.map(|()| description)
        };
        let mut description = match self.in_time(greet).await {
            Ok(description) => description,
            Err(why) => return why,
        };
        info!(server = settings.name, protocol = description.version, "the server is up");
        let greeted = description.clone();
        let rechecks = async {
            loop {
                let changed = self.recheck(connection, &mut description).await?;
                let (connection, subscriptions) =
                    (Arc::clone(connection), Arc::clone(&subscriptions));
                let presented =
                    settings.profile.as_ref().map(|profile| profile.present(&description));
                let presented = presented
                    .transpose()
                    .map_err(|why| self.failed(Trouble::new(why.code, why.message)))?;
                let live = Live {
                    connection,
                    description: presented.unwrap_or_else(|| description.clone()),
                    subscriptions,
                };
                self.state.send_replace(State::Up(Arc::new(live)));
                changed.into_iter().for_each(|listing| self.audience.tell_changed(listing));
                sleep(BETWEEN_FETCHES).await;
                self.announced.notified().await;
            }
        };
        let missed = || self.hear(Notice::ListChanged(Listing::Tools));
        let ended: Result<std::convert::Infallible, Refusal> = tokio::select! {
            ended = rechecks => ended,
            never = subscriptions.keep(connection, &greeted, &self.audience, missed) => never,
        };
        let Err(why) = ended;
        why
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let limit = self.server.settings.start_timeout;
        timeout(limit.0, work).await.unwrap_or_else(|_| {
            let why = format!("it did not answer within {limit} (start_timeout)");
            Err(self.failed(Trouble::new(Code::UpstreamTimeout, why)))
        })
    }

    async fn first_check(
        &self,
        connection: &Arc<Connection>,
        description: &mut Description,
    ) -> Result<(), Refusal> {
        let Some(pinned) = &self.server.pinned else {
            learn_tools(&self.server, connection, description).await;
            return Ok(());
        };
        for fetches_left in (0..MAX_FETCHES).rev() {
            lock(&self.changed).clear();
            let defined = connection.define(description, &Listing::DEFINITIONS).await;
            defined.map_err(|trouble| self.failed(trouble))?;
            let differences = pinned.compare(&description.to_pinned());
            if differences.is_empty() {
                break;
            }
            sleep(SETTLING).await;
            if fetches_left == 0 || lock(&self.changed).is_empty() {
                return Err(self.server.report(&differences));
            }
        }
        Ok(())
    }

    /// Follows up what has been announced, and says which lists that was. With a pin it ends only
    /// when no change to a tool or prompt is left unchecked.
    async fn recheck(
        &self,
        connection: &Arc<Connection>,
        description: &mut Description,
    ) -> Result<BTreeSet<Listing>, Refusal> {
        let mut changed = std::mem::take(&mut *lock(&self.changed));
        let Some(pinned) = self.server.pinned.as_ref().filter(|_| !changed.is_empty()) else {
            if changed.contains(&Listing::Tools) {
                learn_tools(&self.server, connection, description).await;
            }
            return Ok(changed);
        };
        for _ in 0..MAX_FETCHES {
            let defined = async { Ok(connection.define(description, &Listing::DEFINITIONS).await) };
            let differences = match self.in_time(defined).await? {
                Ok(()) => pinned.compare(&description.to_pinned()),
                Err(trouble) if trouble.is_malformed => vec![trouble.why],
                Err(trouble) => return Err(self.failed(trouble)),
            };
            if !differences.is_empty() {
                return Err(self.server.distrust(&differences));
            }
            let mut since = lock(&self.changed);
            if since.iter().all(|listing| *listing == Listing::Resources) {
                return Ok(changed);
            }
            changed.append(&mut since);
        }
        let why = "it keeps announcing changes, so its pin cannot be checked";
        Err(self.failed(Trouble::new(Code::UpstreamFailed, why)))
    }
}

/// Without a pin they only name audit lines and headers, so the server is usable if this fails.
async fn learn_tools(server: &Server, connection: &Arc<Connection>, description: &mut Description) {
    let patience = server.settings.start_timeout.0 / 2;
    if !matches!(
        timeout(patience, connection.define(description, &[Listing::Tools])).await,
        Ok(Ok(()))
    ) {
        debug!(server = server.settings.name, "its tools could not be listed");
    }
}

fn why_stopped(server: &Server) -> Refusal {
    server.check_not_given_up().err().unwrap_or_else(stopped)
}

fn stopped() -> Refusal {
    Refusal::new(Code::UpstreamFailed, "The server has been stopped.")
}

/// Keeps the gauge true, and fails the calls under way, however the supervisor ends.
struct Running<'a> {
    server: &'a Server,
    gauge: prometheus::IntGauge,
    connection: &'a Connection,
}

impl<'a> Running<'a> {
    fn count(server: &'a Server, connection: &'a Connection) -> Self {
        let gauge = server.services.instances.with_label_values(&[&server.settings.name]);
        gauge.inc();
        Self { server, gauge, connection }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.gauge.dec();
        self.connection.close(&why_stopped(self.server));
    }
}

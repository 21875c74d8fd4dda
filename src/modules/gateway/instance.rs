//! One instance of a server: started on demand, checked against its pin, and restarted.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

use super::{
    ClientKey, Connection, Description, InputKind, Listeners, Listing, Notice, OnDrop, Server,
    ServerError, ServerRequest, Settings, Subscriptions, Upkeep, when_woken,
};
use crate::domain::{Code, Moment, Refusal, lock};
use crate::engine::Session;
use crate::os;
use crate::protocol::mcp::ProtocolVersion::Handshake;

/// How often an instance checks whether it is still wanted.
pub const TICK: Duration = Duration::from_millis(250);
/// Many servers add to their lists just after the handshake, and say so.
pub const SETTLE_TIME: Duration = Duration::from_millis(300);
pub const MAX_FETCHES: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// This is also how long a server must have run for the pause to start short again.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// This stops a stream of `list_changed` from keeping us busy.
const FETCH_INTERVAL: Duration = Duration::from_millis(50);
const WILL_RESTART: &str =
    "The server has failed, and will be tried again. The sidecar's log says why.";

/// A running server that has passed its checks.
pub struct Live {
    pub connection: Arc<Connection>,
    pub description: Description,
    /// The tools that run only as tasks. A definition is too long to read again for each call.
    pub task_tools: BTreeSet<String>,
    pub subscriptions: Arc<Subscriptions>,
}

/// It is pending while the server is not running yet, or is being checked. Requests wait then.
enum State {
    Pending,
    Up(Arc<Live>),
    Down { why: Refusal, until: Option<Instant> },
}

pub struct Instance {
    owner: Option<Arc<Session>>,
    server: Arc<Server>,
    settings: Arc<Settings>,
    state: watch::Sender<State>,
    last_used: Mutex<Instant>,
    changed: Mutex<BTreeSet<Listing>>,
    /// It is woken when `changed` grows.
    announced: Notify,
    /// It is woken when the server may have forgotten our session.
    doubted: Notify,
    /// One request for roots at a time may wait outside a call.
    roots: Arc<Semaphore>,
    pub listeners: Listeners,
}

impl Instance {
    pub fn new(server: Arc<Server>, owner: Option<Arc<Session>>) -> Arc<Self> {
        let (state, last_used) = (watch::Sender::new(State::Pending), Mutex::new(Instant::now()));
        let (changed, announced, doubted, listeners) = Default::default();
        let (settings, roots) = (Arc::clone(&server.settings), Semaphore::new(1).into());
        Arc::new(Self {
            owner,
            server,
            settings,
            state,
            last_used,
            changed,
            announced,
            doubted,
            roots,
            listeners,
        })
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
                if self.settings.profile.is_some() {
                    break self.server.give_up(&why);
                }
                // A login can come at any moment, and should count at once.
                if began.elapsed() > MAX_PAUSE || why.code == Code::UpstreamFailed && !why.retryable
                {
                    pause = FIRST_PAUSE;
                }
                let until = Instant::now() + pause;
                self.state.send_replace(State::Down { why, until: Some(until) });
                sleep_until(until).await;
                self.state.send_replace(State::Pending);
                if let Some(gone) = gone {
                    let _ = gone.await;
                }
                pause = MAX_PAUSE.min(pause * 2);
                self.until_wanted().await;
            }
        };
        let why = tokio::select! {
            biased;
            why = when_woken(self.until_unwanted()) => why,
            why = restarts => why,
        };
        self.state.send_replace(State::Down { why, until: None });
    }

    async fn until_wanted(&self) {
        let mut watching = self.state.subscribe();
        // Besides this one, whoever watches the state is a request that waits.
        while self.state.receiver_count() == 1
            && self.listeners.uris(&self.settings.name).is_empty()
        {
            let _ = watching.changed().await;
        }
    }

    async fn until_unwanted(self: &Arc<Self>) -> Refusal {
        loop {
            tokio::select! {
                () = self.server.lifetime.stopping.cancelled() => return stopped(),
                () = self.server.given_up.cancelled() => return self.why_stopped(),
                () = sleep(TICK) => {}
            }
            self.listeners.forget_ended(os::now());
            // Besides the server and the supervisor, whoever holds it is a request or a stream.
            if Arc::strong_count(self) > 2 {
                *lock(&self.last_used) = Instant::now();
            }
            let is_idle = lock(&self.last_used).elapsed() > self.settings.idle_limit.0;
            if is_idle || self.is_orphaned(os::now()) {
                debug!(server = self.settings.name, "an instance is no longer needed");
                return stopped();
            }
        }
    }

    fn why_stopped(&self) -> Refusal {
        self.server.check_not_given_up().err().unwrap_or_else(stopped)
    }

    /// Returns why the server ended, and the task that cleans up after it.
    async fn run_once(&self) -> (Refusal, Option<JoinHandle<()>>) {
        if let Some(pinned) = &self.server.pinned {
            let differences = pinned.compare_files(&self.settings).await;
            if !differences.is_empty() {
                return (self.server.report(&differences), None);
            }
        }
        let (connection, incoming, transport) = self.server.connect(self.owner.as_deref());
        let gone = self.server.lifetime.instances.spawn(transport);
        let gauge = self.server.services.instances.with_label_values(&[&self.settings.name]);
        gauge.inc();
        // This keeps the gauge true, and fails the calls under way, however the supervisor ends.
        let _running = OnDrop(|| {
            gauge.dec();
            connection.close(&self.why_stopped());
        });
        let why = tokio::select! {
            biased;
            why = connection.receive(incoming, |it| self.handle_notice(it)) => self.failed(why),
            Err(why) = when_woken(self.serve(&connection)) => why,
        };
        connection.close(&why);
        (why, Some(gone))
    }

    fn failed(&self, ServerError { code, why, needs_credential, .. }: ServerError) -> Refusal {
        let name = self.settings.name.as_str();
        self.server.services.failures.with_label_values(&[name]).inc();
        warn!(server = name, code = code.as_str(), "the server failed: {why}");
        if self.settings.profile.is_some() {
            Refusal::new(code, format!("The server cannot be used: {why}.")).retryable(false)
        } else if needs_credential {
            Refusal::new(code, why).retryable(false)
        } else if code == Code::UpstreamTimeout {
            Refusal::new(code, format!("The server is not ready: {why}.")).retryable(true)
        } else {
            Refusal::new(code, WILL_RESTART)
        }
    }

    fn handle_notice(&self, notice: Notice) {
        match notice {
            Notice::ListChanged(listing) => {
                if self.server.pinned.is_some() {
                    self.state.send_replace(State::Pending);
                }
                lock(&self.changed).insert(listing);
                self.announced.notify_one();
            }
            Notice::Updated(uri) => self.listeners.notify_updated(&self.settings.name, &uri),
            Notice::Log(level, text) => self.listeners.notify_log(level, &text),
            Notice::Roots(request) => self.ask_for_roots(request),
            Notice::Doubt => self.doubted.notify_one(),
        }
    }

    fn takes_roots_of(&self, client: &ClientKey) -> bool {
        !self.settings.is_shared
            && self.settings.may_ask.declared_by(&client.label).has(InputKind::Roots)
    }

    /// Servers ask for roots when they start. No call has caused that, so only a sole client is asked.
    fn ask_for_roots(&self, request: ServerRequest) {
        let client = self.listeners.sole_stream().filter(|(client, _)| self.takes_roots_of(client));
        let Some(((client, stream), turn)) =
            client.zip(Arc::clone(&self.roots).try_acquire_owned().ok())
        else {
            return;
        };
        let server = Arc::clone(&self.server);
        tokio::spawn(async move {
            let outcome = server.client_requests.ask(&client, &stream, &request.input).await;
            drop(turn);
            request.answer(outcome, None);
        });
    }

    pub fn note_roots_changed(&self, client: &ClientKey) {
        if let State::Up(live) = &*self.state.borrow()
            && self.takes_roots_of(client)
            && live.connection.protocol() == Handshake
        {
            live.connection.notify(Upkeep::RootsChanged);
        }
    }

    async fn serve(&self, connection: &Arc<Connection>) -> Result<Infallible, Refusal> {
        let subscriptions = Arc::<Subscriptions>::default();
        let start = async {
            let mut description = connection.discover().await.map_err(|why| self.failed(why))?;
            subscriptions.watch_lists(connection, &description).await;
            self.first_check(connection, &mut description).await.map(|()| description)
        };
        let mut description = self.in_time(start).await??;
        info!(server = self.settings.name, protocol = description.version, "the server is up");
        let initial = description.clone();
        let rechecks = async {
            loop {
                let changed = self.recheck(connection, &mut description).await?;
                let description = self.present(&description)?;
                let (connection, subscriptions) = (connection.clone(), subscriptions.clone());
                let task_tools = description.task_tools();
                let live = Live { connection, description, task_tools, subscriptions };
                self.state.send_replace(State::Up(Arc::new(live)));
                changed.into_iter().for_each(|listing| self.listeners.notify_changed(listing));
                sleep(FETCH_INTERVAL).await;
                self.announced.notified().await;
            }
        };
        let missed = || self.handle_notice(Notice::ListChanged(Listing::Tools));
        // The transport ends the connection if a ping is refused too.
        let pings = async {
            loop {
                self.doubted.notified().await;
                connection.attempt(Upkeep::Ping).await;
            }
        };
        tokio::select! {
            ended = rechecks => ended,
            never = pings => never,
            never = subscriptions.sync(connection, &initial, &self.listeners, missed) => never,
        }
    }

    fn present(&self, actual: &Description) -> Result<Description, Refusal> {
        let Some(profile) = &self.settings.profile else { return Ok(actual.clone()) };
        profile.present(actual).map_err(|why| self.failed(ServerError::new(why.code, why.message)))
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        let limit = self.settings.start_timeout;
        timeout(limit.0, work).await.map_err(|_| self.failed(ServerError::late(limit)))
    }

    async fn first_check(
        &self,
        connection: &Arc<Connection>,
        description: &mut Description,
    ) -> Result<(), Refusal> {
        let Some(pinned) = &self.server.pinned else {
            learn_tools(connection, description).await;
            return Ok(());
        };
        for fetches_left in (0..MAX_FETCHES).rev() {
            lock(&self.changed).clear();
            let defined = connection.define(description, &Listing::DEFINITIONS).await;
            defined.map_err(|error| self.failed(error))?;
            let differences = pinned.compare(&description.to_pinned(&self.settings.redactor));
            if differences.is_empty() {
                break;
            }
            sleep(SETTLE_TIME).await;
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
                learn_tools(connection, description).await;
            }
            return Ok(changed);
        };
        for _ in 0..MAX_FETCHES {
            let defined = connection.define(description, &Listing::DEFINITIONS);
            let differences = match self.in_time(defined).await? {
                Ok(()) => pinned.compare(&description.to_pinned(&self.settings.redactor)),
                Err(error) if error.is_malformed => vec![error.why],
                Err(error) => return Err(self.failed(error)),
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
        Err(self.failed(ServerError::failed(why)))
    }
}

/// Without a pin, tools only name audit lines and headers, so the server is usable if this fails.
async fn learn_tools(connection: &Arc<Connection>, description: &mut Description) {
    let Settings { name, start_timeout, .. } = &*connection.settings;
    let defined = connection.define(description, &[Listing::Tools]);
    if !matches!(timeout(start_timeout.0 / 2, defined).await, Ok(Ok(()))) {
        debug!(server = name, "its tools could not be listed");
    }
}

fn stopped() -> Refusal {
    Refusal::new(Code::UpstreamFailed, "The server has been stopped.")
}

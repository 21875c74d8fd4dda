//! A running sidecar.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::approvals::{self, Way};
use super::load::{Built, Loaded};
use super::state_folder::StateFolder;
use super::{learning, parts::Parts, rebuild::Running};
use crate::domain::{Address, Level, lock, text::printable};
use crate::engine::{Minted, NewSession, Session, SessionKind};
use crate::modules::acp::{self, Wrapper};
use crate::os::net::{Access, Listener, Stream};
use crate::os::{self, STDERR};
use crate::policy::{Listen, Policy, Role, TargetSchema, Vars};
use crate::relay::keep_connected;
use crate::server::listener::{self, Capacity, Routes, Slot};
use crate::server::{self, AppState, Rebuilt, Target};
use crate::telemetry::logs;

/// After the drain, the time for last answers to be written and sockets to close.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const QUESTIONS_INTERVAL: Duration = Duration::from_millis(500);

pub struct Sidecar {
    pub(super) state: Arc<AppState>,
    /// This is cancelled after the drain. Workers and the admin listener last until then.
    stop: CancellationToken,
    running: Mutex<Running>,
    pub(super) parts: Arc<Parts>,
    takes_terminal_answers: bool,
    /// These last as long as it does: the temporary folder of a launch, and the sign that it is learning.
    _held: (Option<TempDir>, Option<std::fs::File>),
}

impl Sidecar {
    /// Starts the log and the modules. No listener is open yet.
    pub fn start(loaded: Loaded) -> Result<(Self, Policy), String> {
        logs::start(loaded.policy.log.level(), loaded.policy.log.format, || STDERR.handle());
        // The protection level is measured with the journal in place.
        loaded.open_state()?;
        let learner = learning::start(&loaded)?;
        let (sign, is_for_serve) =
            (learner.as_ref().and_then(|_| learning::put_up_sign(&loaded)), loaded.is_for_serve());
        let has_control = is_for_serve && loaded.policy.listen.control.is_some();
        let Loaded {
            policy,
            source,
            warnings,
            baseline,
            confinement,
            parts,
            built,
            state: folder,
            ..
        } = loaded;
        let Built { targets, handles, approvals, .. } = built;
        let metrics = Arc::clone(&parts.recorder.metrics);
        warnings.warnings().for_each(|warning| warn!("{}", printable(warning)));
        if let Some(path) = &policy.log.audit {
            let cannot =
                |error| format!("cannot open the audit file {}: {error}", path.get_ref().display());
            match parts.recorder.reopen() {
                Err(error) if error.kind() == ErrorKind::NotConnected => {
                    warn!(%error, "requests are refused until the audit trail can be written")
                }
                opened => opened.map_err(cannot)?,
            }
        }
        let _paths = confinement.prepare_paths().into();
        // The sessions of `serve` are strangers to each other.
        let scratch = (!is_for_serve).then(|| confinement.share_scratch(&parts.launcher)).flatten();
        let protection = confinement.measure(parts.vault.as_deref())?;
        metrics.set_protection_level(protection.as_ref().map(|it| it.level));
        let is_confined = protection.as_ref().is_some_and(|it| it.level >= Level::Confined)
            && confinement.fences_agent.is_some();
        let has_way_out = protection.is_some_and(|it| it.way_out.is_some());
        metrics.network_fenced.set((confinement.fences_agent == Some(true) && !has_way_out).into());
        metrics.network_fence_missing.set(has_way_out.into());
        metrics.set_policy(&source.digest());
        metrics.learning.set(learner.is_some().into());
        let public_key = parts.vault.as_ref().map(|vault| vault.public_key().to_hex());
        info!(version = env!("CARGO_PKG_VERSION"), public_key, "starting");

        let options = approvals.for_pipeline(policy.log.audit_args.clone(), learner);
        let (pipeline, sessions) = (parts.pipeline(options), parts.sessions());
        let state = AppState::new(pipeline, sessions, (metrics, policy.limits));
        let stop = CancellationToken::new();
        state.tasks.spawn(Arc::clone(&parts.recorder).keep_up_until(stop.clone()));
        if let Some(relay) = parts.relay.clone() {
            state.tasks.spawn(keep_connected(relay, stop.clone()));
        }
        let (state, takes_terminal_answers) = (Arc::new(state), approvals.goes(Way::Cli));
        let all_new = Rebuilt { added: targets.clone(), ..Rebuilt::default() };
        let running = Running { targets, handles, confinement: confinement.into(), _paths };
        let own = Self {
            state,
            stop,
            running: running.clone().into(),
            parts: parts.into(),
            takes_terminal_answers,
            _held: (scratch, sign),
        };
        own.switch_to(running, baseline.targets, all_new);
        own.tend_questions(
            Some(folder).filter(|_| takes_terminal_answers && !has_control),
            is_confined,
        );
        Ok((own, policy))
    }

    pub(super) fn running(&self) -> Running {
        lock(&self.running).clone()
    }

    fn targets(&self) -> Vec<Arc<dyn Target>> {
        lock(&self.running).targets.clone()
    }

    /// New requests go to the new targets at once. The removed ones finish what they have been sent.
    pub(super) fn switch_to(
        &self,
        running: Running,
        schemas: Vec<Arc<TargetSchema>>,
        Rebuilt { added, removed, .. }: Rebuilt,
    ) {
        self.state
            .set_targets(schemas, running.targets.iter().filter_map(|it| Arc::clone(it).mcp()));
        *lock(&self.running) = running;
        for target in added {
            target.activate();
            self.state.tasks.spawn(target.run(self.stop.clone()));
        }
        for target in removed {
            // The person was asked about another server than the one that would now be called.
            if let Some(backend) = Arc::clone(&target).mcp() {
                self.parts
                    .approvals()
                    .void("reload", os::now(), |it| it.asked.target == backend.options().name);
            }
            self.state.tasks.spawn(async move { target.retire().await });
        }
    }

    /// Counts the questions. Once a rule asks, which may be after a reload, it opens a socket for them in `folder`.
    fn tend_questions(&self, folder: Option<StateFolder>, is_confined: bool) {
        let (state, stop, questions, sessions) = (
            Arc::clone(&self.state),
            self.stop.clone(),
            self.parts.approvals(),
            self.parts.sessions(),
        );
        let mut unopened = self.takes_terminal_answers.then_some(folder);
        let tend = async move {
            loop {
                if let Some(folder) = unopened.take_if(|_| approvals::has_asks(&sessions.roles())) {
                    if !is_confined {
                        warn!(
                            "the agent is not confined by us, so if it runs as this user it could approve its own calls"
                        );
                    }
                    match OptionFuture::from(folder.as_ref().map(approvals::bind)).await {
                        Some(Ok(listener)) => {
                            let (routes, room) = (
                                server::approvals::router(questions.clone()),
                                Capacity::of(&state.limits).control,
                            );
                            let until = state.draining.clone();
                            state.tasks.spawn(listener::serve(
                                listener,
                                routes.into(),
                                room,
                                state.limits.read_timeout.0,
                                until,
                            ));
                        }
                        Some(Err(why)) => {
                            warn!(why = printable(&why), "nobody can approve from the terminal")
                        }
                        None => {}
                    }
                }
                let waiting = questions.waiting(os::now()).len();
                state.metrics.approvals_waiting.set(waiting.try_into().unwrap_or_default());
                sleep(QUESTIONS_INTERVAL).await;
            }
        };
        self.state.tasks.spawn(stop.run_until_cancelled_owned(tend));
    }

    pub(super) fn agent_routes(&self) -> Routes {
        server::agent::routes(&self.state, &self.targets())
    }

    async fn open_agent(&self, address: &Address) -> Result<Address, String> {
        self.open("agent", address, Access::Anyone, self.agent_routes(), &self.state.draining).await
    }

    /// Opens the listeners of `run` or `acp`, and returns the agent's.
    pub async fn open_private(&self, admin: Option<Address>) -> Result<Address, String> {
        let agent = self.open_agent(&Address::loopback(0)).await?;
        if let Some(admin) = admin {
            self.open_admin(&admin).await?;
        }
        Ok(agent)
    }

    /// Serves the agent's routes with no socket. Each call of the result makes one connection.
    pub fn open_in_process(&self) -> impl Fn() -> Stream + use<> {
        let router = self.agent_routes();
        let (read_timeout, until) = (self.state.limits.read_timeout.0, self.state.draining.clone());
        let tasks = self.state.tasks.clone();
        move || {
            let (ours, theirs) = tokio::io::duplex(256 << 10);
            let (routes, slot) = (router.clone(), Slot::default());
            tasks.spawn(listener::converse(ours, routes, read_timeout, slot, until.clone()));
            Box::new(theirs)
        }
    }

    /// Mints the session of a process whose own sessions take turns. It has no variables.
    pub fn mint_for_process(&self, role: Arc<Role>) -> Result<Minted, String> {
        let session =
            NewSession { kind: SessionKind::Process, ..NewSession::new(role, Vars::new()) };
        self.parts.sessions().mint(session, os::now()).map_err(|refusal| refusal.to_string())
    }

    pub fn wrapper(&self, settings: acp::Settings) -> Wrapper {
        let taken = self.parts.sessions().live(os::now()).len();
        let handles = self.running().handles;
        let services = acp::Services {
            sessions: self.parts.sessions(),
            max_sessions: self.state.limits.max_sessions.get().saturating_sub(taken),
            pipeline: Arc::clone(&self.state.pipeline),
            secrets: Arc::clone(&self.parts.secrets),
            custody: handles.get().cloned(),
            activity: handles.get().cloned().flatten(),
        };
        Wrapper::new(services, settings)
    }

    /// Mints the one session of `run` or `stdio`.
    pub fn mint_private(&self, session: NewSession) -> Result<Minted, String> {
        for variable in session.role.unset(&session.vars) {
            warn!(variable, "unset, so no `allow` that uses it matches; give it with --var");
        }
        let session = NewSession { kind: SessionKind::Private, ..session };
        self.parts.sessions().mint(session, os::now()).map_err(|refusal| refusal.to_string())
    }

    pub fn revoke(&self, session: &Session) {
        self.parts.sessions().revoke(&session.id, os::now());
    }

    /// Opens the listeners of `serve`, all but the admin's.
    pub async fn open_listeners(&self, listen: &Listen) -> Result<(), String> {
        self.open_agent(&listen.agent.0).await?;
        for target in self.targets() {
            target.listen(Arc::clone(&self.state)).await?;
        }
        if let Some(path) = &listen.control {
            let mut router = server::control::router(Arc::clone(&self.state));
            if self.takes_terminal_answers {
                router = router.merge(server::approvals::router(self.parts.approvals()));
            }
            let address = Address::Unix(path.get_ref().clone());
            self.open("control", &address, Access::Owner, router, &self.state.draining).await?;
        }
        Ok(())
    }

    /// Open this one last: it reports ready as soon as it answers.
    pub async fn open_admin(&self, address: &Address) -> Result<Address, String> {
        let router = server::admin::router(Arc::clone(&self.state));
        self.open("admin", address, Access::Anyone, router, &self.stop).await
    }

    async fn open(
        &self,
        name: &str,
        address: &Address,
        access: Access,
        router: impl Into<Routes>,
        until: &CancellationToken,
    ) -> Result<Address, String> {
        let cannot = |error| format!("cannot open the {name} listener at {address}: {error}");
        let listener = Listener::bind(address, access).await.map_err(cannot)?;
        let bound = listener.address().map_err(cannot)?;
        let AppState { tasks, limits, .. } = &*self.state;
        let Capacity { agent, admin, control, .. } = Capacity::of(limits);
        let room = match name {
            "agent" => agent,
            "admin" => admin,
            _ => control,
        };
        if name == "agent" && room.connections < limits.max_connections.get() {
            warn!(
                connections = room.connections,
                "`max_connections` is lowered to fit `ulimit -n`"
            );
        }
        tasks.spawn(listener::serve(
            listener,
            router.into(),
            room,
            limits.read_timeout.0,
            until.clone(),
        ));
        info!(door = name, address = bound.to_string(), "listening");
        Ok(bound)
    }

    /// Awaits the work. It then takes no more requests, and gives those under way until the deadline.
    pub async fn drain_after<T>(&self, work: impl Future<Output = T>) -> T {
        let outcome = work.await;
        self.state.draining.cancel();
        let calls = &self.state.pipeline.calls;
        calls.close();
        let drained = async {
            join_all(self.targets().iter().map(|target| target.drain())).await;
            calls.wait().await;
        };
        let finished = timeout(self.state.limits.drain.0, drained).await;
        self.stop.cancel();
        self.state.tasks.close();
        let _ = timeout(FLUSH_TIMEOUT, self.state.tasks.wait()).await;
        self.parts.approvals().void("exit", os::now(), |_| true);
        self.parts.recorder.finish();
        match finished {
            Ok(()) => info!("drained"),
            Err(_) => warn!("the drain deadline passed with calls under way"),
        }
        outcome
    }
}

//! A running sidecar.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::Loaded;
use super::recorder::Recorder;
use crate::domain::Address;
use crate::domain::text::printable;
use crate::engine::{Engine, Minted, NewSession, SESSION_TARGET};
use crate::modules::Dispatcher;
use crate::modules::acp::{self, Wrapper};
use crate::modules::capture::GuestEnd;
use crate::os::net::{Access, Listener, Stream};
use crate::os::{self, STDERR, TimedWriter, files};
use crate::policy::Policy;
use crate::relay::Context;
use crate::server::listener::{Idleness, Routes};
use crate::server::{self, AppState};
use crate::telemetry::{Audit, Metrics, logs};
use crate::vault::Vault;

/// After the drain, the time for last answers to be written and sockets to close.
const FLUSH: Duration = Duration::from_secs(1);

pub struct Sidecar {
    pub(super) inside: Arc<AppState>,
    /// Cancelled after the drain. Workers and the admin listener last until then.
    stop: CancellationToken,
    tasks: TaskTracker,
    pub(super) vault: Option<Arc<Vault>>,
    pub(super) audit: Arc<Audit>,
}

impl Sidecar {
    /// Starts the log, the engine and the modules. No door is open yet.
    pub fn start(loaded: Loaded) -> Result<(Self, Policy), String> {
        let Loaded { policy, source, vault, warnings, confinement, modules, workers, .. } = loaded;
        logs::start(policy.log.level(), policy.log.format, || &*STDERR);
        for warning in warnings.warnings() {
            warn!("{}", printable(warning));
        }
        let audit = Arc::new(open_audit(&policy)?);
        let targets = modules.iter().flat_map(|module| &module.targets).map(String::as_str);
        let metrics = Metrics::new(targets.chain([SESSION_TARGET])).map_err(|e| e.to_string())?;
        metrics.set_protection_level(confinement.measure(vault.as_deref())?);
        metrics.set_policy(&source.digest());
        let metrics = Arc::new(metrics);
        let recorder = Recorder { audit: Arc::clone(&audit), metrics: Arc::clone(&metrics) };
        let engine = Arc::new(Engine::new(&policy.limits, Arc::new(recorder)));

        let public_key = vault.as_ref().map(|vault| vault.public_key().to_hex());
        info!(version = env!("CARGO_PKG_VERSION"), public_key, "starting");
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        for worker in workers {
            let (engine, metrics) = (Arc::clone(&engine), Arc::clone(&metrics));
            tasks.spawn(worker(Context { engine, metrics, stop: stop.clone() }));
        }
        let inside = AppState {
            dispatcher: Dispatcher::new(Arc::clone(&engine), modules),
            engine,
            metrics,
            roles: policy.roles.clone().into(),
            limits: policy.limits,
            draining: CancellationToken::new(),
            tasks: tasks.clone(),
            fairness: Default::default(),
            door: crate::modules::custody::endpoint::routes::Door::new(&policy.limits),
        };
        Ok((Self { inside: Arc::new(inside), stop, tasks, vault, audit }, policy))
    }

    pub fn engine(&self) -> &Engine {
        &self.inside.engine
    }

    pub async fn open_agent(&self, address: &Address) -> Result<Address, String> {
        let router = server::agent::routes(Arc::clone(&self.inside));
        self.open("agent", address, Access::Anyone, router, &self.inside.draining).await
    }

    /// The agent's routes with no socket. Each call of the result makes one connection.
    pub fn open_within(&self) -> impl Fn() -> Stream + use<> {
        let router = server::agent::routes(Arc::clone(&self.inside));
        let (patience, until) = (self.inside.limits.read_timeout.0, self.inside.draining.clone());
        let tasks = self.tasks.clone();
        move || {
            let (ours, theirs) = tokio::io::duplex(256 << 10);
            tasks.spawn(server::listener::converse(
                ours,
                router.clone(),
                patience,
                Idleness::default(),
                until.clone(),
            ));
            Box::new(theirs)
        }
    }

    pub fn wrapper(&self, settings: acp::Settings) -> Wrapper {
        Wrapper::new(Arc::clone(&self.inside), settings)
    }

    /// The one session of `run` or `stdio`.
    pub fn mint_private(&self, session: NewSession) -> Result<Minted, String> {
        for variable in session.role.unset(&session.vars) {
            warn!(variable, "unset, so no `allow` that uses it matches; give it with --var");
        }
        self.inside.engine.mint(session, os::now()).map_err(|refusal| refusal.to_string())
    }

    pub async fn open_link(&self, end: Arc<GuestEnd>) -> Result<(), String> {
        end.check_vm()?;
        let cannot = |error| format!("cannot open the link listener at {}: {error}", end.listen);
        let listener = TcpListener::bind(end.listen).await.map_err(cannot)?;
        info!(
            door = "link",
            address = listener.local_addr().map_err(cannot)?.to_string(),
            "listening"
        );
        self.tasks.spawn(crate::modules::capture::listener::serve(
            listener,
            end,
            Arc::clone(&self.inside),
        ));
        Ok(())
    }

    pub async fn open_control(&self, path: &Path) -> Result<Address, String> {
        let router = server::control::router(Arc::clone(&self.inside));
        let address = Address::Unix(path.to_owned());
        self.open("control", &address, Access::Owner, router, &self.inside.draining).await
    }

    /// Open this one last: it reports ready as soon as it answers.
    pub async fn open_admin(&self, address: &Address) -> Result<Address, String> {
        let router = server::admin::router(Arc::clone(&self.inside));
        self.open("admin", address, Access::Anyone, router, &self.stop).await
    }

    async fn open(
        &self,
        door: &str,
        address: &Address,
        access: Access,
        router: impl Into<Routes>,
        until: &CancellationToken,
    ) -> Result<Address, String> {
        let cannot = |error| format!("cannot open the {door} listener at {address}: {error}");
        let listener = Listener::bind(address, access).await.map_err(cannot)?;
        let bound = listener.address().map_err(cannot)?;
        self.tasks.spawn(server::listener::serve(
            listener,
            router.into(),
            self.inside.limits,
            until.clone(),
        ));
        info!(door, address = bound.to_string(), "listening");
        Ok(bound)
    }

    /// Takes no more requests, and gives those under way until the deadline.
    pub async fn drain(self) {
        self.inside.draining.cancel();
        let finished = timeout(self.inside.limits.drain.0, self.inside.dispatcher.drain()).await;
        self.stop.cancel();
        self.tasks.close();
        let _ = timeout(FLUSH, self.tasks.wait()).await;
        match finished {
            Ok(()) => info!("drained"),
            Err(_) => warn!("the drain deadline passed with calls under way"),
        }
    }
}

fn open_audit(policy: &Policy) -> Result<Audit, String> {
    let Some(path) = policy.log.audit.as_ref().map(|path| path.get_ref()) else {
        return Ok(Audit::new(|| Ok(&*STDERR)));
    };
    let own = path.clone();
    let audit = Audit::new(move || -> io::Result<Box<dyn Write + Send>> {
        let file = files::open_log(&own)?;
        // Only a pipe has a reader that can stall.
        Ok(if file.metadata()?.is_file() {
            Box::new(file)
        } else {
            Box::new(TimedWriter::new(file))
        })
    });
    audit
        .reopen()
        .map_err(|error| format!("cannot open the audit file {}: {error}", path.display()))?;
    Ok(audit)
}

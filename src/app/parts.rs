//! The one place that makes an engine, opens the vault, and gives out their handles.

use std::{path::PathBuf, sync::Arc};

use http::Extensions;

use super::recorder::Recorder;
use crate::engine::{Approvals, Engine, SESSION_TARGET, Sessions, SystemPermit};
use crate::modules::{custody::AskInChat, gateway::Upkeep, network::Connect};
use crate::os::Hardened;
use crate::policy::{Diagnostic, Diagnostics, Document, Limits, Roles, TargetSchema};
use crate::protocol::{budget::Budget, dial::Dialer};
use crate::relay::{Lookup, Relay, RelayMetrics, RelaySettings};
use crate::server::{Host, Launcher, Pipeline, PipelineOptions, Secrets};
use crate::vault::{AnswerCancel, EndTurn, Identity, TestFrame, Vault, WatchFrames};

/// What modules are built on. Nothing in it runs, or has touched a file that it writes.
pub struct Parts {
    engine: Engine,
    limits: Limits,
    budget: Arc<Budget>,
    roles: Roles,
    relay_metrics: RelayMetrics,
    pub dialer: Dialer,
    pub recorder: Arc<Recorder>,
    pub vault: Option<Arc<Vault>>,
    pub relay: Option<Arc<Relay>>,
    pub secrets: Arc<Secrets>,
    pub launcher: Launcher,
}

impl Parts {
    pub fn new(
        (limits, dialer): (Limits, Dialer),
        roles: Roles,
        audit: Option<PathBuf>,
        targets: &[Arc<TargetSchema>],
    ) -> Result<Self, Diagnostic> {
        let names = targets.iter().map(|target| target.name.as_str());
        let recorder = Arc::new(Recorder::new(audit, names.chain([SESSION_TARGET]))?);
        let relay_metrics = RelayMetrics::new(&recorder.metrics.registry)?;
        let engine = Engine::new(&limits, roles.clone(), Arc::clone(&recorder) as _);
        let (vault, relay, secrets, launcher) = Default::default();
        let budget = Budget::new(limits.max_buffered.0);
        Ok(Self {
            engine,
            limits,
            budget,
            roles,
            relay_metrics,
            dialer,
            recorder,
            vault,
            relay,
            secrets,
            launcher,
        })
    }

    /// If it leaves no vault, the diagnostics say why.
    pub fn open_vault(
        &mut self,
        hardened: &Hardened,
        identity: &Identity,
        relay: Option<RelaySettings>,
        diagnostics: &mut Diagnostics,
    ) {
        let (url, verifier) = (relay.as_ref().map(|it| it.relay.clone()), self.engine.verifier());
        self.vault = Vault::open(hardened, identity, url, verifier, diagnostics).map(Arc::new);
        self.secrets = Secrets::new(self.vault.clone()).into();
        self.relay = relay.zip(self.vault.clone()).map(|(settings, vault)| {
            let (permits, metrics) = (self.engine.system_permits(), self.relay_metrics.clone());
            Relay::new(settings, vault, verifier, permits, metrics).into()
        });
    }

    /// Each handle here is taken by the built-in module that needs it, so no later one gets it.
    pub fn host<'a>(
        &'a self,
        tables: &'a Document<'a>,
        mut handles: Extensions,
        launcher: Launcher,
        diagnostics: &'a mut Diagnostics,
    ) -> Host<'a> {
        handles.insert(self.engine.system_permits::<Lookup>());
        handles.insert(self.engine.system_permits::<WatchFrames>());
        handles.insert(self.engine.system_permits::<AnswerCancel>());
        handles.insert(self.engine.system_permits::<EndTurn>());
        handles.insert(self.engine.system_permits::<TestFrame>());
        handles.insert(self.engine.system_permits::<Upkeep>());
        handles.insert(self.engine.system_permits::<Connect>());
        handles.insert(self.engine.sessions());
        Host {
            tables,
            roles: &self.roles,
            limits: self.limits,
            budget: Arc::clone(&self.budget),
            dialer: self.dialer.clone(),
            metrics: &self.recorder.metrics.registry,
            diagnostics,
            verifier: self.engine.verifier(),
            vault: self.vault.clone(),
            relay: self.relay.clone(),
            secrets: Arc::clone(&self.secrets),
            launcher,
            programs: Vec::new(),
            handles,
        }
    }

    pub fn pipeline(&self, options: PipelineOptions) -> Pipeline {
        Pipeline::new(
            self.engine.authorizer(),
            Arc::clone(&self.secrets),
            Arc::clone(&self.budget),
            options,
        )
    }

    pub fn sessions(&self) -> Sessions {
        self.engine.sessions()
    }

    pub fn approvals(&self) -> Approvals {
        self.engine.approvals()
    }

    pub fn for_asking_in_chat(&self) -> AskInChat {
        AskInChat(self.engine.approvals(), self.engine.system_permits())
    }

    pub fn permit_to_watch(&self) -> SystemPermit<WatchFrames> {
        self.engine.system_permits().grant(WatchFrames)
    }
}

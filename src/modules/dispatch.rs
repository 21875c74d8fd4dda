//! The one path from a door to a module.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::activity::Activity;
use super::activity::report::Report;
use super::custody::Custody;
use super::gateway::Server;
use super::{Call, Module, Tool, unsupported};
use crate::domain::{Code, Refusal};
use crate::engine::{Caller, Engine};
use crate::os;
use crate::vault::{ACTIVITY, BUZZ};

/// A module and the names of its targets.
pub struct Mounted {
    pub targets: Vec<String>,
    pub module: Arc<dyn Module>,
}

#[derive(Debug)]
pub enum CallError {
    /// No such tool, or one that the session cannot see. The two answer alike.
    UnknownTool(Refusal),
    Refused(Refusal),
}

pub struct Dispatcher {
    engine: Arc<Engine>,
    modules: Vec<Mounted>,
    calls: TaskTracker,
}

impl Dispatcher {
    pub fn new(engine: Arc<Engine>, modules: Vec<Mounted>) -> Self {
        Self { engine, modules, calls: TaskTracker::new() }
    }

    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.modules.iter().flat_map(|mounted| &mounted.targets).map(String::as_str)
    }

    fn module(&self, target: &str) -> Option<&Arc<dyn Module>> {
        let offers = |mounted: &&Mounted| mounted.targets.iter().any(|name| name == target);
        self.modules.iter().find(offers).map(|mounted| &mounted.module)
    }

    pub fn server(&self, target: &str) -> Option<&Arc<Server>> {
        self.module(target)?.server(target)
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub(super) fn custody(&self) -> Result<&Custody, Refusal> {
        self.module(BUZZ).and_then(|module| module.custody()).ok_or_else(unsupported)
    }

    pub fn activity(&self) -> Option<&Activity> {
        self.module(ACTIVITY)?.activity()
    }

    pub fn all_tools(&self, target: &str) -> &[Tool] {
        self.module(target).map_or(&[], |module| module.tools(target))
    }

    /// The target's tools that the session could use.
    pub fn tools(&self, caller: &Caller, target: &str) -> Vec<&Tool> {
        self.all_tools(target).iter().filter(|tool| caller.can_see(target, tool.name)).collect()
    }

    /// Every error is on record as a denial before it is returned.
    pub async fn call(
        &self,
        caller: Arc<Caller>,
        target: &str,
        tool: &str,
        arguments: Map<String, Value>,
        abandoned: CancellationToken,
    ) -> Result<Value, CallError> {
        let found = self.module(target).and_then(|module| {
            Some((module, module.tools(target).iter().find(|known| known.name == tool)?.name))
        });
        let Some((module, tool)) = found.filter(|(_, tool)| caller.can_see(target, tool)) else {
            let message = "Unknown tool. tools/list shows the ones that this session may use.";
            let action = found.map_or("unknown_tool", |(_, tool)| tool);
            let denial = Refusal::new(Code::Denied, message);
            self.engine.refuse(&caller, target, action, denial, os::now());
            return Err(CallError::UnknownTool(Refusal::new(Code::NotFound, message)));
        };
        let call = Call { engine: Arc::clone(&self.engine), caller, tool, arguments, abandoned };
        let (module, target) = (Arc::clone(module), target.to_owned());
        // Its own task, so that a caller who hangs up cannot stop it between sending and recording.
        let task = self.calls.spawn(async move {
            module.handle(&call).await.map_err(|refusal| {
                call.engine.refuse(&call.caller, &target, call.tool, refusal, os::now())
            })
        });
        let crashed =
            || Refusal::new(Code::OutcomeUnknown, "The call crashed. Tell your operator.");
        task.await.unwrap_or_else(|_| Err(crashed())).map_err(CallError::Refused)
    }

    pub fn report(&self, caller: &Caller, report: Report) -> Result<(), Refusal> {
        let off = || {
            Refusal::new(Code::Denied, "The policy has no [activity] table. Tell your operator.")
        };
        let phase = report.phase();
        let taken = self
            .module(ACTIVITY)
            .ok_or_else(off)
            .and_then(|module| module.report(&self.engine, caller, report));
        taken.map_err(|refusal| self.engine.refuse(caller, ACTIVITY, phase, refusal, os::now()))
    }

    pub fn is_ready(&self) -> bool {
        self.modules.iter().all(|mounted| mounted.module.is_ready())
    }

    /// Ends when every module has drained and every call has been answered.
    pub async fn drain(&self) {
        self.calls.close();
        join_all(self.modules.iter().map(|mounted| mounted.module.drain())).await;
        self.calls.wait().await;
    }
}

//! The two traits by which a module plugs in.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use axum::routing::MethodRouter;
use futures_util::future::BoxFuture;
use http::{Extensions, Uri};
use schemars::{Schema, SchemaGenerator};
use tokio_util::sync::CancellationToken;

use super::finding::Finding;
use super::host::Host;
use super::mcp::McpBackend;
use super::state::AppState;
use crate::domain::Refusal;
use crate::policy::{
    Diagnostic, Diagnostics, Document, FileUse, Observation, Policy, Roles, Selector, Suggestion,
    Table, TargetSchema,
};

/// A part of Keystile that one table of the policy switches on. Each load makes a new value.
pub trait Module {
    /// Returns the name of its table.
    fn table(&self) -> &'static str;

    /// Describes its table, for editors.
    fn schema(&self, generator: &mut SchemaGenerator) -> Schema;

    /// Returns the keys that rules for its targets take.
    fn selectors(&self) -> &'static [Selector] {
        &[]
    }

    /// Says how the value at these keys of its table names a file. By default, as a secret.
    fn file_use(&self, _keys: &[&str]) -> FileUse {
        FileUse::Secret
    }

    /// Returns what rules may name. It reads no secret, since `explain` calls it too.
    fn targets(&self, table: &Table<'_>) -> Vec<TargetSchema>;

    /// Lets a module that builds on another narrow that one's targets, before rules are read,
    /// and leave it handles.
    fn amend(
        &mut self,
        _tables: &Document<'_>,
        _: &mut [TargetSchema],
        _handles: &mut Extensions,
        _: &mut Diagnostics,
    ) {
    }

    /// Starts nothing, since `check` calls it too. It is also called if the policy lacks the table,
    /// so that the module's metrics always exist.
    fn build(
        &mut self,
        table: Option<Table<'_>>,
        host: &mut Host<'_>,
    ) -> Result<Vec<Arc<dyn Target>>, Diagnostic>;

    /// Reads its table again for a reload, with the handles that its last build left. It changes
    /// nothing, since the reload may yet be refused. With `None`, a change waits for a restart.
    fn rebuild(
        &mut self,
        _: Option<Table<'_>>,
        _: &mut Host<'_>,
    ) -> Result<Option<Rebuilt>, Diagnostic> {
        Ok(None)
    }

    /// Returns rules that allow those of one role's requests to one target that it understands.
    fn suggest(&self, _: &[Observation]) -> Vec<Suggestion> {
        Vec::new()
    }
}

/// How a reload changes a module's targets. A new one can have no routes or listener of its own.
#[derive(Default)]
pub struct Rebuilt {
    pub added: Vec<Arc<dyn Target>>,
    pub removed: Vec<Arc<dyn Target>>,
    /// Some of the change waits for a restart.
    pub waits: bool,
}

/// A path at the agent listener, and its handler.
pub type Route = (&'static str, MethodRouter<Arc<AppState>>);
/// It answers a request that names another host, as one to a proxy does.
pub type Proxy = Box<dyn FnOnce(Arc<AppState>, Request) -> BoxFuture<'static, Response> + Send>;
pub type ErrorFormat = fn(&Refusal) -> Response;

/// What `doctor` gives to each check.
pub struct Examination<'a> {
    pub policy: &'a Policy,
    /// What `app` provides for this command alone, by type.
    pub handles: Extensions,
}

/// A part of a module that runs. The core knows it by the protocols that it speaks.
pub trait Target: Send + Sync + 'static {
    /// Returns what answers at `/mcp/NAME`.
    fn mcp(self: Arc<Self>) -> Option<Arc<dyn McpBackend>> {
        None
    }

    fn routes(self: Arc<Self>) -> Vec<Route> {
        Vec::new()
    }

    /// Claims a request whose URI has a host. No guard has looked at it.
    fn proxy(&self, _: &Uri) -> Option<Proxy> {
        None
    }

    /// Returns another shape for any refusal of this request, if its client needs one.
    fn error_format(&self, _: &AppState, _: &Request) -> Option<ErrorFormat> {
        None
    }

    /// Checks what only it knows about the rules, at the start and at each reload.
    fn check_rules(&self, _: &Roles, _: &mut Diagnostics) {}

    /// Puts it in force, if a reload has added it.
    fn activate(&self) {}

    /// Does its background work. `stop` is cancelled after the drain.
    fn run(self: Arc<Self>, _stop: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Opens a listener of its own. Only `serve` calls it.
    fn listen(self: Arc<Self>, _: Arc<AppState>) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async { Ok(()) })
    }

    /// Runs its checks for `doctor`.
    fn diagnose<'a>(&'a self, _: &'a Examination<'_>) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(async { Vec::new() })
    }

    /// Stops waiting for what may never come, and flushes what it owes.
    fn drain(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// The same, when a reload has removed it.
    fn retire(&self) -> BoxFuture<'_, ()> {
        self.drain()
    }
}

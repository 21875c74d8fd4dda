//! Policy modules. Each owns its settings and its flows, and is switched on by its table.

pub mod acp;
pub mod activity;
pub mod capture;
pub mod custody;
mod dispatch;
pub mod gateway;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

pub use dispatch::{CallError, Dispatcher, Mounted};

use crate::domain::{Code, Refusal};
use crate::engine::{Action, Caller, Engine, Permit};
use crate::os;
use crate::policy::{Table, Target};
use activity::report::Report;

pub trait Module: Send + Sync {
    /// Of its table, for editors.
    fn schema(generator: &mut SchemaGenerator) -> Schema
    where
        Self: Sized;

    /// What rules may name, given the module's table. Rules are checked against this.
    fn targets(table: &Table<'_>) -> Vec<Target>
    where
        Self: Sized;

    /// How the tools of one of its targets are described to a model.
    fn tools(&self, _target: &str) -> &[Tool] {
        &[]
    }

    /// Carries out a call to a tool that the caller can see.
    fn handle<'a>(&'a self, _: &'a Call) -> BoxFuture<'a, Result<Value, Refusal>> {
        Box::pin(async { Err(unsupported()) })
    }

    /// The MCP server behind one of its targets, if that is what the target is.
    fn server(&self, _target: &str) -> Option<&Arc<gateway::Server>> {
        None
    }

    /// Takes an agent's word about its turn. It is not async, so it cannot keep the agent waiting.
    fn report(&self, _: &Engine, _: &Caller, _: Report) -> Result<(), Refusal> {
        Err(unsupported())
    }

    /// For the door that speaks Nostr.
    fn custody(&self) -> Option<&custody::Custody> {
        None
    }

    /// For the door that can act on an owner's requests.
    fn activity(&self) -> Option<&activity::Activity> {
        None
    }

    /// Must not depend on a relay, link or child.
    fn is_ready(&self) -> bool;

    /// Stops waiting for what may never come, and flushes what it owes.
    fn drain(&self) -> BoxFuture<'_, ()>;
}

fn unsupported() -> Refusal {
    Refusal::new(Code::Unsupported, "This target does not take that kind of request.")
}

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub impact: Impact,
    pub input_schema: Arc<Map<String, Value>>,
    /// Admits the error shape too.
    pub output_schema: Arc<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    Reads,
    Adds,
    /// It can change or remove something that exists.
    Changes,
}

/// One call to a tool, from any door.
pub struct Call {
    engine: Arc<Engine>,
    pub caller: Arc<Caller>,
    pub tool: &'static str,
    pub arguments: Map<String, Value>,
    /// Set when the caller has gone away.
    pub abandoned: CancellationToken,
}

impl Call {
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn authorize<A: Action>(&self, action: A) -> Result<Permit<A>, Refusal> {
        self.engine.authorize(&self.caller, action, os::now())
    }
}

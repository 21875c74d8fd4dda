//! The listeners, the guard, the request pipeline, the MCP front end, and what a module implements.

pub mod admin;
pub mod agent;
pub mod approvals;
mod asking;
pub mod control;
mod finding;
mod given;
mod host;
pub mod http;
mod learner;
pub mod listener;
pub mod mcp;
mod module;
mod pipeline;
mod places;
mod redactor;
mod secrets;
mod session;
mod state;
mod stream_mask;

pub use finding::{Finding, Status};
pub use given::{Given, GivenHeaders};
pub use host::{Host, Launcher, Program};
pub use learner::Learner;
pub use module::{ErrorFormat, Examination, Module, Proxy, Rebuilt, Route, Target};
pub use pipeline::{Pipeline, PipelineOptions, RequestContext};
pub use places::{Place, Places};
pub use redactor::{Redactor, holds_credential};
pub use secrets::Secrets;
pub use state::AppState;
pub use stream_mask::StreamMask;

//! The MCP gateway: any server, behind the same engine.
//!
//! Other modules use only the names that are exported here.

mod backend;
mod cancellation;
mod client_key;
mod client_requests;
mod doctor;
mod exchange;
mod input_kinds;
mod instance;
mod instances;
mod listeners;
mod module;
mod oauth;
mod on_drop;
mod pin;
mod profile;
mod request;
mod resources;
mod results;
mod rule_checks;
mod rules;
mod server;
mod services;
mod settings;
mod subscriptions;
mod suggestions;
mod survey;
mod template;
mod transport;
mod upstream;
mod versions;

pub use module::{Extension, Extensions, Gateway, prepare_server};
pub use oauth::{LoginFolder, Pending as PendingLogin};
pub use pin::{Lock, Pinned, lock_path};
pub use profile::{Preset, Profile};
pub use rules::{ARGUMENTS, RESOURCE, SELECTORS, TOOL, target_schema};
pub use settings::{Endpoint, RESERVED_NAMES, SERVERS, Settings};
pub use survey::Survey;
pub use template::expand as expand_template;
pub use transport::pass_on;
pub use upstream::{Description, Ends, Incoming, Listing, ServerError, Transport, Upkeep, failed};

// The gateway's own files import these from here.
use backend::Backend;
use cancellation::Cancellable;
use client_key::ClientKey;
use client_requests::{ClientRequests, INPUT_TIMEOUT};
use exchange::{Client, Flow, PausedCalls};
use input_kinds::{InputKind, InputKinds};
use instance::{Instance, Live, MAX_FETCHES, SETTLE_TIME, TICK};
use instances::Instances;
use listeners::Listeners;
use on_drop::OnDrop;
use pin::describe_unstarted;
use profile::restate;
use request::{Completed, Completion, Continuation, Forward, Local, MAX_INPUTS, Request, Upstream};
use results::Filter;
use rules::{PROMPT, named, templated};
use server::Server;
use services::Services;
use settings::{Launch, Remote, Spec};
use subscriptions::Subscriptions;
use template::expand;
use upstream::{
    Connection, Extras, Input, LogLevel, Notice, Outbound, Reply, Requester, Sent, ServerRequest,
    Task, WireMessage, mirrors, needs_task, notification, subscription, unreadable, when_woken,
};

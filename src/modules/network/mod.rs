//! The agent's network: tunnels to allowed hosts, APIs whose credentials we hold, and the fence.
//!
//! Other modules use only the names that are exported here.

mod api;
mod apis;
mod authority;
mod client;
mod denial;
mod egress;
mod fence;
mod flow;
mod git;
mod headers;
mod hello;
mod host;
mod launch;
mod module;
mod path;
mod plain;
mod proxy;
mod rules;
mod server_hosts;
mod session;
mod settings;
mod state;
mod suggestions;
mod target;
mod tunnel;

pub use api::{GitHost, GitProxy, Remote};
pub use apis::{APIS, ApisModule};
pub use egress::{Connect, Egress};
pub use git::commands::CommandList;
pub use hello::{Hello, HelloReader};
pub use launch::Launch;
pub use module::NetworkModule;
pub use rules::{GIT_OPERATIONS, NETWORK, REFS, REPOS, Repos};
pub use server_hosts::ServerHosts;
pub use state::Network;

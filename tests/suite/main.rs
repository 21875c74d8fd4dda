//! The integration tests, built as one program so that it links once.
//!
//! The ignored ones need outside programs or recordings; `.ci/run` provides those and runs them.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]
#![allow(clippy::indexing_slicing, clippy::string_slice)]

mod acp;
mod activity;
mod approvals;
mod audit;
mod authority;
mod bounds;
mod canary;
mod capture;
mod compile_fail;
#[cfg(target_os = "linux")]
mod confinement;
mod connect;
mod connection;
mod corporate_proxy;
mod dead_sessions;
mod delivery;
mod demo;
mod differential;
mod fuzzed;
mod gateway;
mod guard;
mod http_client;
mod importing;
mod keys;
mod large_policies;
mod manual;
mod network;
mod nostr_endpoint;
mod operating;
mod peers;
mod plugin;
mod policy;
mod refusals;
mod release;
mod run;
mod secrets;
mod send;
mod sessions;
mod state;
mod structure;
mod support;
mod tools;
mod transcript;

//! The policy modules. Each is one folder, and imports another only by the names in its `mod.rs`.

pub mod acp;
pub mod activity;
pub mod capture;
pub mod custody;
pub mod gateway;
pub mod network;

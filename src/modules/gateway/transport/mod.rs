//! The ways of reaching a server: a child process, or HTTP.

pub mod child;
pub mod lines;
pub mod remote;

//! git's smart HTTP protocol, as far as it takes to know who asks for what.

pub mod commands;
pub mod report;
pub mod route;

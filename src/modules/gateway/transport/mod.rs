//! The ways of reaching a server: a child process, or HTTP.

pub mod child;
mod lines;
pub mod remote;

pub use lines::pass_on;

//! The ways of reaching a server: a child process, or HTTP.

mod child;
mod lines;
mod remote;

pub use child::{ChildServer, command_of};
pub use lines::pass_on;
pub use remote::RemoteServer;

//! Attachments. A file waits with us until its message is allowed, and one that comes from the relay
//! is checked whole before any of it is passed on. No path is ever an agent's.

pub(super) mod attached;
mod routes;
mod spool;
pub(super) mod store;
mod tools;
mod transfer;

pub use routes::{FILES_ROUTE, routes};
pub use spool::{MAX_FILE, too_large_a_file};
pub use store::FileFolder;

//! Pins: what a server was when its operator approved it.

mod diff;
mod files;
mod lock;
mod pinned;

pub use files::lock_path;
pub use lock::Lock;
pub use pinned::{Pinned, describe_unstarted};

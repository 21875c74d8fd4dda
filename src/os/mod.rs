//! All platform code.

pub mod family;
pub mod files;
mod harden;
pub mod net;
mod outlet;
pub mod signals;

pub use harden::{Hardened, harden_this_process};
pub use outlet::{Outlet, STDERR};

use std::time::{Instant, SystemTime};

use crate::domain::Moment;

pub fn now() -> Moment {
    Moment { steady: Instant::now(), wall: SystemTime::now() }
}

//! All platform code.

pub mod files;
mod harden;
pub mod net;
pub mod signals;

pub use harden::{Hardened, harden_this_process};

use std::time::{Instant, SystemTime};

use crate::domain::Moment;

pub fn now() -> Moment {
    Moment { steady: Instant::now(), wall: SystemTime::now() }
}

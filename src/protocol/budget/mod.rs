//! The memory and the worker threads that all sessions share.
//!
//! The more an owner holds, the more of the pool it must leave free, so there is always something
//! left for one that holds little. Beside the pool, one message at a time may take the
//! overdraft, which has no size of its own. So a message within its own limit always gets through,
//! and messages that grow side by side cannot block one another for good.

mod pool;
mod reservation;
mod turns;
mod workers;

pub use pool::{Budget, SMALL, Share, out_of_memory};
pub use reservation::{Charged, Reservation, SharedReservation};
pub use workers::let_others_run;

#[cfg(test)]
mod tests;

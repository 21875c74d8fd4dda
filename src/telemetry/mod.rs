//! What operators see: logs, audit lines and metrics.

mod audit;
pub mod logs;
mod metrics;

pub use audit::{Audit, Output};
pub use metrics::{Metrics, Registry};

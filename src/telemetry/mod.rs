//! What operators see: logs, audit lines and metrics.

mod audit;
mod floods;
pub mod logs;
mod metrics;

pub use audit::Audit;
pub use floods::Floods;
pub use metrics::{Metrics, Registry};

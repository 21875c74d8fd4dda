//! What operators see: logs, audit lines and metrics.

mod audit;
mod chain;
mod floods;
pub mod logs;
mod metrics;
pub mod verify;

pub use audit::Audit;
pub use chain::Chain;
pub use floods::Floods;
pub use metrics::{Metrics, Registry};

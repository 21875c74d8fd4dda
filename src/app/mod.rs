//! Wiring: from a policy file to a running sidecar, and back down.

mod agent_process;
mod confinement;
mod load;
mod recorder;
mod registry;
mod servers;
mod sidecar;
mod standing;
mod survey;
mod watcher;

pub use agent_process::AgentEnvironment;
pub use load::{Loaded, control_socket, load, load_for_harness, load_rules};
pub use sidecar::Sidecar;
pub use survey::Survey;
pub use watcher::{Sighting, Watcher};

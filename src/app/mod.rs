//! Wiring: from a policy file to a running sidecar, and back down.

pub mod admin_client;
mod agent_process;
mod confinement;
pub mod doctor;
mod load;
mod policy_watch;
mod recorder;
mod registry;
mod reload;
mod servers;
mod session_files;
mod sidecar;
mod survey;
mod watcher;

pub use agent_process::AgentEnvironment;
pub use load::{Loaded, admin_address, control_socket, load, load_for_harness, load_rules};
pub use policy_watch::PolicyWatch;
pub use registry::policy_schema;
pub use reload::Reloader;
pub use sidecar::Sidecar;
pub use survey::Survey;
pub use watcher::{Sighting, Watcher};

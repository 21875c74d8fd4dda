//! Wiring: from a policy file to a running sidecar, and back down.

pub mod admin_client;
mod agent_environment;
mod agent_launch;
mod agent_settings;
mod approvals;
mod confinement;
pub mod doctor;
mod git_identity;
pub mod import;
mod learning;
mod load;
mod missing_paths;
mod modules;
mod parts;
mod policy_watch;
mod protection;
mod rebuild;
mod recorder;
mod reload;
mod rules;
mod session_files;
mod sidecar;
mod state_folder;
mod survey;
mod watcher;

pub use agent_environment::AgentEnvironment;
pub use agent_launch::AgentLaunch;
pub use learning::suggest;
pub use load::{
    LoadOptions, Loaded, admin_address, approval_sockets, control_socket, load, load_source,
};
pub use modules::{MoreModules, add_modules, policy_schema};
pub use policy_watch::{PolicyWatch, read_policy};
pub use reload::Reloader;
pub use rules::load_rules;
pub use sidecar::Sidecar;
pub use survey::LockedServer;
pub use watcher::{WatchEvent, Watcher};

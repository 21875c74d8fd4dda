//! The capture relay: a host reads one run's frames from the Actor in a VM, and nothing else.
//! Both ends are gateways. This adds the Actor's profile, the link, and the checks of the VM.

mod actor;
mod binding;
mod guest;
mod host;
pub mod link;
pub mod listener;
mod plan;
mod requests;
pub mod transport;
pub mod virtualbox;

pub use actor::{Actor, CAPTURE_VARIABLE, PROFILE, describe_capture, png};
pub use binding::{ActorSource, Binding, is_revision};
pub use guest::{GuestEnd, GuestSpec, LINK};
pub use host::{HostEnd, HostSpec, HostTable};
pub use plan::{Plan, Planned};

/// Also the name of the VM's forward.
pub const FIREWALL_RULE: &str = "keystile-capture";

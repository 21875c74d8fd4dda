//! The capture relay: a host reads one run's frames from the Actor in a VM, and nothing else.
//! Both ends are gateways. This adds the Actor's profile, the link, and the checks of the VM.

mod actor;
mod binding;
mod firewall;
mod guest;
mod host;
pub mod link;
mod listener;
mod module;
mod profiled;
mod requests;
mod transport;
pub mod virtualbox;

pub use actor::{PROFILE, describe_capture, png};
pub use binding::{ActorSource, Binding, is_revision};
pub use firewall::FIREWALL_RULE;
pub use module::{Capture, LINK};

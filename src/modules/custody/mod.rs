//! Key custody: an agent works in Buzz through typed tools, and never holds the key.

mod amend;
mod arguments;
mod call;
mod changes;
mod directory;
mod dispatch;
mod doctor;
mod endpoint;
mod idempotency;
mod memory;
mod mentions;
mod message;
mod module;
mod pages;
mod profiles;
mod prose;
mod read;
mod relay_client;
mod roster;
mod rules;
mod send;
mod state;
mod tags;
mod tools;

pub use doctor::ChannelsToCheck;
pub use module::CustodyModule;
pub use state::Custody;
pub use tools::*;

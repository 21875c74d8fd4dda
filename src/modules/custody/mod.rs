//! Key custody: an agent works in Buzz through typed tools, and never holds the key.

mod amend;
mod arguments;
mod call;
mod canvas;
mod changes;
mod channel_lookup;
mod channel_types;
mod directory;
mod dispatch;
mod doctor;
mod endpoint;
mod files;
mod git;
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
mod schema;
mod send;
mod send_other;
mod state;
mod tags;
mod tools;

pub use doctor::ChannelsToCheck;
pub use files::{FILES_ROUTE, FileFolder, MAX_FILE, too_large_a_file};
pub use module::CustodyModule;
pub use state::Custody;
pub use tools::*;

//! OAuth for remote servers. `rmcp` speaks the protocol, over our HTTP client and with our files.
//!
//! Only `keystile login` gets a login, or widens one. A call can do no more than refresh it.

mod authorization;
mod callback;
mod http;
mod login;
mod store;

pub use authorization::Pending;
pub use login::{Login, LoginFolder, OAuth};

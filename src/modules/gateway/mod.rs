//! The MCP gateway: any server, behind the same engine.
//!
//! Other modules use only the names that are exported here.

mod audience;
mod backend;
mod cancellation;
mod doctor;
mod exchange;
mod instance;
mod instances;
mod module;
mod pin;
mod profile;
mod request;
mod results;
mod rule_checks;
mod rules;
mod server;
mod services;
mod settings;
mod subscriptions;
mod survey;
mod template;
mod transport;
mod upstream;
mod versions;

pub use module::{Extension, Extensions, Gateway, prepare_server};
pub use pin::{Lock, Pinned, lock_path};
pub use profile::{Preset, Profile};
pub use rules::{ARGUMENTS, RESOURCE, SELECTORS, TOOL, target_schema};
pub use settings::{Endpoint, SERVERS, Settings};
pub use survey::Survey;
pub use template::expand as expand_template;
pub use transport::pass_on;
pub use upstream::{Description, Ends, Incoming, Listing, Transport, Upkeep};

//! Activity: neutral reports in, encrypted frames out. It never slows or breaks a turn.

mod abridge;
mod aliases;
mod control;
mod doctor;
pub mod hooks;
mod module;
pub mod outbox;
mod publisher;
mod recovery;
pub mod report;
mod routes;
mod settings;
mod state;
pub mod turns;
pub mod view;

pub use module::ActivityModule;
pub use report::{Id, Report, Start, Step, Which};
pub use state::{Activity, submit};

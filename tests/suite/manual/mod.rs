//! The manual: its links lead somewhere, and its recipes work as they are written.

mod links;
#[cfg(target_os = "linux")]
mod recipes;

//! Bringing an existing set-up: `import`, `--learn` and `suggest`.

#[cfg(target_os = "linux")]
mod clients;
mod files;
mod learning;
mod properties;

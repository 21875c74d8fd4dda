//! Keystile lets an AI agent use keys and servers without holding them.
//!
//! This library exists for the binary, its tests and its benchmarks. It is **not a public API**,
//! and changes without notice. See `docs/architecture.md`.

pub mod app;
pub mod cli;
#[cfg(feature = "demo")]
pub mod demo;
pub mod domain;
pub mod engine;
pub mod journal;
pub mod modules;
pub mod os;
pub mod policy;
pub mod protocol;
pub mod relay;
pub mod sandbox;
pub mod server;
pub mod telemetry;
pub mod vault;

/// The same quick cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    Config {
        cases: 256,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

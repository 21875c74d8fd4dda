//! Inputs for property tests.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

/// Returns the same values on every run.
pub fn samples<S: Strategy>(count: usize, strategy: S) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

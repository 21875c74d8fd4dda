//! `--learn` and `suggest`: what is let through, what is recorded, and the rules that are made of that.

mod arguments;
mod observation;
mod places;
mod rule;
mod suggestion;

pub use arguments::argument_keys;
pub use observation::Observation;
pub use rule::{exact_entry, rule_for};
pub use suggestion::Suggestion;

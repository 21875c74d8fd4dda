//! How a rule's patterns are matched against what a caller sent.

mod arguments;
mod decimal;
mod destinations;
mod glob;
mod matcher;
mod name;
mod origin;
mod path;
mod pattern;
mod place;
mod reached;
mod regex;
mod segments;
mod template;
mod uri;

pub use arguments::{ARGUMENT_KEYS, Arguments, Mismatch, Others};
pub use glob::{Glob, GlobSyntax};
pub use matcher::{Fit, Matcher};
pub use name::{MAX_NAME_LEN, Names};
pub use path::{Readings, Start};
pub use pattern::{Context, Pattern, PatternSyntax};
pub use uri::Uris;

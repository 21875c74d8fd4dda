//! `keystile suggest`.

use std::path::PathBuf;

use crate::app;
use crate::os::console::{Failure, Result, note, say};

#[derive(clap::Args)]
pub struct Options {
    /// The file that was given to --learn
    file: PathBuf,
}

pub fn suggest(Options { file }: Options) -> Result {
    let (rules, unread) = app::suggest(&file).map_err(Failure::Usage)?;
    if let Some(first) = unread.first() {
        note(format!(
            "warning: {} line(s) cannot be read, and are left out; the first is line {first}",
            unread.len()
        ));
    }
    // The policy that it is appended to may not end with a line break.
    say(format!("\n{}", rules.trim_end()))
}

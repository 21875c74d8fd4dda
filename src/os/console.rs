//! Printing results and failures.

use std::io::{self, Write};
use std::{ffi::OsString, fmt::Display};

use crate::domain::text::printable;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Why a command failed.
#[derive(Debug)]
pub enum Failure {
    /// Refused or failed.
    Failed(String),
    Usage(String),
    /// Bad usage or a bad policy, already laid out and made safe to print.
    Report(String),
    /// `run` could not start its command. The status is a shell's.
    CannotStart(OsString, io::Error),
}

impl Failure {
    /// Prints the failure, and returns the exit status.
    pub fn report(self) -> u8 {
        let (text, status) = self.describe();
        note(text.trim_end());
        status
    }

    /// Returns the text to print and the exit status.
    pub fn describe(self) -> (String, u8) {
        let line = |message: &str| format!("error: {}", printable(message));
        match self {
            Self::Failed(message) => (line(&message), 1),
            Self::Usage(message) => (line(&message), 2),
            Self::Report(report) => (report, 2),
            Self::CannotStart(program, error) => {
                let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                (line(&format!("cannot start {}: {error}", program.display())), status)
            }
        }
    }
}

/// Lets `?` turn any error or message into a plain failure.
impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

pub fn usage<T>(message: impl Into<String>) -> Result<T> {
    Err(Failure::Usage(message.into()))
}

/// Prints one line on stdout. `println!` would panic if the reader has gone.
pub fn say(line: impl Display) -> Result {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Prints one line on stderr.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

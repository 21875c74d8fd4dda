//! The audit trail: one JSON object a line, whatever the log's level and format.

use std::fs::File;
use std::io::{self, Write};

use serde::Serialize;

#[derive(Debug)]
pub enum Audit {
    Log,
    File(File),
}

impl Audit {
    /// One unbuffered write, so the line is out before the action that it allows begins.
    pub fn write(&self, record: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        match self {
            Self::Log => io::stderr().lock().write_all(&line),
            Self::File(file) => (&*file).write_all(&line),
        }
    }
}

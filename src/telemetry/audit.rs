//! The audit trail: one JSON object a line, whatever the log's level and format.

use std::io::{self, Write};
use std::sync::Mutex;

use serde::Serialize;

use crate::domain::lock;

pub struct Audit(Mutex<Box<dyn Write + Send>>);

impl Audit {
    /// `output` must not buffer: a line has to be out before the action that it allows begins.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self(Mutex::new(Box::new(output)))
    }

    pub fn write(&self, record: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        lock(&self.0).write_all(&line)
    }
}

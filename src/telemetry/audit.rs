//! The audit trail: one JSON object a line, whatever the log's level and format.

use std::io;
use std::sync::Mutex;

use serde::Serialize;

use crate::domain::lock;

/// Writes one line. It must not buffer: a line has to be out before the action that it allows.
pub type Output = Box<dyn FnMut(&[u8]) -> io::Result<()> + Send>;

pub struct Audit {
    open: Box<dyn Fn() -> io::Result<Output> + Send + Sync>,
    /// Nothing until it has been opened, which each write then tries.
    output: Mutex<Option<Output>>,
}

impl Audit {
    pub fn new(open: impl Fn() -> io::Result<Output> + Send + Sync + 'static) -> Self {
        Self { open: Box::new(open), output: Mutex::default() }
    }

    /// The old file is let go even if this fails, since it may have been deleted.
    pub fn reopen(&self) -> io::Result<()> {
        let output = &mut *lock(&self.output);
        *output = None;
        *output = Some((self.open)()?);
        Ok(())
    }

    pub fn write(&self, record: &impl Serialize) -> io::Result<()> {
        let mut line = Vec::with_capacity(256);
        serde_json::to_writer(&mut line, record)?;
        line.push(b'\n');
        match &mut *lock(&self.output) {
            Some(output) => output(&line),
            closed => closed.insert((self.open)()?)(&line),
        }
    }
}

//! The audit trail: one JSON object a line, whatever the log's level and format.

use std::io::{self, Write};
use std::sync::Mutex;

use serde::Serialize;

use crate::domain::lock;

/// It gets a line at a time, which it must take whole or not at all.
pub type Output = Box<dyn Write + Send>;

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

    /// Gives a slow reader a moment to take the last lines.
    pub fn flush(&self) {
        lock(&self.output).iter_mut().for_each(|output| _ = output.flush());
    }

    pub fn write(&self, record: &impl Serialize) -> io::Result<()> {
        let mut line = Vec::with_capacity(256);
        serde_json::to_writer(&mut line, record)?;
        line.push(b'\n');
        match &mut *lock(&self.output) {
            Some(output) => output.write_all(&line),
            closed => closed.insert((self.open)()?).write_all(&line),
        }
    }
}

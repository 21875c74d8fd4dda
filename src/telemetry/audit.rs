//! The audit trail: one JSON object a line, whatever the log's level and format.

use std::io::{self, Write};
use std::sync::Mutex;

use serde::Serialize;

use crate::domain::lock;

type Output = Box<dyn Write + Send>;

pub struct Audit {
    open: Box<dyn Fn() -> io::Result<Output> + Send + Sync>,
    /// Nothing until it has been opened, which each write then tries.
    output: Mutex<Option<Output>>,
}

impl Audit {
    /// The output must not buffer: a line has to be out before the action that it allows begins.
    pub fn new<W: Write + Send + 'static>(
        open: impl Fn() -> io::Result<W> + Send + Sync + 'static,
    ) -> Self {
        Self { open: Box::new(move || Ok(Box::new(open()?))), output: Mutex::default() }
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
            Some(output) => output.write_all(&line),
            closed => closed.insert((self.open)()?).write_all(&line),
        }
    }
}

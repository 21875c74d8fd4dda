//! Writing lines. Here a reader that stops reading does hold us up.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use crate::domain::lock;

pub struct LineWriter<F>(Arc<Mutex<F>>);

impl<F> LineWriter<F> {
    pub fn new(file: F) -> Self {
        Self(Arc::new(Mutex::new(file)))
    }

    pub fn handle(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: Write> Write for LineWriter<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        lock(&self.0).write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.0).flush()
    }
}

//! Writing lines. Here a reader that stops reading does hold us up.

use std::io::{self, Write};
use std::sync::Mutex;

use crate::domain::lock;

#[derive(Debug)]
pub struct TimedWriter<F>(Mutex<F>);

impl<F> TimedWriter<F> {
    pub fn new(file: F) -> Self {
        Self(Mutex::new(file))
    }
}

impl<F: Write> Write for &TimedWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.0).flush()
    }
}

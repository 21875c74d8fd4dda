//! Writing lines to a reader that may have stopped reading.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, os::fd::AsFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{retry_on_intr, write};

/// What a pipe that polls as writable takes without blocking.
const PIPE_BUF: usize = 4096;

/// A full pipe would block our only thread, signals and all. This waits for a second, once, and
/// then fails at once until the reader is back.
#[derive(Debug)]
pub struct TimedWriter<F> {
    file: F,
    stalled: AtomicBool,
}

impl<F> TimedWriter<F> {
    pub fn new(file: F) -> Self {
        Self { file, stalled: AtomicBool::new(false) }
    }
}

impl<F: AsFd> io::Write for &TimedWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let wait = Timespec { tv_sec: (!self.stalled.load(Ordering::Relaxed)).into(), tv_nsec: 0 };
        let mut watched = [PollFd::new(&self.file, PollFlags::OUT)];
        let stalled = retry_on_intr(|| poll(&mut watched, Some(&wait)))? == 0;
        self.stalled.store(stalled, Ordering::Relaxed);
        if stalled {
            return Err(io::Error::other("its reader has stopped reading"));
        }
        Ok(write(&self.file, bytes.split_at(bytes.len().min(PIPE_BUF)).0)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

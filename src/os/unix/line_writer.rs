//! Writing lines to a reader that may be slow, or may have stopped reading.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr, write};

use crate::domain::lock;

/// What a pipe that polls as writable takes whole, and without blocking.
const PIPE_BUF: usize = 4096;
const MAX_BACKLOG: usize = 1 << 20;
/// A reader that takes nothing for this long has stopped.
const PATIENCE: Duration = Duration::from_secs(1);

/// A full pipe would block our only thread, signals and all. So what does not fit waits in a backlog,
/// which a thread of its own writes. Each `write` is one line, and is taken whole or not at all.
pub struct LineWriter<F>(Arc<Shared<F>>);

struct Shared<F> {
    file: F,
    /// The bytes, and when the reader last took any.
    backlog: Mutex<(Vec<u8>, Instant)>,
    emptied: Condvar,
}

impl<F> LineWriter<F> {
    pub fn new(file: F) -> Self {
        let backlog = Mutex::new((Vec::new(), Instant::now()));
        Self(Arc::new(Shared { file, backlog, emptied: Condvar::new() }))
    }

    pub fn handle(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: AsFd> Shared<F> {
    fn is_writable(&self, wait: Option<&Timespec>) -> io::Result<bool> {
        Ok(retry_on_intr(|| poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], wait))? > 0)
    }

    /// Writes what fits now, and returns how much that was. Other processes may write between lines.
    fn write_some(&self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        while !rest.is_empty() && self.is_writable(Some(&Timespec::default()))? {
            let fitting = rest.get(..PIPE_BUF).unwrap_or(rest);
            let length = memchr::memrchr(b'\n', fitting).map_or(fitting.len(), |last| last + 1);
            match retry_on_intr(|| write(&self.file, rest.split_at(length).0)) {
                Err(Errno::AGAIN) => break,
                written => rest = rest.split_at(written?).1,
            }
        }
        Ok(bytes.len() - rest.len())
    }

    fn write_backlog(&self) {
        loop {
            let is_usable = self.is_writable(None);
            let (bytes, last_taken) = &mut *lock(&self.backlog);
            bytes.drain(..is_usable.and_then(|_| self.write_some(bytes)).unwrap_or(bytes.len()));
            *last_taken = Instant::now();
            if bytes.is_empty() {
                return self.emptied.notify_all();
            }
        }
    }
}

impl<F: AsFd + Send + Sync + 'static> io::Write for LineWriter<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (bytes, last_taken) = &mut *lock(&self.0.backlog);
        let mut rest = line;
        if bytes.is_empty() {
            rest = line.split_at(self.0.write_some(line)?).1;
            if !rest.is_empty() {
                let shared = Arc::clone(&self.0);
                std::thread::Builder::new().spawn(move || shared.write_backlog())?;
                *last_taken = Instant::now();
            }
        } else if last_taken.elapsed() >= PATIENCE || bytes.len() + line.len() > MAX_BACKLOG {
            return Err(io::Error::other("its reader has stopped reading"));
        }
        bytes.extend_from_slice(rest);
        Ok(line.len())
    }

    /// Waits a moment for the backlog. It is for the end of the process.
    fn flush(&mut self) -> io::Result<()> {
        let backlog = lock(&self.0.backlog);
        let wait = PATIENCE.saturating_sub(backlog.1.elapsed());
        drop(self.0.emptied.wait_timeout_while(backlog, wait, |(bytes, _)| !bytes.is_empty()));
        Ok(())
    }
}

//! A stream whose writes fail once its reader has taken nothing for too long, or has been slow
//! while others wait for the memory that its answer holds.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::Slot;
use crate::os::net::Stream;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long one answer may wait for its reader in all, while it is in the way.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct WriteTimeout {
    stream: Stream,
    limit: Duration,
    slot: Slot,
    /// When the current stall began, and the timer for the next look at it.
    stalled: Option<(Instant, Pin<Box<Sleep>>)>,
    /// The length of this answer's earlier stalls.
    waited: Duration,
}

impl WriteTimeout {
    pub fn new(stream: Stream, limit: Duration, slot: Slot) -> Self {
        Self { stream, limit, slot, stalled: None, waited: Duration::ZERO }
    }

    fn in_time(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_pending() != self.stalled.is_some() {
            self.slot.set_writing(written.is_pending());
        }
        if written.is_ready() {
            self.waited += self.stalled.take().map_or(Duration::ZERO, |(since, _)| since.elapsed());
            return written;
        }
        let (since, timer) =
            self.stalled.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(CHECK_INTERVAL))));
        loop {
            ready!(timer.as_mut().poll(context));
            let is_slow = self.waited + since.elapsed() >= PATIENCE;
            if since.elapsed() >= self.limit || is_slow && self.slot.is_in_the_way() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            timer.as_mut().reset(Instant::now() + CHECK_INTERVAL);
        }
    }
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.slot.note_read();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WriteTimeout {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.in_time(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.in_time(context, written)
    }

    /// Without it, hyper would copy each answer.
    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes when it has written all that it had.
        self.waited = Duration::ZERO;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

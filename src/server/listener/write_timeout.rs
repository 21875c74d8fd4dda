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

pub(super) struct WriteTimeout {
    stream: Stream,
    limit: Duration,
    slot: Slot,
    /// When the current stall began, and the timer for the next look at it.
    stalled: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl WriteTimeout {
    pub fn new(stream: Stream, limit: Duration, slot: Slot) -> Self {
        Self { stream, limit, slot, stalled: None }
    }

    fn in_time(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            if let Some((since, _)) = self.stalled.take() {
                self.slot.end_stall(since.elapsed());
            }
            return written;
        }
        if self.slot.is_tunnel() {
            return written;
        }
        let (since, timer) = self.stalled.get_or_insert_with(|| {
            self.slot.begin_stall();
            (Instant::now(), Box::pin(sleep(CHECK_INTERVAL)))
        });
        loop {
            ready!(timer.as_mut().poll(context));
            if since.elapsed() >= self.limit || self.slot.is_in_the_way(since.elapsed()) {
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
        let earlier = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.slot.note_read(buffer.filled().split_at(earlier).1);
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
        self.slot.note_flush();
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

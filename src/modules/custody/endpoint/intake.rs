//! Reading a client's socket within its share of memory.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::domain::lock;
use crate::protocol::budget::{Reservation, SMALL, Share};

/// Counts the bytes of the message that is arriving.
#[derive(Clone, Default)]
pub struct Intake(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    partial: usize,
    /// It is set at sign-in. The socket's buffer never shrinks, so it covers the largest message.
    held: Option<Reservation>,
    reader: Option<Waker>,
}

pub struct Metered<R>(pub R, pub Intake);

impl Intake {
    pub fn sign_in(&self, share: &Share) {
        let mut state = lock(&self.0);
        state.held.get_or_insert_with(|| share.reservation());
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn end_message(&self) {
        lock(&self.0).partial = 0;
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Metered<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self(reader, Intake(state)) = &mut *self;
        let (state, before) = (&mut *lock(state), buffer.filled().len());
        if state.held.is_none() && state.partial >= SMALL {
            state.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        ready!(Pin::new(reader).poll_read(context, buffer))?;
        state.partial += buffer.filled().len() - before;
        let grow =
            |held: &mut Reservation| held.try_grow(state.partial.saturating_sub(held.size()));
        let fits = state.held.as_mut().is_none_or(grow);
        Poll::Ready(fits.then_some(()).ok_or(io::ErrorKind::OutOfMemory.into()))
    }
}

//! Reading a child's output with few system calls.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe::Receiver;
use tokio::process::ChildStdout;

/// Unlike tokio's own reader, it takes a short read to mean that the pipe is empty.
struct Pipe(Receiver);

pub fn child_output(stdout: ChildStdout) -> io::Result<impl AsyncRead + Unpin> {
    let pipe = Receiver::from_owned_fd(stdout.into_owned_fd()?)?;
    // A large answer then takes a quarter of the wake-ups. The kernel may say no.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 256 << 10);
    Ok(Pipe(pipe))
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.remaining();
        while buffer.remaining() == before {
            ready!(self.0.poll_read_ready(context))?;
            // `WouldBlock` makes tokio wait for the next write.
            let read = self.0.try_io(|| {
                let length = rustix::io::read(&self.0, buffer.initialize_unfilled())?;
                buffer.advance(length);
                if (1..before).contains(&length) {
                    Err(io::ErrorKind::WouldBlock.into())
                } else {
                    Ok(())
                }
            });
            if !read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Poll::Ready(read);
            }
        }
        Poll::Ready(Ok(()))
    }
}

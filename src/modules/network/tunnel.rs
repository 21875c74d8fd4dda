//! Copying between two connections, for as long as a lease lasts.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, net::IpAddr};

use prometheus::IntCounter;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout_at};

use super::client::{Client, Opened};
use super::egress::Grant;
use super::hello::{Hello, HelloReader};
use super::host::{self, HTTPS};
use crate::domain::{Code, HostPort, Refusal};
use crate::os::net::Stream;
use crate::protocol::budget::Share;

const SMALL_BUFFER: usize = 8 << 10;
/// A direction gets this while it is busy, if its session's share of memory has room.
const LARGE_BUFFER: usize = 256 << 10;
pub const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Once one side has closed, the other may be silent for so many checks.
const MAX_HALF_CLOSED: u32 = 600;

/// A connection to an allowed host.
pub struct Tunnel {
    to: HostPort,
    /// It is `None` if a corporate proxy dialled.
    address: Option<IpAddr>,
    server: Stream,
    grant: Grant,
    share: Share,
}

impl Tunnel {
    pub async fn open(client: &dyn Client, to: HostPort) -> Result<Self, Refusal> {
        let Opened { way, grant, share } = client.open(&to, "").await?;
        let address = way.address();
        let server = way.into_stream(&to).await.map_err(|why| client.reject(Some(&to), why))?;
        Ok(Self { to, address, server, grant, share })
    }

    /// The server may speak first, as one for ssh does. It gets nothing until the TLS name is checked.
    pub async fn run(self, client: &dyn Client, stream: Stream) {
        let Self { to, address, server, grant, share } = self;
        let (egress, ((mut from_client, to_client), (from_server, to_server))) =
            (client.egress(), (tokio::io::split(stream), tokio::io::split(server)));
        let (copying, [sent, received]) =
            (Copying::new(share, || egress.check(&grant).is_ok()), &egress.bytes);
        let out = async {
            let (start, hello) = read_hello(&mut from_client, egress.read_timeout).await?;
            if let Err(refusal) = check_name(&hello, start.get_ref(), &to) {
                return Err(io::Error::other(client.reject(Some(&to), refusal)));
            }
            copying.copy(start.chain(from_client), to_server, Some(sent)).await
        };
        let denied = async {
            while address.is_none_or(|it| client.may_reach(&to, it)) {
                sleep(CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            // The address may have been denied during the dial.
            biased;
            () = denied => {}
            () = copying.both(out, copying.copy(from_server, to_client, Some(received))) => {}
        }
    }
}

/// Once it has begun, the hello must arrive `within` this time.
async fn read_hello(
    from: &mut (impl AsyncRead + Unpin),
    within: Duration,
) -> io::Result<(io::Cursor<Vec<u8>>, Hello)> {
    let (mut reader, mut start) =
        (Box::<HelloReader>::default(), Vec::with_capacity(SMALL_BUFFER / 2));
    let mut hello = if from.read_buf(&mut start).await? == 0 {
        Some(Hello::NotTls)
    } else {
        reader.feed(&start)
    };
    let deadline = Instant::now() + within;
    loop {
        if let Some(hello) = hello {
            return Ok((io::Cursor::new(start), hello));
        }
        hello = match timeout_at(deadline, from.read_buf(&mut start)).await?? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            size => reader.feed(start.split_at(start.len() - size).1),
        };
    }
}

/// A shared front end on port 443 would choose a site by the `Host` header alone, if it got no TLS name.
fn check_name(hello: &Hello, start: &[u8], to: &HostPort) -> Result<(), Refusal> {
    let may_be_nameless = to.ip().is_some() || to.port != HTTPS;
    let is_right = match hello {
        // Forges also take ssh on that port.
        Hello::NotTls => may_be_nameless || start.is_empty() || start.starts_with(b"SSH-"),
        Hello::Tls { name: Some(name) } => host::parse(name, Some(to.port)).as_ref() == Some(to),
        Hello::Tls { name: None } => may_be_nameless,
        Hello::Malformed => false,
    };
    is_right.then_some(()).ok_or(wrong_name())
}

/// What the two directions share.
pub struct Copying<F> {
    share: Share,
    is_live: F,
    has_moved: AtomicBool,
    is_half_closed: AtomicBool,
}

impl<F: Fn() -> bool> Copying<F> {
    pub fn new(share: Share, is_live: F) -> Self {
        Self { share, is_live, has_moved: false.into(), is_half_closed: false.into() }
    }

    /// Runs both directions until both have ended, one fails, or the lease ends.
    pub async fn both(
        &self,
        one: impl Future<Output = io::Result<()>>,
        other: impl Future<Output = io::Result<()>>,
    ) {
        let watch = async {
            let mut silent = 0;
            while (self.is_live)() && silent < MAX_HALF_CLOSED {
                sleep(CHECK_INTERVAL).await;
                let is_silent =
                    !self.has_moved.swap(false, Relaxed) && self.is_half_closed.load(Relaxed);
                silent = if is_silent { silent + 1 } else { 0 };
            }
        };
        tokio::select! {
            _ = async { tokio::try_join!(one, other) } => {}
            () = watch => {}
        }
    }

    pub async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        counter: Option<&IntCounter>,
    ) -> io::Result<()> {
        let (mut buffer, mut held) = (Vec::with_capacity(SMALL_BUFFER), self.share.reservation());
        loop {
            let size = match tokio::time::timeout(CHECK_INTERVAL, from.read_buf(&mut buffer)).await
            {
                Ok(read) => read?,
                // An idle connection gives its large buffer back.
                Err(_) => {
                    buffer.shrink_to(SMALL_BUFFER);
                    held.try_hold(0);
                    from.read_buf(&mut buffer).await?
                }
            };
            if size == 0 {
                self.is_half_closed.store(true, Relaxed);
                return to.shutdown().await;
            }
            self.send(&mut to, &buffer).await?;
            counter.inspect(|counter| counter.inc_by(size as u64));
            buffer.clear();
            if size == SMALL_BUFFER && held.try_hold(LARGE_BUFFER) {
                buffer.reserve_exact(LARGE_BUFFER);
            }
            // A large copy counts for more than one step of tokio's fair share.
            for _ in 0..size / SMALL_BUFFER {
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    pub async fn send(&self, to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
        (self.is_live)().then_some(()).ok_or(io::ErrorKind::PermissionDenied)?;
        self.has_moved.store(true, Relaxed);
        to.write_all(bytes).await?;
        to.flush().await
    }
}

pub fn wrong_name() -> Refusal {
    Refusal::new(Code::Denied, "The TLS name is not that of the host.")
}

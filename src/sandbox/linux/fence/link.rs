//! Passing sockets out of a fence. A socket stays in the namespace in which it was made.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;

use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType,
};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket, UnixStream};
use tokio::sync::Mutex;

use crate::sandbox::confine::privileges::drop_capabilities;
use crate::sandbox::plan::Fence;

/// Our end of the link to one fence.
pub struct FenceLink {
    stream: Mutex<UnixStream>,
    listeners: usize,
}

impl FenceLink {
    /// Also returns the helper's end.
    pub fn new(fence: &Fence) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let stream = UnixStream::from_std(ours)?.into();
        Ok((Self { stream, listeners: fence.ports.len() }, theirs.into()))
    }

    /// Returns the socket for DNS, and a listener for each port. Call it first, and once.
    pub async fn receive(&mut self) -> io::Result<(UdpSocket, Vec<TcpListener>)> {
        let stream = self.stream.get_mut();
        let (dns, mut listeners) =
            (UdpSocket::from_std(receive(stream).await?.into())?, Vec::new());
        for _ in 0..self.listeners {
            listeners.push(TcpListener::from_std(receive(stream).await?.into())?);
        }
        Ok((dns, listeners))
    }

    /// Connects to an address inside. Do not cancel it, or the next call would get this one's socket.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let mut stream = self.stream.lock().await;
        stream.write_u8(address.is_ipv6().into()).await?;
        let socket = TcpSocket::from_std_stream(receive(&stream).await?.into());
        drop(stream);
        socket.connect(address).await
    }
}

async fn receive(link: &UnixStream) -> io::Result<OwnedFd> {
    let read = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            link,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        socket.ok_or_else(|| io::Error::other("the fence sent no socket"))
    };
    let socket = link.async_io(Interest::READABLE, read).await?;
    ioctl_fionbio(&socket, true)?;
    Ok(socket)
}

pub(super) fn send(link: BorrowedFd<'_>, socket: BorrowedFd<'_>) -> io::Result<()> {
    let (mut space, sockets) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    Ok(net::sendmsg(link, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

/// Lets the helper, and no other child of ours, inherit its end.
#[expect(unsafe_code, reason = "the standard library has no other way to pass a descriptor")]
pub fn hand_down(end: OwnedFd, helper: &mut std::process::Command) {
    // SAFETY: Between `fork` and `exec` this makes one system call, and allocates nothing.
    unsafe { helper.pre_exec(move || Ok(fcntl_setfd(&end, FdFlags::empty())?)) };
}

#[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
pub(super) fn inherited(number: RawFd) -> OwnedFd {
    // SAFETY: `hand_down` left it open for this process, which takes it only here.
    unsafe { OwnedFd::from_raw_fd(number) }
}

/// The `main` of the one process of ours that stays inside, and only for published ports. It answers
/// each byte with a new socket, until we close the link.
pub fn make_sockets() -> io::Result<()> {
    drop_capabilities()?;
    let link = io::stdin();
    for is_ipv6 in link.lock().bytes() {
        let family = if is_ipv6? == 1 { AddressFamily::INET6 } else { AddressFamily::INET };
        match net::socket(family, SocketType::STREAM, None) {
            Ok(socket) => send(link.as_fd(), socket.as_fd())?,
            Err(_) => _ = net::send(&link, &[0], SendFlags::NOSIGNAL)?,
        }
    }
    Ok(())
}

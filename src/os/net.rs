//! Listening and dialling on TCP and Unix sockets alike.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::{io, sync::Mutex};

use tokio::net::{TcpListener, TcpSocket, TcpStream, ToSocketAddrs};

use super::platform::socket::Socket;
pub use super::stream::{Access, Duplex, Stream};
use crate::domain::{Address, lock};

/// The TCP ports on which this process listens.
static OWN_PORTS: Mutex<Vec<u16>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub enum Listener {
    Tcp(TcpListener),
    Unix(Socket),
}

impl Listener {
    pub async fn bind(address: &Address, access: Access) -> io::Result<Self> {
        match address {
            Address::Tcp(address) => listen(*address).map(Self::Tcp),
            Address::Unix(path) => Socket::bind(path, access).await.map(Self::Unix),
        }
    }

    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(socket) => socket.local_addr().map(Address::Tcp),
            Self::Unix(socket) => Ok(Address::Unix(socket.path())),
        }
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(socket) => without_delay(socket.accept().await?.0),
            Self::Unix(socket) => socket.accept().await,
        }
    }
}

/// Listens with a long backlog. With the usual 128, a burst would cost some connections a second.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    lock(&OWN_PORTS).push(socket.local_addr()?.port());
    socket.listen(4_096)
}

pub fn is_own_port(port: u16) -> bool {
    lock(&OWN_PORTS).contains(&port)
}

/// Whether the address is one of this machine's. It sends nothing.
pub fn is_own_address(ip: IpAddr) -> bool {
    // Some systems let any address be bound, but none lets a foreign one be a source.
    UdpSocket::bind((ip, 0)).and_then(|socket| socket.connect((ip, 9))).is_ok()
}

pub async fn connect(address: &Address) -> io::Result<Stream> {
    match address {
        Address::Tcp(address) => connect_tcp(address).await,
        Address::Unix(path) => Socket::connect(path).await,
    }
}

pub async fn connect_tcp(address: impl ToSocketAddrs) -> io::Result<Stream> {
    without_delay(TcpStream::connect(address).await?)
}

pub fn without_delay(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

//! Listening and dialling on TCP and Unix sockets alike.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs, UnixListener, UnixSocket, UnixStream};

use crate::domain::Address;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// Who may connect to a Unix socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// As with a loopback port. The folder's mode can narrow it.
    Anyone,
    /// Our own user, and root.
    Owner,
}

#[derive(Debug)]
pub enum Listener {
    Tcp(TcpListener),
    Unix { socket: UnixListener, path: PathBuf, access: Access },
}

impl Listener {
    pub async fn bind(address: &Address, access: Access) -> io::Result<Self> {
        let path = match address {
            Address::Tcp(address) => return TcpListener::bind(address).await.map(Self::Tcp),
            Address::Unix(path) => path.clone(),
        };
        super::files::create_parent(&path)?;
        remove_if_abandoned(&path).await?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(&path)?;
        // Nobody can connect before `listen`, so the mode holds from the first moment.
        let mode = if access == Access::Owner { 0o600 } else { 0o666 };
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        Ok(Self::Unix { socket: socket.listen(1024)?, path, access })
    }

    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(socket) => socket.local_addr().map(Address::Tcp),
            Self::Unix { path, .. } => Ok(Address::Unix(path.clone())),
        }
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(socket) => without_delay(socket.accept().await?.0),
            Self::Unix { socket, access, .. } => {
                let (stream, _) = socket.accept().await?;
                let trusted = [0, rustix::process::geteuid().as_raw()];
                if *access == Access::Owner && !trusted.contains(&stream.peer_cred()?.uid()) {
                    return Err(io::ErrorKind::PermissionDenied.into());
                }
                Ok(Box::new(stream))
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix { path, .. } = self {
            let _ = fs::remove_file(path);
        }
    }
}

/// Clears the socket of a process that was killed. Anything else at the path is left alone.
async fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let Ok(existing) = fs::symlink_metadata(path) else { return Ok(()) };
    if !existing.file_type().is_socket() {
        return Err(io::Error::other("something that is not a socket is already there"));
    }
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Err(io::Error::other("another process is listening there")),
    }
}

pub async fn connect(address: &Address) -> io::Result<Stream> {
    match address {
        Address::Tcp(address) => connect_tcp(address).await,
        Address::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
    }
}

pub async fn connect_tcp(address: impl ToSocketAddrs) -> io::Result<Stream> {
    without_delay(TcpStream::connect(address).await?)
}

fn without_delay(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

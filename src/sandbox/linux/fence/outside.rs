//! What lies outside a fence: shutting its path sockets, and trying from inside to reach it.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketType, socket};

use crate::sandbox::confine::privileges::{FileRules, can_shut_sockets};
use crate::sandbox::confine::{mounts, paths::entries};
use crate::sandbox::plan::{Gap, Plan, ProgramPaths};

const USUAL_FOLDERS: [&str; 7] = [
    "/run/user",
    "/run/dbus",
    "/run/nscd",
    "/run/docker",
    "/run/podman",
    "/run/containerd",
    "/tmp/.X11-unix",
];
/// These are set aside for documentation. The probe only asks for a route, and sends nothing.
const FAR_ADDRESSES: [&str; 2] = ["192.0.2.1:9", "[2001:db8::1]:9"];

pub struct Outside {
    /// A decoy on the outer loopback.
    listener: Option<TcpListener>,
    /// The kernel's list of Unix sockets, which shows only those of the reader's namespace.
    socket_table: Vec<u8>,
    path_sockets: PathSockets,
}

enum PathSockets {
    Open,
    /// Landlock shuts them. Here is a decoy, with a handle on its file.
    Shut(UnixListener, OwnedFd),
    Masked(BTreeSet<PathBuf>),
}

impl Outside {
    /// Call it before entering the fence.
    pub fn note() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok();
        listener.iter().try_for_each(|it| it.set_nonblocking(true))?;
        let socket_table = fs::read("/proc/net/unix").unwrap_or_default();
        Ok(Self { listener, socket_table, path_sockets: PathSockets::Open })
    }

    /// Returns a caution if only the sockets that exist now can be shut.
    pub fn shut_path_sockets(
        &mut self,
        plan: &Plan,
        paths: &ProgramPaths,
        rules: &mut FileRules,
    ) -> Option<String> {
        let open = paths.isolation.open_paths().chain([&paths.folder]);
        // Working in `/` is not asking for every socket.
        let open =
            open.filter_map(|it| fs::canonicalize(it).ok().filter(|it| it.parent().is_some()));
        let open: Vec<PathBuf> = open.collect();
        if can_shut_sockets() && !plan.nested_sandboxes {
            rules.sockets = Some(open);
            self.path_sockets = mounts::with_staging_folder(decoy_in).unwrap_or(PathSockets::Open);
            return None;
        }
        let is_shut =
            |path: &PathBuf| open.iter().all(|it| !it.starts_with(path) && !path.starts_with(it));
        let table = String::from_utf8_lossy(&self.socket_table);
        let listed = table.lines().filter_map(|line| Some(line.split_at(line.find('/')?).1.into()));
        // A socket that was mounted in from elsewhere is not in the table.
        let in_run = entries("/run".as_ref()).flat_map(|path| entries(&path).chain([path]));
        let real = |path: PathBuf| path.canonicalize().ok().filter(is_shut);
        let sockets =
            BTreeSet::from_iter(listed.chain(in_run).filter(|it| is_socket(it)).filter_map(real));
        let folders = USUAL_FOLDERS.map(PathBuf::from).into_iter().filter_map(real);
        let _ = mounts::mask_all(&folders.chain(sockets.iter().cloned()).collect());
        self.path_sockets = PathSockets::Masked(sockets);
        let why = if plan.nested_sandboxes {
            "`nested_sandboxes` is on"
        } else {
            "Linux is older than 7.1"
        };
        Some(format!("a Unix socket that is made outside after the launch stays open, since {why}"))
    }

    /// Returns the ways out. It connects only to its own decoys.
    pub fn probe(self) -> Vec<Gap> {
        let has_route = |far: &str| {
            let near = if far.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" };
            UdpSocket::bind(near).and_then(|socket| socket.connect(far)).is_ok()
        };
        let reaches = |it: TcpListener| {
            it.local_addr().and_then(TcpStream::connect).is_ok() && it.accept().is_ok()
        };
        let mut found = Vec::new();
        if FAR_ADDRESSES.into_iter().any(has_route) || self.listener.is_some_and(reaches) {
            found.push(Gap::new("the network", "use a kernel with network namespaces"));
        }
        if socket(AddressFamily::VSOCK, SocketType::STREAM, None).is_ok() {
            found.push(Gap::new("a VM's host, by AF_VSOCK", "use a kernel with seccomp filters"));
        }
        let is_open = match self.path_sockets {
            PathSockets::Open => true,
            PathSockets::Shut(_listener, file) => {
                UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).is_ok()
            }
            PathSockets::Masked(sockets) => sockets.iter().any(|path| is_socket(path)),
        };
        found.extend(
            is_open.then(|| Gap::new("Unix sockets", "use Linux 7.1 or later with Landlock")),
        );
        found
    }
}

fn decoy_in(folder: &Path) -> io::Result<PathSockets> {
    let path = folder.join("decoy");
    let listener = UnixListener::bind(&path)?;
    Ok(PathSockets::Shut(
        listener,
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
    ))
}

fn is_socket(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.file_type().is_socket())
}

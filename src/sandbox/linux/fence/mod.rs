//! The network fence: a namespace with only a loopback device. The helper binds listeners in it and
//! sends them to us, so no process of ours has to stay inside.

mod link;
mod loopback;
mod outside;

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::{fs, io, path::Path, process::Stdio};

use nix::sched::{CloneFlags, unshare};

pub use link::{FenceLink, hand_down, make_sockets};
pub use outside::Outside;

use super::{mounts, task::Task};
use crate::sandbox::plan::{Fence, Plan};

/// Without an address besides 127.0.0.1, glibc takes IPv4 to be off and looks up no name.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 75, 0, 1);
const BACKLOG: i32 = 4_096;

/// Enters a new network namespace. A dry run has no link, and just closes the sockets.
pub fn enter(fence: &Fence, link: Option<RawFd>) -> io::Result<()> {
    // System V queues and shared memory would be a way out too.
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC)?;
    loopback::set_up(fence.addresses.iter().copied().chain([SECOND_ADDRESS]))?;
    let mut sockets = vec![OwnedFd::from(UdpSocket::bind((Ipv4Addr::LOCALHOST, 53))?)];
    for port in &fence.ports {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port))?;
        rustix::net::listen(&listener, BACKLOG)?;
        sockets.push(listener.into());
    }
    let Some(link) = link.map(link::inherited) else { return Ok(()) };
    sockets.iter().try_for_each(|socket| link::send(link.as_fd(), socket.as_fd()))?;
    if fence.dials_in {
        // In a group of its own, it does not get the terminal's signals.
        let mut maker = Task::MakeSockets.command()?;
        maker.stdin(link).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
    }
    Ok(())
}

/// Sends every look-up to our DNS stub. Returns a caution if that fails.
pub fn cover_resolver(plan: &Plan) -> Option<String> {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let hosts = format!("127.0.0.1 localhost {}\n::1 ip6-localhost ip6-loopback\n", name.trim());
    let switch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let others = switch.lines().filter(|line| !line.trim_start().starts_with("hosts"));
    let switch = others.chain(["hosts: files dns\n"]).collect::<Vec<_>>().join("\n");
    let files = [
        ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
        ("/etc/hosts", &hosts),
        ("/etc/nsswitch.conf", &switch),
    ];
    let present = files.into_iter().filter(|(path, _)| fs::symlink_metadata(path).is_ok());
    // Bubblewrap cannot take over a mount on a link.
    let cover =
        |(path, text): (&str, &str)| mounts::cover(Path::new(path), text, !plan.nested_sandboxes);
    let failure = Vec::from_iter(present.filter_map(|file| cover(file).err())).pop()?;
    Some(format!(
        "names may not resolve inside the fence ({failure}), so programs there need the proxy"
    ))
}

//! A machine and its Internet, as two network namespaces. The benchmarks use it too. It needs root.

use std::os::fd::AsRawFd;
use std::{fs, path::Path, process::Command};

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{self, MountPropagationFlags};

const NEAR: &str = "ip link set lo up; ip link add name near type veth peer name far netns $0
    ip addr add 192.0.2.1/24 dev near; ip addr add 10.9.0.1/24 dev near
    ip addr add 2001:db8::1/64 dev near nodad; ip link set near up";
const FAR: &str = "ip addr add 192.0.2.10/24 dev far; ip addr add 192.0.2.66/24 dev far
    ip addr add 10.9.0.5/24 dev far; ip addr add 2001:db8::66/64 dev far nodad; ip link set far up";

/// Moves this thread to the machine, so that nothing that it starts can reach a real host.
/// The sockets that `bind` makes are on the Internet.
pub async fn enter<T>(bind: impl AsyncFnOnce() -> T) -> T {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET).unwrap();
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    let (internet, sockets) = (fs::File::open("/proc/thread-self/ns/net").unwrap(), bind().await);
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let far = format!("/proc/{}/fd/{}", std::process::id(), internet.as_raw_fd());
    for words in
        [&["sh", "-ec", NEAR, &far][..], &["nsenter", &format!("--net={far}"), "sh", "-ec", FAR]]
    {
        assert!(Command::new(words[0]).args(&words[1..]).status().unwrap().success());
    }
    sockets
}

/// Gives the machine another file in /etc. It is kept in the folder.
pub fn replace_in_etc(name: &str, text: &str, folder: &Path) {
    let file = folder.join(Path::new(name).file_name().unwrap());
    fs::write(&file, text).unwrap();
    mount::mount_bind(file, format!("/etc/{name}")).unwrap();
}

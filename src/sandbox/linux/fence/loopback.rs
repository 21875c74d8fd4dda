//! Raising a new namespace's loopback device, by netlink.

use std::{io, net::Ipv4Addr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// It is the first device of any namespace.
const INDEX: [u8; 4] = 1_u32.to_ne_bytes();
const HEADER_LEN: usize = 16;

pub fn set_up(addresses: impl Iterator<Item = Ipv4Addr>) -> io::Result<()> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let ask = |kind: u16, body: &[u8]| {
        let length = ((HEADER_LEN + body.len()) as u32).to_ne_bytes();
        let flags = ((libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes();
        let message = [&length[..], &kind.to_ne_bytes(), &flags, &[0; 8], body].concat();
        net::send(&socket, &message, SendFlags::empty())?;
        let mut answer = [0; HEADER_LEN + 4];
        net::recv(&socket, &mut answer, RecvFlags::empty())?;
        let [.., a, b, c, d] = answer;
        match -i32::from_ne_bytes([a, b, c, d]) {
            0 | libc::EEXIST => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    };
    // An `ifinfomsg`: no family or type, the device, its flags, and which of them to change.
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    ask(libc::RTM_SETLINK, &[[0; 4], INDEX, up, up].concat())?;
    for address in addresses {
        // An `ifaddrmsg` for one address with a prefix of 32 bits, and then its attribute.
        let attribute = [8_u16.to_ne_bytes(), libc::IFA_LOCAL.to_ne_bytes()].concat();
        let body = [&[libc::AF_INET as u8, 32, 0, 0][..], &INDEX, &attribute, &address.octets()];
        ask(libc::RTM_NEWADDR, &body.concat())?;
    }
    Ok(())
}

//! What kind of place an IP address is. Nothing here touches the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// In the order of how exactly a rule must name a host that has such an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Any pattern may lead to it.
    Public,
    /// A name without a wildcard may lead to it.
    Private,
    /// Loopback, link-local, a cloud's metadata and the like. A rule must spell it out.
    Special,
}

pub fn class_of(address: IpAddr) -> Class {
    match address.to_canonical() {
        IpAddr::V4(address) => of_v4(address),
        IpAddr::V6(address) => of_v6(address).max(embedded(address).map_or(Class::Public, of_v4)),
    }
}

/// Returns the address, and the IPv4 one to which it leads if it is another form of that.
pub fn forms_of(address: IpAddr) -> impl Iterator<Item = IpAddr> + Clone {
    let address = address.to_canonical();
    let inner = if let IpAddr::V6(address) = address { embedded(address) } else { None };
    [address].into_iter().chain(inner.map(IpAddr::V4))
}

fn of_v4(address: Ipv4Addr) -> Class {
    match address.octets() {
        [0 | 127 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] => Class::Special,
        // The metadata services of Alibaba Cloud and Azure.
        [100, 100, 100, 200] | [168, 63, 129, 16] => Class::Special,
        [10, ..] | [172, 16..32, ..] | [192, 168, ..] | [100, 64..128, ..] | [198, 18..20, ..] => {
            Class::Private
        }
        _ => Class::Public,
    }
}

fn of_v6(address: Ipv6Addr) -> Class {
    match address.segments() {
        // The metadata services of AWS, Google Cloud, Oracle Cloud, Scaleway and Akamai.
        [0xfd00, 0xec2 | 0xc1 | 0x42 | 0xa9fe, ..] | [0xfd20, 0xce, ..] => Class::Special,
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Class::Private,
        [0x2000..=0x3fff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => Class::Public,
        _ => Class::Special,
    }
}

/// Reads NAT64, 6to4 and Teredo.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let join = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => Some(join(high, low)),
        [0x2001, 0, .., high, low] => Some(join(!high, !low)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_its_class_in_every_form() {
        let special = "127.0.0.1 127.75.0.7 0.0.0.0 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192
            224.0.0.1 255.255.255.255 :: ::1 fe80::1 ff02::1 fd00:ec2::254 fd20:ce::254 ::ffff:127.0.0.1
            ::ffff:169.254.169.254 ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001:0:1:2:3:4:5601:5601";
        let private = "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 198.18.0.1 fd12::1 ::ffff:10.0.0.1
            64:ff9b::a00:1 2002:c0a8:101::";
        let public = "192.0.2.1 172.32.0.1 100.128.0.1 169.253.0.1 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::c000:201";
        for (all, class) in
            [(special, Class::Special), (private, Class::Private), (public, Class::Public)]
        {
            for address in all.split_whitespace() {
                assert_eq!(class_of(address.parse().unwrap()), class, "{address}");
            }
        }
    }
}

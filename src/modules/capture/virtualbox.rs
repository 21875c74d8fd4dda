//! Judging a VM and its port forward by `VBoxManage showvminfo --machinereadable`.

use std::net::Ipv4Addr;

/// What a guest sees the host as, on the first adapter's default network.
pub const USUAL_SOURCE: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);

struct Forward<'a> {
    adapter: &'a str,
    protocol: &'a str,
    host_ip: &'a str,
    host_port: Option<u16>,
    guest_port: Option<u16>,
}

#[derive(Default)]
struct Report<'a> {
    settings: Vec<(&'a str, &'a str)>,
    forwards: Vec<Forward<'a>>,
}

impl<'a> Report<'a> {
    fn parse(text: &'a str) -> Result<Self, &'static str> {
        let (mut report, mut adapter) = (Self::default(), "");
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let (key, value) = (key.trim_matches('"'), value.trim().trim_matches('"'));
            if key.starts_with("Forwarding(") {
                // From the right, since a rule's name is not escaped. Its adapter is the last one named.
                let fields: Vec<_> = value.rsplitn(6, ',').collect();
                let [guest_port, _guest_ip, host_port, host_ip, protocol, _name] = fields[..]
                else {
                    return Err("one of its forwards cannot be read");
                };
                let (host_port, guest_port) = (host_port.parse().ok(), guest_port.parse().ok());
                report.forwards.push(Forward { adapter, protocol, host_ip, host_port, guest_port });
            } else {
                let number = key.strip_prefix("nic").filter(|it| it.parse::<u8>().is_ok());
                adapter = number.unwrap_or(adapter);
                report.settings.push((key, value));
            }
        }
        Ok(report)
    }

    /// Returns `None` if the key comes twice, as it could from a description with line breaks.
    fn get(&self, key: &str) -> Option<&'a str> {
        let mut all = self.settings.iter().filter(|(name, _)| *name == key);
        all.next().filter(|_| all.next().is_none()).map(|(_, value)| *value)
    }

    /// Returns the network's base address plus two.
    fn source(&self, adapter: &str) -> Option<Ipv4Addr> {
        let network = self.get(&format!("natnet{adapter}"))?;
        if network == "nat" {
            return Some(Ipv4Addr::new(10, 0, adapter.parse::<u8>().ok()?.checked_add(1)?, 2));
        }
        let (address, bits) = network.split_once('/')?;
        let mask = u32::MAX.checked_shl(32_u32.checked_sub(bits.parse().ok()?)?)?;
        Some((address.parse::<Ipv4Addr>().ok()?.to_bits() & mask).checked_add(2)?.into())
    }
}

/// An error quotes nothing of the report, which holds paths.
pub fn verify(report: &str, vm: &str, port: u16, source: Ipv4Addr) -> Result<(), &'static str> {
    let report = Report::parse(report)?;
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    let is_our_vm = report.get("UUID").is_some_and(|uuid| uuid.eq_ignore_ascii_case(vm));
    require(is_our_vm, "it is not the VM that the binding names")?;
    require(report.get("VMState") == Some("running"), "the VM is not running")?;
    let tcp = report.forwards.iter().filter(|it| it.protocol.eq_ignore_ascii_case("tcp"));
    let [ours] = tcp.filter(|it| it.host_port == Some(port)).collect::<Vec<_>>()[..] else {
        return Err("the VM needs exactly one TCP forward from the port in `connect`");
    };
    if ours.host_ip != "127.0.0.1" {
        return Err("the forward's host address is not 127.0.0.1, so other machines may reach it");
    }
    let is_nat = report.get(&format!("nic{}", ours.adapter)) == Some("nat");
    require(is_nat, "the forward's adapter is not plain NAT")?;
    let may_clash = |it: &&Forward<'_>| it.guest_port.is_none() || it.guest_port == ours.guest_port;
    let is_alone =
        ours.guest_port.is_some() && report.forwards.iter().filter(may_clash).count() == 1;
    require(is_alone, "another forward leads to the same guest port")?;
    let is_source = report.source(ours.adapter) == Some(source);
    require(is_source, "on the adapter's network the guest would not see the host as `source`")
}

#[cfg(test)]
mod tests {
    use super::*;

    const VM: &str = "6d1f0c3a-52b7-4e98-a1c4-0f9e8d7c6b5a";

    #[test]
    fn a_forward_belongs_to_the_adapter_above_it() {
        let report = format!(
            "UUID=\"{VM}\"\r\nVMState=\"running\"\r\n\"SATA-0-0\"=\"C:\\\\a=b\"\r\n no setting\r\n\
            natnet1=\"nat\"\r\nnic1=\"nat\"\r\nForwarding(0)=\"a,tcp,127.0.0.1,1,,5985\"\r\n\
            natnet2=\"nat\"\r\nnic2=\"nat\"\r\nnicspeed1=0\r\nForwarding(0)=\"b,\"c,tcp,127.0.0.1,2,,7452\"\r\n\
            natnet3=\"192.168.77.9/24\"\r\nnic3=\"nat\"\r\nForwarding(0)=\"d,tcp,127.0.0.1,3,,22\"\r\n"
        );
        let sources = [USUAL_SOURCE, Ipv4Addr::new(10, 0, 3, 2), Ipv4Addr::new(192, 168, 77, 2)];
        for port in 1..=3 {
            let accepted = sources.map(|source| verify(&report, VM, port, source).is_ok());
            assert_eq!(accepted, [1, 2, 3].map(|adapter| adapter == port));
        }
    }
}
